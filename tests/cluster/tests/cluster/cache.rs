//! Fast reads and the miss-rate monitor.

use anyhow::ensure;
use hyper::Method;
use troika_cluster_tests::{Cluster, eventually};
use troika_wire::cache::Miss;

use crate::{TestResult, assert_fails, header, random_bytes};

const HIT: &str = "troika; hit";

async fn cache_status(cluster: &Cluster, node: usize, path: &str) -> anyhow::Result<String> {
    Ok(header(&cluster.get(node, path).await?, "cache-status").to_owned())
}

/// A busy machine can make a probe late, so one miss proves nothing.
async fn await_hit(cluster: &Cluster, node: usize, path: &str) -> TestResult {
    eventually(async || {
        ensure!(cache_status(cluster, node, path).await? == HIT, "{path} is not cached");
        Ok(())
    })
    .await
}

/// Reads 16 pages, with one write in a hundred. Returns the percentage that were fast.
async fn mostly_read(cluster: &Cluster, writer: usize, reader: usize) -> anyhow::Result<usize> {
    let (mut writing, mut reading, mut hits) =
        (cluster.connect(writer).await?, cluster.connect(reader).await?, 0);
    let mut versions = [0; 16];
    for page in 0..16 {
        writing.send(Method::PUT, &format!("/{page}"), "0").await?;
    }
    for (turn, chance) in random_bytes(1, 2000).into_iter().enumerate() {
        let page = usize::from(chance % 16);
        if turn % 100 == 99 {
            versions[page] = turn;
            writing.send(Method::PUT, &format!("/{page}"), turn.to_string()).await?;
        }
        let response = reading.send(Method::GET, &format!("/{page}?turn={turn}"), "").await?;
        assert_eq!(*response.body(), versions[page].to_string());
        hits += usize::from(header(&response, "cache-status") == HIT);
    }
    Ok(hits / 20)
}

#[tokio::test]
async fn most_reads_are_fast_and_none_is_stale_with_a_node_dead_too() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let percent = mostly_read(&cluster, 0, 1).await?;
    assert!(percent >= 90, "{percent}%");
    cluster.kill(0..1).await?;
    let percent = mostly_read(&cluster, 2, 1).await?;
    assert!(percent >= 90, "{percent}%");

    await_hit(&cluster, 1, "/0").await?;
    cluster.kill(2..cluster.faults_tolerated() + 2).await?;
    let without_quorum = cluster.get(1, "/0").await?;
    assert_eq!(without_quorum.status(), 503);
    assert_eq!(
        header(&without_quorum, "cache-status"),
        "troika; fwd=stale; detail=probe-timed-out"
    );
    Ok(())
}

#[tokio::test]
async fn misses_are_counted_by_cause_and_only_a_credential_splits_an_entry() -> TestResult {
    let mut cluster = Cluster::start().await?;
    cluster.put(0, "/page", "text").await?;
    assert_eq!(cache_status(&cluster, 1, "/page").await?, "troika; fwd=miss; detail=cold");
    await_hit(&cluster, 1, "/page").await?;
    let varying_headers = [
        ("user-agent", "b"),
        ("accept-language", "de"),
        ("cookie", "c=1"),
        ("accept-encoding", "gzip"),
        ("range", "bytes=1-2"),
        ("if-none-match", "\"x\""),
    ];
    assert_eq!(cluster.request(1, "GET /page", &varying_headers, "").await?.body(), "ex");
    cluster.request(1, "HEAD /page", &[], "").await?;
    assert_eq!(cluster.cache(1).await?.misses[&Miss::Cold], 1);
    cluster.connect(1).await?.send(Method::GET, "/page", "").await?;
    assert_eq!(cluster.cache(1).await?.misses[&Miss::Cold], 2);

    for version in 0..5 {
        cluster.put(1, "/page", version.to_string()).await?;
        assert_eq!(
            cache_status(&cluster, 1, "/page").await?,
            "troika; fwd=stale; detail=invalidated"
        );
    }
    await_hit(&cluster, 1, "/page").await?;
    cluster.reconfigure(2, |_| {}).await?;
    cluster.await_voting(2).await?;
    assert_eq!(cluster.put(1, "/in-the-new-epoch", "").await?, 201);
    assert_eq!(cache_status(&cluster, 1, "/page").await?, "troika; fwd=miss; detail=epoch-change");
    await_hit(&cluster, 1, "/page").await?;

    cluster.set_settings(&["--cache-bytes", "20KiB"]).await?;
    for other in 0..40 {
        cluster.get(1, &format!("/missing-{other}")).await?;
    }
    assert_eq!(cache_status(&cluster, 1, "/page").await?, "troika; fwd=miss; detail=evicted");
    assert_eq!(cluster.cache(1).await?.most_missed[0].path, "/page");
    eventually(async || {
        let condition = cluster.cache(1).await?.condition;
        ensure!(
            (10_000..=20 * 1024).contains(&condition.bytes)
                && condition.suggested_threshold_percent.is_some(),
            "{condition:?}"
        );
        Ok(())
    })
    .await?;
    assert!(cluster.troika(&["cache"]).await?.contains("localhost/page"));
    Ok(())
}

#[tokio::test]
async fn the_monitor_switches_by_itself_and_follows_its_settings() -> TestResult {
    let cluster = Cluster::start().await?;
    assert_fails(
        cluster.set_settings(&["--cache-threshold-percent", "101"]).await,
        "from 0 to 100",
    );
    cluster.troika(&["settings", "--cache-mode", "off"]).await?;
    eventually(async || {
        ensure!(cache_status(&cluster, 2, "/").await? == "troika; fwd=bypass");
        Ok(())
    })
    .await?;

    cluster.set_settings(&["--cache-mode", "auto", "--cache-threshold-percent", "40"]).await?;
    let mut next = 0;
    // Generates enough load for the monitor to decide. One read in `one_new_in` is of a new path.
    let mut read_until = async |one_new_in: u32, wanted: &str| {
        let mut readers = tokio::task::JoinSet::new();
        for _ in 0..8 {
            let mut connection = cluster.connect(2).await?;
            let wanted = wanted.to_owned();
            next += 1;
            readers.spawn(async move {
                for turn in 1..200_000 {
                    let path =
                        if turn % one_new_in == 0 { format!("/{next}/{turn}") } else { "/".into() };
                    if header(&connection.send(Method::GET, &path, "").await?, "cache-status")
                        == wanted
                    {
                        return Ok(());
                    }
                }
                anyhow::bail!("no read was {wanted}")
            });
        }
        readers.join_next().await.unwrap()?
    };
    read_until(2, "troika; fwd=bypass").await?;
    read_until(10, HIT).await?;
    read_until(2, "troika; fwd=bypass").await?;
    cluster.set_settings(&["--cache-mode", "on"]).await?;
    assert_eq!(cache_status(&cluster, 2, "/never-asked").await?, "troika; fwd=miss; detail=cold");
    Ok(())
}
