//! Prints a log of which each node has its own part, in the order of time.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::{Session, remark, say};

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

pub trait Line: Serialize {
    /// Counted by the node that has it.
    fn number(&self) -> u64;
    fn time(&self) -> &str;
    fn in_words(&self) -> String;
}

/// `fetch` gives the lines that the node at a URL has after a number.
pub async fn run<L: Line>(
    session: &Session,
    Arguments { follow, json }: Arguments,
    fetch: impl AsyncFn(&str, &mut Session, u64) -> anyhow::Result<Vec<L>>,
) -> anyhow::Result<()> {
    let mut nodes: Vec<_> =
        session.for_each_node().into_iter().map(|(url, node)| (url, node, 0, true)).collect();
    loop {
        let mut lines = Vec::new();
        for (url, node, after, was_up) in &mut nodes {
            let fetched = fetch(url, node, *after).await;
            if let (true, Err(error)) = (std::mem::replace(was_up, fetched.is_ok()), &fetched) {
                remark(format_args!("{url}: {error:#}"));
            }
            let fetched = fetched.unwrap_or_default();
            *after = fetched.last().map_or(*after, L::number);
            lines.extend(fetched);
        }
        lines.sort_by(|one, other| one.time().cmp(other.time()));
        for line in &lines {
            say(if json { serde_json::to_string(line)? } else { line.in_words() })?;
        }
        if !follow {
            ensure!(nodes.iter().any(|(.., is_up)| *is_up), "no node gave its log");
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}
