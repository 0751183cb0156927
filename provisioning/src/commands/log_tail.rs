//! Merges the nodes' parts of a log by time, and prints them.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use super::{EndpointClient, print_line, print_note};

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

pub trait LogLine: Serialize {
    /// The line's sequence number on its node.
    fn number(&self) -> u64;
    fn time(&self) -> &str;
    fn to_text(&self) -> String;
}

/// `fetch` returns the lines that the node at a URL has after a sequence number.
pub async fn run<L: LogLine>(
    client: &EndpointClient,
    LogArgs { follow, json }: LogArgs,
    fetch: impl AsyncFn(&str, &mut EndpointClient, u64) -> Result<Vec<L>>,
) -> Result<()> {
    let mut nodes: Vec<_> =
        client.per_node().into_iter().map(|(url, node)| (url, node, 0, true)).collect();
    loop {
        let mut lines = Vec::new();
        for (url, node, after, was_up) in &mut nodes {
            let fetched = fetch(url, node, *after).await;
            if let (true, Err(error)) = (std::mem::replace(was_up, fetched.is_ok()), &fetched) {
                print_note(format_args!("{url}: {error:#}"));
            }
            let fetched = fetched.unwrap_or_default();
            *after = fetched.last().map_or(*after, L::number);
            lines.extend(fetched);
        }
        lines.sort_by(|one, other| one.time().cmp(other.time()));
        for line in &lines {
            print_line(if json { serde_json::to_string(line)? } else { line.to_text() })?;
        }
        if !follow {
            ensure!(nodes.iter().any(|(.., is_up)| *is_up), "no node returned its log");
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}
