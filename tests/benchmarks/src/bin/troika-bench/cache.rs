//! Measures the share of fast reads, and the miss-rate monitor under heavy contention.

use std::ops::Range;
use std::time::Duration;

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::report::median;
use crate::target::BenchTarget;
use crate::wrk::{LoadSpec, PUT};

const NAME: &str = "Cache: 50% writes to 2 pages";
const CONTENDED: LoadSpec = LoadSpec { keys: 2, write_percent: 50, ..PUT };
const MOSTLY_READS: LoadSpec = LoadSpec { keys: 16, write_percent: 1, ..PUT };
const MODES: [&str; 3] = ["on", "off", "auto"];
/// Twice the miss-rate monitor's window.
const SETTLE_TIME: Duration = Duration::from_secs(2);

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
        return Ok(());
    }
    let mut cluster = Cluster::start().await?;
    let all = BenchTarget::troika(&cluster);
    MOSTLY_READS.prepare(&all).await?;
    let healthy = fast_percent(bench, &cluster, 0..3).await?;

    // The modes are interleaved, so that a change in the machine's speed affects them equally.
    let mut rates = [[0.0; 3]; MODES.len()];
    for run in 0..3 {
        for (mode, rates) in MODES.into_iter().zip(&mut rates) {
            cluster.set_settings(&["--cache-mode", mode]).await?;
            CONTENDED.measure(&all, SETTLE_TIME).await?;
            rates[run] = CONTENDED.measure(&all, bench.duration).await?.requests_per_second;
        }
    }
    cluster.kill(0..1).await?;
    let degraded = fast_percent(bench, &cluster, 1..3).await?;

    let report = &mut bench.report;
    report.add_measurement("Fast reads with 1% writes to 16 pages, %", healthy).at_least(90.0);
    report.add_measurement("The same with the first leader dead, %", degraded).at_least(90.0);
    let rates @ [on, off, auto] = rates.map(median);
    for (mode, rate) in MODES.into_iter().zip(rates) {
        report.add_measurement(format!("{NAME}, {mode}, 1,000 requests/s"), rate / 1e3);
    }
    report.add_measurement("Auto over the better of on and off", auto / on.max(off)).at_least(0.9);
    Ok(())
}

async fn fast_percent(
    bench: &Bench,
    cluster: &Cluster,
    nodes: Range<usize>,
) -> anyhow::Result<f64> {
    let hits_and_reads = async || {
        let (mut hits, mut reads) = (0, 0);
        for node in nodes.clone() {
            let report = cluster.cache(node).await?;
            hits += report.hits;
            reads += report.hits + report.bypassed + report.misses.values().sum::<u64>();
        }
        anyhow::Ok((hits as f64, reads as f64))
    };
    let target = BenchTarget::troika_from(cluster, nodes.start);
    MOSTLY_READS.measure(&target, SETTLE_TIME).await?;
    let before = hits_and_reads().await?;
    MOSTLY_READS.measure(&target, bench.duration).await?;
    let after = hits_and_reads().await?;
    Ok(100.0 * (after.0 - before.0) / (after.1 - before.1))
}
