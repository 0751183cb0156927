//! `troika cache`.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use troika_api::site::CacheReport;
use troika_wire::cache::Miss;

use super::EndpointClient;
use crate::{print_line, print_note};

const PATHS_SHOWN: usize = 5;

pub async fn run(client: &EndpointClient) -> Result<()> {
    let mut answered = false;
    for mut node in client.per_node() {
        match node.get("cache").await {
            Ok(report) => {
                answered = true;
                show(&report)?;
            }
            Err(error) => print_note(format_args!("{}: {error:#}", node.url())),
        }
    }
    ensure!(answered, "no node answered");
    Ok(())
}

fn show(report: &CacheReport) -> Result<()> {
    let CacheReport { node, hits, misses, bypassed, most_missed, condition } = report;
    let state = if condition.serving { "serving fast reads" } else { "ordering all reads" };
    let (entries, bytes, switches) =
        (condition.entries, ByteSize(condition.bytes as u64), condition.switches);
    print_line(format_args!(
        "node {node}: {state}; {entries} entries, {bytes}; {switches} switches"
    ))?;
    let causes: Vec<String> =
        misses.iter().map(|(why, count)| format!("{count} {}", cause(*why))).collect();
    print_line(format_args!("  {hits} hits, {bypassed} bypassed; misses: {}", causes.join(", ")))?;
    if let Some(percent) = condition.miss_percent {
        print_line(format_args!("  {percent}% missed in the last window"))?;
    }
    if let (Some(fast), Some(ordered), Some(percent)) =
        (condition.fast_read_us, condition.ordered_read_us, condition.suggested_threshold_percent)
    {
        print_line(format_args!(
            "  a fast read takes {fast} µs and an ordered one {ordered} µs; suggested threshold {percent}%"
        ))?;
    }
    most_missed.iter().take(PATHS_SHOWN).try_for_each(|one| {
        let path = one.path.escape_debug();
        print_line(format_args!("  {:>8} misses  {}{path}", one.misses, one.host))
    })
}

fn cause(why: Miss) -> &'static str {
    match why {
        Miss::Cold => "cold",
        Miss::Evicted => "evicted",
        Miss::Invalidated => "invalidated",
        Miss::ProbeTimedOut => "probe timed out",
        Miss::EpochChange => "epoch change",
    }
}
