//! Measures how soon a failed leader is replaced, and checks that an overloaded one is not.

use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::client_pool::ClientPool;
use crate::peers::Peer;
use crate::report::median;
use crate::target::BenchTarget;
use crate::wrk::{LoadSpec, PUT};

/// A killed process's connections close. A frozen process's stay open, like a dead machine's.
const LEADER_FAULTS: [(&str, Signal); 2] =
    [("Leader killed", Signal::SIGKILL), ("Leader frozen", Signal::SIGSTOP)];
const OVERLOAD: &str = "Overload";
const FLOOD: LoadSpec = LoadSpec { bytes: 8 * 1024, connections: 3000, ..PUT };
/// A write sent to the failed leader may hang, so each attempt starts without waiting for the last.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(15);

pub async fn run(bench: &mut Bench, overload: Duration) -> anyhow::Result<()> {
    for (name, signal) in LEADER_FAULTS {
        if !bench.is_selected(name) {
            continue;
        }
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let cluster = Cluster::start().await?;
            let leader = cluster.leader(0).await?;
            let fail_leader = || cluster.signal(leader, signal);
            ours.push(outage_seconds(&BenchTarget::troika(&cluster), leader, fail_leader).await?);
            drop(cluster);

            let etcd = Peer::etcd().await?;
            let leader = etcd.leader().await?;
            theirs
                .push(outage_seconds(&etcd.target, leader, || etcd.signal(leader, signal)).await?);
        }
        let (what, theirs) = (format!("{name}, until a write succeeds, s"), median(theirs));
        let figure = bench.report.add_measurement(what, median(ours)).with_etcd(theirs);
        if signal == Signal::SIGKILL {
            figure.at_most(theirs / 2.0);
        }
    }
    if bench.is_selected(OVERLOAD) {
        flood(bench, overload).await?;
    }
    Ok(())
}

async fn outage_seconds(
    target: &BenchTarget,
    leader: usize,
    fail_leader: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let write = |target: BenchTarget| async move {
        target.write_api.put(&mut target.connect(leader + 1).await?, "/key", "value".into()).await
    };
    write(target.clone()).await?;
    sleep(Duration::from_secs(1)).await;
    let start = Instant::now();
    fail_leader()?;
    // Wait for the signal to take effect, or the leader might still order the first write.
    sleep(Duration::from_millis(5)).await;
    let (mut attempts, mut retry) = (JoinSet::new(), interval(RETRY_INTERVAL));
    loop {
        tokio::select! {
            _ = retry.tick() => drop(attempts.spawn(write(target.clone()))),
            Some(attempt) = attempts.join_next() => if attempt?.is_ok() {
                return Ok(start.elapsed().as_secs_f64());
            }
        }
        ensure!(start.elapsed() < TIMEOUT, "{} has no new leader", target.name);
    }
}

async fn flood(bench: &mut Bench, duration: Duration) -> anyhow::Result<()> {
    let cluster = Cluster::start().await?;
    let before = cluster.status(0).await?;
    let troika = BenchTarget::troika(&cluster);
    let stats = ClientPool::connect(&troika, FLOOD, None).await?.run_for(duration).await;
    let mut view_changes = 0;
    for node in cluster.nodes() {
        let after = cluster.status(node).await?;
        ensure!(after.epoch == before.epoch, "a node restarted under overload");
        let views = after.view.checked_sub(before.view).context("a view went back")?;
        view_changes = view_changes.max(views + u64::from(after.changing_view));
    }
    let what = format!("{OVERLOAD} for {} s", duration.as_secs());
    let (done, refused) = (stats.latencies_us.len() as f64, stats.failures as f64);
    ensure!(done > 0.0, "no write succeeded under overload");
    bench.report.add_measurement(format!("{what}: view changes"), view_changes as f64).at_most(0.0);
    bench.report.add_measurement(format!("{what}: writes a second"), done / duration.as_secs_f64());
    bench
        .report
        .add_measurement(format!("{what}: writes refused, %"), 100.0 * refused / (done + refused));
    Ok(())
}
