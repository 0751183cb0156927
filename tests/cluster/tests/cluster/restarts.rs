//! Power failures, pauses and wrong clocks.

use std::time::Duration;

use anyhow::ensure;
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use troika_agent::NodeConfig;
use troika_cluster_tests::{Cluster, alter, eventually, peak_memory_mib};
use troika_wire::health::Phase;

use crate::history::HistoryRecorder;
use crate::load::Load;
use crate::{TestResult, send_raw};

async fn kill_one_and_then_all(rounds: usize) -> TestResult {
    let mut cluster = Cluster::start().await?;
    let history = HistoryRecorder::record(&cluster);
    for victim in cluster.nodes().cycle().take(rounds) {
        for victims in [victim..victim + 1, cluster.nodes()] {
            history.await_service(cluster.nodes()).await?;
            cluster.kill(victims.clone()).await?;
            cluster.restart(victims)?;
        }
    }
    history.verify(&cluster).await?;
    for node in cluster.nodes() {
        let status = cluster.status(node).await?;
        assert!(status.epoch > 2 * rounds as u64 && status.alarms.is_empty(), "{status:?}");
    }
    Ok(())
}

#[tokio::test]
async fn no_write_is_lost_when_one_node_and_then_all_are_killed() -> TestResult {
    kill_one_and_then_all(2).await
}

#[tokio::test]
#[ignore = "a long run, for `make test-full`"]
async fn no_write_is_lost_in_fifty_rounds_of_killing() -> TestResult {
    kill_one_and_then_all(50).await
}

async fn start_one_by_one(pause: Duration) -> TestResult {
    let mut cluster = Cluster::start().await?;
    let (history, last) = (HistoryRecorder::record(&cluster), cluster.nodes().len() - 1);
    history.await_service(cluster.nodes()).await?;
    cluster.kill(cluster.nodes()).await?;
    for node in 0..last {
        cluster.restart(node..node + 1)?;
        tokio::time::sleep(pause).await;
    }
    eventually(async || {
        let status = cluster.status(0).await?;
        let waiting_for: Vec<usize> = status.waiting_for.iter().map(|node| node.index()).collect();
        ensure!(
            (status.phase, &waiting_for[..], status.leader)
                == (Phase::ColdStart, &[last][..], None),
            "{status:?}"
        );
        Ok(())
    })
    .await?;
    let refusal = cluster.get(0, "/").await?;
    assert_eq!(refusal.status(), 503);
    assert!(String::from_utf8_lossy(refusal.body()).contains(&format!("waiting for node {last}.")));

    cluster.restart(last..last + 1)?;
    history.verify(&cluster).await
}

#[tokio::test]
async fn a_cold_start_waits_for_every_node_and_names_the_missing_one() -> TestResult {
    start_one_by_one(Duration::ZERO).await
}

#[tokio::test]
#[ignore = "a long run, for `make test-full`"]
async fn nodes_may_start_minutes_apart() -> TestResult {
    start_one_by_one(Duration::from_secs(61)).await
}

#[tokio::test]
async fn a_retry_runs_once_through_any_node_after_a_power_failure_and_under_a_wrong_clock()
-> TestResult {
    let mut cluster = Cluster::start().await?;
    let history = HistoryRecorder::record(&cluster);
    let put = async |cluster: &Cluster, node, key: &str, body: &str| {
        let head = format!(
            "PUT /page HTTP/1.1\r\nHost: a\r\nConnection: close\r\nIdempotency-Key: {key}\r\n"
        );
        let rest = format!(
            "Authorization: Bearer {}\r\nContent-Length: {}\r\n\r\n{body}",
            cluster.file.token,
            body.len()
        );
        send_raw(cluster, node, (head + &rest).as_bytes())
            .await
            .map(|answer| answer[9..12].to_owned())
    };
    let long = "x".repeat(600_000);
    assert_eq!(put(&cluster, 0, "first", &long).await?, "201");
    assert_eq!(cluster.put(1, "/page", "later").await?, 204);

    // If the cluster trusted this clock, the idempotency key would expire.
    cluster.kill(cluster.nodes()).await?;
    let dir = &cluster.file.nodes[0].dir;
    let mut config = NodeConfig::load(dir)?;
    alter(&mut config, "troika-wrong-clock-replica")?;
    config.save(dir)?;
    cluster.restart(cluster.nodes())?;
    history.await_service(cluster.nodes()).await?;
    tokio::time::sleep(Duration::from_millis(2500)).await;

    assert_eq!(put(&cluster, 2, "\"first\"", &long).await?, "201");
    assert_eq!(put(&cluster, 1, "first", &long.replacen('x', "y", 1)).await?, "422");
    assert_eq!(put(&cluster, 1, &"k".repeat(256), "").await?, "400");
    assert_eq!(cluster.get(0, "/page").await?.body(), "later");
    history.verify(&cluster).await
}

#[tokio::test]
#[ignore = "a long run, for `make test-full`"]
async fn a_node_paused_through_100_000_writes_catches_up_in_bounded_memory() -> TestResult {
    let cluster = Cluster::start().await?;
    let (history, paused) = (HistoryRecorder::record(&cluster), cluster.nodes().len() - 1);
    let mut load = Load::start(&cluster, (0..paused).flat_map(|node| [node; 8])).await?;
    cluster.signal(paused, SIGSTOP)?;
    for _ in 0..10 {
        load.await_more(10_000).await?;
    }
    cluster.signal(paused, SIGCONT)?;
    let head = cluster.status(0).await?.executed;
    eventually(async || {
        ensure!(cluster.status(paused).await?.executed > head, "it has not caught up under load");
        Ok(())
    })
    .await?;
    load.finish(&cluster, paused).await?;
    for node in &cluster.file.nodes {
        let peak = peak_memory_mib(node.pid)?;
        assert!(peak < 320, "node {} took {peak} MiB", node.id);
    }
    history.verify(&cluster).await
}
