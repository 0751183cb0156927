//! `troika access-log` and `troika app logs`. Each node has the lines of the requests that came
//! through it, so the nodes' parts are merged by time.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use hyper::Method;
use serde::Serialize;
use troika_api::site::LoggedRequest;
use troika_api::{AppCommand, AppCommandResult, AppLogLine};
use troika_operations::app::{MountPoint, Severity};
use troika_operations::settings::SiteSettings;

use super::{EndpointClient, app};
use crate::{print_line, print_note};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct LogArgs {
    /// Keep printing new lines as they arrive
    #[arg(long)]
    follow: bool,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

struct LogLine {
    /// The line's sequence number on its node.
    number: u64,
    time: String,
    text: String,
}

pub async fn access_log(mut client: EndpointClient, arguments: LogArgs) -> Result<()> {
    let SiteSettings { access_log, .. } = client.get("settings").await?;
    ensure!(access_log, "the access log is off; `troika settings --access-log on` starts it");
    let fetch = async |node: &mut EndpointClient, after: u64| {
        let requests: Vec<LoggedRequest> = node.get(&format!("access-log?after={after}")).await?;
        let missed = requests.first().map_or(0, |oldest| oldest.number.saturating_sub(after + 1));
        if after > 0 && missed > 0 {
            let url = node.url();
            print_note(format_args!("{url}: {missed} requests came too fast to be fetched"));
        }
        anyhow::Ok(requests)
    };
    tail(&client, arguments, fetch, format_request).await
}

pub async fn app_log(client: EndpointClient, at: Option<MountPoint>, flags: LogArgs) -> Result<()> {
    let fetch = async |node: &mut EndpointClient, after: u64| {
        let request = AppCommand::Logs { after, place: at.clone() };
        match node.call(Method::POST, "apps", &request).await? {
            AppCommandResult::Logs(lines) => Ok(lines),
            _ => bail!("the node did not return a log"),
        }
    };
    tail(&client, flags, fetch, format_app_line).await
}

/// `fetch` returns the entries that a node has after a sequence number.
async fn tail<T: Serialize>(
    client: &EndpointClient,
    LogArgs { follow, json }: LogArgs,
    fetch: impl AsyncFn(&mut EndpointClient, u64) -> Result<Vec<T>>,
    format: fn(&T) -> LogLine,
) -> Result<()> {
    let mut nodes: Vec<_> = client.per_node().into_iter().map(|node| (node, 0, true)).collect();
    loop {
        let mut lines = Vec::new();
        for (node, after, was_up) in &mut nodes {
            let fetched = fetch(node, *after).await;
            if let (true, Err(error)) = (std::mem::replace(was_up, fetched.is_ok()), &fetched) {
                print_note(format_args!("{}: {error:#}", node.url()));
            }
            for entry in fetched.unwrap_or_default() {
                let LogLine { number, time, text } = format(&entry);
                *after = number;
                lines.push((time, if json { serde_json::to_string(&entry)? } else { text }));
            }
        }
        lines.sort_by(|(one, _), (other, _)| one.cmp(other));
        lines.iter().try_for_each(|(_, text)| print_line(text))?;
        if !follow {
            ensure!(nodes.iter().any(|(.., is_up)| *is_up), "no node returned its log");
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

/// Client-supplied text is quoted and escaped, so it cannot control a terminal or forge a line.
fn format_request(request: &LoggedRequest) -> LogLine {
    let LoggedRequest { time, client, method, host, target, status, microseconds, .. } = request;
    let bytes = request.bytes.map_or("-".into(), |bytes| bytes.to_string());
    let [cache, referer, agent] = [&request.cache_status, &request.referer, &request.user_agent]
        .map(|text| text.as_deref().unwrap_or("-"));
    let url = format!("{host}{target}");
    let text = format!(
        "{time} {client} {method} {url:?} {status} {bytes} {microseconds}µs {cache:?} {referer:?} {agent:?}"
    );
    LogLine { number: request.number, time: time.clone(), text }
}

fn format_app_line(line: &AppLogLine) -> LogLine {
    let AppLogLine { number, time, place, request, severity, text } = line;
    let severity = match severity {
        Severity::Info => "info",
        Severity::Warning => "warning",
        Severity::Error => "error",
    };
    let text = format!("{time} {} {severity} [{request}] {text}", app::name(place));
    LogLine { number: *number, time: time.clone(), text: escape_control(&text) }
}

/// The text may come from a client, so it must not control a terminal or look like another log
/// line.
fn escape_control(text: &str) -> String {
    let shown = |character: char| match character {
        '\n' => "\n  ".into(),
        _ if character.is_control() && character != '\t' => character.escape_default().to_string(),
        _ => character.to_string(),
    };
    text.chars().map(shown).collect()
}
