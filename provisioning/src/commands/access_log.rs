//! `troika access-log`.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use troika_api::site::LoggedRequest;
use troika_wire::site::SiteSettings;

use super::{Session, remark, say};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Arguments {
    /// Keep printing requests as they come
    #[arg(long)]
    follow: bool,
    /// One JSON object to a line
    #[arg(long)]
    json: bool,
}

pub async fn run(
    mut session: Session,
    Arguments { follow, json }: Arguments,
) -> anyhow::Result<()> {
    let settings: SiteSettings = session.get("settings").await?;
    ensure!(
        settings.access_log,
        "the access log is off; `troika settings --access-log on` starts it"
    );
    let mut nodes: Vec<_> =
        session.for_each_node().into_iter().map(|(url, node)| (url, node, 0, true)).collect();
    loop {
        let mut requests = Vec::new();
        for (url, node, last, was_up) in &mut nodes {
            let fetched = node.get::<Vec<LoggedRequest>>(&format!("access-log?after={last}")).await;
            if let (true, Err(error)) = (std::mem::replace(was_up, fetched.is_ok()), &fetched) {
                remark(format_args!("{url}: {error:#}"));
            }
            let fetched = fetched.unwrap_or_default();
            if let (Some(oldest), Some(newest)) = (fetched.first(), fetched.last()) {
                if *last > 0 && oldest.number > *last + 1 {
                    remark(format_args!(
                        "{url}: {} requests came too fast to be fetched",
                        oldest.number - *last - 1
                    ));
                }
                *last = newest.number;
            }
            requests.extend(fetched);
        }
        requests.sort_by(|a, b| a.time.cmp(&b.time));
        for request in &requests {
            say(if json { serde_json::to_string(request)? } else { line(request) })?;
        }
        if !follow {
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

/// What a client chose is quoted and escaped, so it cannot act on a terminal or forge a line.
fn line(request: &LoggedRequest) -> String {
    let LoggedRequest { time, client, method, host, target, status, microseconds, .. } = request;
    let bytes = request.bytes.map_or("-".into(), |bytes| bytes.to_string());
    let [cache, referer, agent] = [&request.cache_status, &request.referer, &request.user_agent]
        .map(|text| text.as_deref().unwrap_or("-"));
    format!(
        "{time} {client} {method} {:?} {status} {bytes} {microseconds}µs {cache:?} {referer:?} {agent:?}",
        format!("{host}{target}")
    )
}
