//! Measures the memory and CPU use of an idle node.

use std::time::Duration;

use tokio::time::sleep;
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::cpu::{CpuMeter, resident_mib};
use crate::peers::Peer;
use crate::report::median;
use crate::target::BenchTarget;

const NAME: &str = "Idle node";
const SETTLE_TIME: Duration = Duration::from_secs(3);
/// This is long because the kernel counts CPU time in hundredths of a second.
const SAMPLE_TIME: Duration = Duration::from_secs(10);

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
        return Ok(());
    }
    let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
    sleep(SETTLE_TIME).await;
    let troika = BenchTarget::troika(&cluster);
    let (ours, theirs) = tokio::try_join!(measure(&troika), measure(&etcd.target))?;
    bench
        .report
        .add_measurement(format!("{NAME}: memory, MiB"), ours.0)
        .with_etcd(theirs.0)
        .at_most(50.0);
    bench
        .report
        .add_measurement(format!("{NAME}: % of a core"), ours.1)
        .with_etcd(theirs.1)
        .at_most(1.0);
    Ok(())
}

/// Returns the largest node's memory in MiB, and the busiest node's CPU use in percent.
async fn measure(target: &BenchTarget) -> anyhow::Result<(f64, f64)> {
    let mut percents = [0.0; 3];
    for percent in &mut percents {
        let meter = CpuMeter::start(&target.pids)?;
        sleep(SAMPLE_TIME).await;
        *percent =
            100.0 * meter.seconds()?.into_iter().fold(0.0, f64::max) / SAMPLE_TIME.as_secs_f64();
    }
    Ok((resident_mib(&target.pids)?, median(percents)))
}
