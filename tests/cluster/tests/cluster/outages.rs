//! Tests a leader whose disk is full, fails or hangs.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::ensure;
use tokio::process::Command;
use troika_cluster_tests::{Cluster, children, eventually};

use crate::history::HistoryRecorder;
use crate::load::Load;
use crate::{TestResult, preload, random_bytes};

async fn await_disk_error(cluster: &Cluster, node: usize, text: &str) -> TestResult {
    eventually(async || {
        let status = cluster.status(node).await?;
        ensure!(status.disk_error.as_ref().is_some_and(|why| why.contains(text)), "{status:?}");
        Ok(())
    })
    .await
}

/// Returns the leader, and the folder for the files that trigger faults in `disk_faults.c`.
async fn give_the_leader_a_bad_disk(cluster: &mut Cluster) -> anyhow::Result<(usize, PathBuf)> {
    let dir = cluster.sandbox.dir.path().to_owned();
    let library = preload("disk_faults.c", &dir).await?;
    cluster.kill(0..1).await?;
    cluster.restart_with_env(0..1, &[("LD_PRELOAD", &library), ("DISK_FAULTS", &dir)])?;
    cluster.await_voting(0).await?;
    for other in cluster.nodes().skip(1).cycle().take(4 * cluster.nodes().len()) {
        if cluster.leader(0).await? == 0 {
            return Ok((0, dir));
        }
        cluster.kill(other..other + 1).await?;
        cluster.restart(other..other + 1)?;
        cluster.await_voting(other).await?;
        cluster.get(0, "/_troika/ready").await?;
    }
    anyhow::bail!("node 0 never became the leader")
}

#[tokio::test]
async fn a_leader_whose_disk_hangs_reports_it_and_writes_continue() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let (leader, switches) = give_the_leader_a_bad_disk(&mut cluster).await?;
    let history = HistoryRecorder::record(&cluster);
    let mut load = Load::start(&cluster, 1..2).await?;
    fs::write(switches.join("hang"), "")?;
    assert_eq!(cluster.put(2, "/large", random_bytes(0, 24_000_000)).await?, 201);
    await_disk_error(&cluster, leader, "has not finished").await?;
    load.await_more(1000).await?;
    crate::assert_fails(cluster.troika(&["cluster", "rotate"]).await, "is not ready");

    fs::remove_file(switches.join("hang"))?;
    load.finish(&cluster, leader).await?;
    eventually(async || {
        ensure!(cluster.status(leader).await?.disk_error.is_none());
        Ok(())
    })
    .await?;
    history.verify(&cluster).await
}

#[tokio::test]
async fn a_leader_whose_sync_fails_never_tries_it_again() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let (leader, switches) = give_the_leader_a_bad_disk(&mut cluster).await?;
    let history = HistoryRecorder::record(&cluster);
    history.await_service(cluster.nodes()).await?;
    let incarnation: Vec<_> =
        children(cluster.file.nodes[leader].pid).iter().map(|pid| format!("{pid} ")).collect();
    fs::write(switches.join("fail"), "")?;
    await_disk_error(&cluster, leader, "cannot ").await?;
    history.await_service(cluster.nodes().skip(1)).await?;

    let failures = fs::read_to_string(switches.join("fail"))?;
    let own: Vec<_> = failures
        .lines()
        .filter(|line| incarnation.iter().any(|pid| line.starts_with(pid)))
        .collect();
    assert!(!own.is_empty() && BTreeSet::from_iter(&own).len() == own.len(), "{failures}");
    fs::remove_file(switches.join("fail"))?;
    cluster.await_voting(leader).await?;
    history.verify(&cluster).await
}

#[tokio::test]
async fn a_leader_with_a_full_disk_reports_it_and_rejoins_when_space_is_freed() -> TestResult {
    let cluster = Cluster::start().await?;
    let (history, agent) = (HistoryRecorder::record(&cluster), cluster.file.nodes[0].pid);
    assert_eq!(cluster.leader(0).await?, 0);
    let limit_file_size = async |bytes: &str| {
        for pid in children(agent).into_iter().chain([agent]) {
            Command::new("prlimit")
                .args([format!("--pid={pid}"), format!("--fsize={bytes}:")])
                .status()
                .await?;
        }
        anyhow::Ok(())
    };
    limit_file_size("1000000").await?;
    assert_eq!(cluster.put(1, "/large", random_bytes(0, 3_000_000)).await?, 201);
    await_disk_error(&cluster, 0, "File too large").await?;
    history.await_service(cluster.nodes().skip(1)).await?;
    assert!(
        String::from_utf8_lossy(cluster.get(0, "/_troika/ready").await?.body())
            .contains("cannot use its disk")
    );

    limit_file_size("unlimited").await?;
    cluster.await_voting(0).await?;
    // The events must name the write that failed first, not only the disk check after the restart.
    let events = cluster.troika(&["events"]).await?;
    let is_cause = |line: &str| line.contains("cannot use its disk") && !line.contains("8 MiB");
    assert!(events.lines().any(is_cause), "{events}");
    history.verify(&cluster).await
}
