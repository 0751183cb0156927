//! What a node costs while nobody asks it anything.

use std::time::Duration;

use tokio::time::sleep;
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::cpu::{CpuMeter, resident_mib};
use crate::peers::Peer;
use crate::report::median;
use crate::target::Target;

const WORK: &str = "Idle node";
const SETTLING: Duration = Duration::from_secs(3);
/// CPU time is counted in hundredths of a second.
const WATCH: Duration = Duration::from_secs(10);

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.wants(WORK) {
        return Ok(());
    }
    let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
    sleep(SETTLING).await;
    let troika = Target::troika(&cluster);
    let (ours, theirs) = tokio::try_join!(watch(&troika), watch(&etcd.target))?;
    bench.report.figure(format!("{WORK}: memory, MiB"), ours.0).beside_etcd(theirs.0).at_most(50.0);
    bench.report.figure(format!("{WORK}: % of a core"), ours.1).beside_etcd(theirs.1).at_most(1.0);
    Ok(())
}

/// The memory of the largest node, and the load of the busiest.
async fn watch(target: &Target) -> anyhow::Result<(f64, f64)> {
    let mut percents = [0.0; 3];
    for percent in &mut percents {
        let meter = CpuMeter::start(&target.pids)?;
        sleep(WATCH).await;
        *percent = 100.0 * meter.seconds()?.into_iter().fold(0.0, f64::max) / WATCH.as_secs_f64();
    }
    Ok((resident_mib(&target.pids)?, median(percents)))
}
