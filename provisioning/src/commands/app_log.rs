//! `troika app logs`. Each node has the lines of the requests that came through it.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use hyper::Method;
use troika_api::{AppCommand, AppLogLine, AppOutcome};
use troika_wire::app::{Place, Severity};

use super::{Session, app, remark, say};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Arguments {
    /// Keep printing lines as they come
    #[arg(long)]
    follow: bool,
    /// One JSON object to a line
    #[arg(long)]
    json: bool,
}

pub async fn run(
    session: Session,
    place: Option<Place>,
    Arguments { follow, json }: Arguments,
) -> anyhow::Result<()> {
    let mut nodes: Vec<_> =
        session.for_each_node().into_iter().map(|(url, node)| (url, node, 0, true)).collect();
    loop {
        let mut lines = Vec::new();
        for (url, node, after, was_up) in &mut nodes {
            let ask = AppCommand::Logs { after: *after, place: place.clone() };
            let fetched = node.call(Method::POST, "apps", &ask).await;
            if let (true, Err(error)) = (std::mem::replace(was_up, fetched.is_ok()), &fetched) {
                remark(format_args!("{url}: {error:#}"));
            }
            if let Ok(AppOutcome::Logs(fetched)) = fetched {
                *after = fetched.last().map_or(*after, |line| line.number);
                lines.extend(fetched);
            }
        }
        lines.sort_by(|one, other| one.time.cmp(&other.time));
        for line in &lines {
            say(if json { serde_json::to_string(line)? } else { in_words(line) })?;
        }
        if !follow {
            ensure!(nodes.iter().any(|(.., is_up)| *is_up), "no node gave its log");
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

fn in_words(AppLogLine { time, place, request, severity, text, .. }: &AppLogLine) -> String {
    let severity = match severity {
        Severity::Info => "info",
        Severity::Warning => "warning",
        Severity::Error => "error",
    };
    harmless(&format!("{time} {} {severity} [{request}] {text}", app::name(place)))
}

/// A client's text may be in it, and must neither act on a terminal nor pass for another line.
fn harmless(text: &str) -> String {
    let shown = |character: char| match character {
        '\n' => "\n  ".into(),
        _ if character.is_control() && character != '\t' => character.escape_default().to_string(),
        _ => character.to_string(),
    };
    text.chars().map(shown).collect()
}
