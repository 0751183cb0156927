//! Tests the quota that follows from the nodes' disks.

use std::time::Duration;

use anyhow::ensure;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use troika_api::StorageStatus;
use troika_cluster_tests::{Cluster, eventually};

use crate::{TestResult, preload, random_bytes, request_head, send_raw};

const MIB: u64 = 1 << 20;
const PAGE_BYTES: usize = 200_000;

async fn await_storage(cluster: &Cluster, check: impl Fn(StorageStatus) -> bool) -> TestResult {
    for node in cluster.nodes() {
        eventually(async || {
            let storage = cluster.status(node).await?.storage;
            ensure!(check(storage), "node {node} has {storage:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn call_etcd(cluster: &Cluster, route: &str, body: String) -> anyhow::Result<String> {
    let (line, token) = (format!("POST /v3/{route}"), cluster.bearer());
    let response = cluster.request(0, &line, &[("authorization", &token)], body).await?;
    Ok(String::from_utf8(response.into_body().into())?)
}

#[tokio::test]
async fn small_disks_refuse_writes_but_serve_reads_and_deletions() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let library = preload("small_disk.c", cluster.sandbox.dir.path()).await?;
    cluster.kill(cluster.nodes()).await?;
    cluster.restart_with_env(cluster.nodes(), &[("LD_PRELOAD", &library)])?;
    // Half of the 64 MiB is the reserve, and the quota is half of the rest.
    await_storage(&cluster, |storage| {
        storage.quota_bytes.is_some_and(|quota| quota.abs_diff(16 * MIB) < MIB)
    })
    .await?;

    // Without a Content-Length, the quota is reached while several chunks are in flight.
    let page = random_bytes(0, 24 << 20);
    let head = request_head(&cluster, "PUT /long", "Transfer-Encoding: chunked\r\n")
        + &format!("{:x}\r\n", page.len());
    let answer =
        send_raw(&cluster, 0, &[head.as_bytes(), &page, b"\r\n0\r\n\r\n"].concat()).await?;
    assert!(answer.starts_with("HTTP/1.1 507"), "{answer}");
    assert_eq!(cluster.get(1, "/long").await?.status(), StatusCode::NOT_FOUND);
    // The upload is freed after its response. A node's own status may still be from before it.
    eventually(async || {
        let status = call_etcd(&cluster, "maintenance/status", "{}".into()).await?;
        let size =
            serde_json::from_str::<Value>(&status)?["dbSize"].as_str().map(str::parse::<u64>);
        ensure!(matches!(size, Some(Ok(..MIB))), "{status}");
        Ok(())
    })
    .await?;

    let (mut connection, mut pages) = (cluster.connect(1).await?, 0);
    let refusal = loop {
        let (path, page) = (format!("/full/{pages}"), random_bytes(pages, PAGE_BYTES));
        let response = connection.send(Method::PUT, &path, page).await?;
        if response.status() != StatusCode::CREATED {
            break response;
        }
        pages += 1;
        assert!(pages < 100, "the quota is not enforced");
    };
    assert_eq!(refusal.status(), StatusCode::INSUFFICIENT_STORAGE);
    assert!(pages > 70, "the store was full after {pages} pages");
    assert!(String::from_utf8_lossy(refusal.body()).contains("enlarge the nodes' disks"));
    let put = json!({ "key": "YQ==", "value": "AAAA".repeat(80_000) }).to_string();
    let answer = call_etcd(&cluster, "kv/put", put.clone()).await?;
    assert!(answer.contains("database space exceeded"), "{answer}");
    assert!(call_etcd(&cluster, "maintenance/alarm", "{}".into()).await?.contains("NOSPACE"));
    await_storage(&cluster, |storage| {
        storage.stored_bytes > Some(14 * MIB)
            && storage.disk.is_some_and(|disk| disk.free_bytes > 0)
    })
    .await?;
    assert!(cluster.troika(&["status"]).await?.contains("% of its quota"));

    assert_eq!(*cluster.get(2, "/full/0").await?.body(), random_bytes(0, PAGE_BYTES));
    assert_eq!(cluster.connect(2).await?.send(Method::DELETE, "/full/", "").await?.status(), 204);
    // The rest is kept a minute longer, for downloads in progress.
    await_storage(&cluster, |storage| storage.stored_bytes <= Some(12 * MIB)).await?;
    assert_eq!(cluster.put(0, "/again", random_bytes(0, PAGE_BYTES)).await?, 201);
    assert!(call_etcd(&cluster, "kv/put", put).await?.contains("revision"));
    Ok(())
}

#[tokio::test]
async fn an_idle_cluster_knows_its_usage_and_orders_only_clock_readings() -> TestResult {
    let cluster = Cluster::start().await?;
    assert_eq!(cluster.put(0, "/page", random_bytes(0, PAGE_BYTES)).await?, 201);
    await_storage(&cluster, |storage| {
        storage.stored_bytes > Some(PAGE_BYTES as u64) && storage.quota_bytes.is_some()
    })
    .await?;
    eventually(async || {
        let before = cluster.status(0).await?.executed;
        // Each node reads its clock eight times, and measures its disk four times.
        tokio::time::sleep(Duration::from_secs(8)).await;
        let batches = cluster.status(0).await?.executed - before;
        ensure!(batches <= 9 * cluster.nodes().len() as u64, "{batches} batches were ordered");
        Ok(())
    })
    .await
}
