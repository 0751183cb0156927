//! Tests nodes that crash, pause or return wrong replies.

use std::time::{Duration, Instant};

use anyhow::ensure;
use hyper::Method;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use troika_cluster_tests::{Cluster, Sandbox, alter, eventually};
use troika_provisioning::dev::DevPlan;

use crate::TestResult;
use crate::load::Load;

#[tokio::test]
async fn writes_resume_within_two_seconds_of_killing_the_leader() -> TestResult {
    let cluster = Cluster::start().await?;
    let last = cluster.nodes().len() - 1;
    let mut load = Load::start(&cluster, cluster.nodes().skip(cluster.faults_tolerated())).await?;
    for expected in 0..cluster.faults_tolerated() {
        load.await_more(500).await?;
        assert_eq!(cluster.leader(last).await?, expected);
        cluster.signal(expected, SIGKILL)?;
    }
    load.await_more(500).await?;
    assert_eq!(cluster.leader(last).await?, cluster.faults_tolerated());
    let longest_wait = load.finish(&cluster, last).await?;
    assert!(longest_wait < Duration::from_secs(2), "a write took {longest_wait:?}");
    Ok(())
}

#[tokio::test]
async fn a_paused_leader_is_replaced_and_resumes_as_a_follower() -> TestResult {
    let cluster = Cluster::start().await?;
    let mut load = Load::start(&cluster, cluster.nodes().skip(1)).await?;
    load.await_more(200).await?;
    cluster.signal(0, SIGSTOP)?;
    load.await_more(500).await?;
    cluster.signal(0, SIGCONT)?;
    load.finish(&cluster, 0).await?;
    assert_eq!(cluster.leader(0).await?, 1);
    Ok(())
}

#[tokio::test]
async fn without_a_quorum_requests_get_503_within_five_seconds() -> TestResult {
    let cluster = Cluster::start().await?;
    assert_eq!(cluster.put(0, "/page", "old").await?, 201);
    let majority = || cluster.nodes().skip(cluster.faults_tolerated());
    majority().try_for_each(|node| cluster.signal(node, SIGSTOP))?;

    let (mut writer, asked) = (cluster.connect(0).await?, Instant::now());
    let (write, read, ready) = tokio::try_join!(
        writer.send(Method::PUT, "/other", "new"),
        cluster.get(0, "/page"),
        cluster.get(0, "/_troika/ready"),
    )?;
    assert!(asked.elapsed() < Duration::from_secs(5));
    for response in [write, read, ready] {
        assert_eq!(response.status(), 503);
        assert!(response.headers().contains_key("retry-after"));
        assert!(String::from_utf8_lossy(response.body()).contains("quorum"));
    }
    assert_eq!(cluster.status(0).await?.waiting_for.len(), majority().count());

    majority().try_for_each(|node| cluster.signal(node, SIGCONT))?;
    assert_eq!(cluster.get(0, "/page").await?.body(), "old");
    Ok(())
}

#[tokio::test]
async fn no_client_sees_the_bytes_of_a_lying_replica() -> TestResult {
    // Node 0 is the leader.
    for first_liar in [0, 1] {
        let sandbox = Sandbox::new()?;
        let nodes = DevPlan::prepare(&sandbox.options())?.nodes;
        let liars = first_liar
            ..first_liar + sandbox.options().protocol.unwrap_or_default().faults(nodes.len());
        for (dir, mut config) in nodes[liars.clone()].iter().cloned() {
            alter(&mut config, "troika-lying-replica")?;
            config.save(&dir)?;
        }
        // Without --bundle, each node keeps the enclave package in its node.toml.
        let mut options = sandbox.options();
        options.enclave.bundle = None;
        let cluster = Cluster::start_program("troika", options, sandbox).await?;

        for (path, page) in [("/short", "genuine".to_owned()), ("/long", "genuine ".repeat(80_000))]
        {
            assert_eq!(cluster.put(first_liar, path, page.clone()).await?, 201);
            for node in cluster.nodes().flat_map(|node| [node; 6]) {
                assert!(*cluster.get(node, path).await?.body() == page, "node {node} served a lie");
            }
        }
        for node in cluster.nodes() {
            assert_eq!(cluster.log(node)?.contains("lost the vote"), liars.contains(&node));
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "a long run, for `make test-full`"]
async fn nodes_freeze_in_turn_under_load_and_nothing_is_lost() -> TestResult {
    let cluster = Cluster::start().await?;
    let steady = cluster.nodes().len() - 1;
    let mut load = Load::start(&cluster, steady..steady + 1).await?;
    for node in (0..steady).cycle().take(8) {
        cluster.signal(node, SIGSTOP)?;
        load.await_more(6000).await?;
        cluster.signal(node, SIGCONT)?;
        // Wait long enough for a doubled timeout to decrease again.
        let resumed = Instant::now();
        while resumed.elapsed() < Duration::from_secs(4) {
            load.await_more(500).await?;
        }
        let head = cluster.status(steady).await?.executed;
        eventually(async || {
            ensure!(cluster.status(node).await?.executed >= head, "node {node} has not caught up");
            Ok(())
        })
        .await?;
    }
    load.finish(&cluster, 0).await.map(drop)
}
