//! Tests that legitimate large requests work within an enclave's memory.

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use memchr::memmem::find;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use troika_cluster_tests::{Cluster, Sandbox};

use crate::raw::*;
use crate::{TestResult, random_bytes};

async fn call(
    mut over: Http2,
    token: &str,
    method: &str,
    body: Vec<u8>,
) -> anyhow::Result<Incoming> {
    let request = Request::post(format!("https://a/etcdserverpb.{method}"))
        .header("content-type", "application/grpc")
        .header("token", token);
    Ok(over.send_request(request.body(body.into())?).await?.into_body())
}

/// Returns `None` if the call has ended.
async fn next_message(stream: &mut Incoming) -> anyhow::Result<Option<Bytes>> {
    Ok(stream.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()))
}

/// Starts a cluster in which node 1 has the smallest allowed memory budget.
pub async fn start_with_min_memory() -> anyhow::Result<Cluster> {
    let mut cluster = Cluster::start_in(Sandbox::new()?).await?;
    cluster.reconfigure(1, |config| config.clients.memory_mib = 64.try_into().ok()).await?;
    cluster.await_voting(1).await?;
    Ok(cluster)
}

/// Opens watchers, which never count as idle, until the client's budget fits only a short request.
pub async fn exhaust_memory_budget(
    cluster: &Cluster,
    token: &str,
) -> anyhow::Result<Vec<Incoming>> {
    let (connection, mut watchers) = (Route::to(cluster, 1).http2().await?, Vec::new());
    loop {
        let create = watch_request(&[b'k'; 60_000]);
        let mut watcher = call(connection.clone(), token, "Watch/Watch", create).await?;
        if next_message(&mut watcher).await?.is_none() {
            watchers.truncate(watchers.len() - 2);
            // Once this call returns, the node has seen the two dropped watchers close.
            let mut status = call(connection, token, "Maintenance/Status", grpc_frame(&[])).await?;
            next_message(&mut status).await?;
            return Ok(watchers);
        }
        watchers.push(watcher);
        ensure!(watchers.len() < 2000, "the node's memory has no end");
    }
}

#[tokio::test]
async fn one_connection_carries_ten_thousand_watchers_and_other_calls() -> TestResult {
    let cluster = Cluster::start().await?;
    let token = cluster.troika(&["token", "create", "keys", "--write", "--keys", ""]).await?;
    let (connection, mut watchers) = (Route::to(&cluster, 1).http2().await?, Vec::new());
    while watchers.len() < 10_000 {
        let watch = async |_| {
            let create = watch_request(b"key");
            let mut watcher = call(connection.clone(), &token, "Watch/Watch", create).await?;
            next_message(&mut watcher).await?.context("a watcher is refused")?;
            anyhow::Ok(watcher)
        };
        let more = try_join_all((0..500).map(watch)).await;
        watchers.extend(more.with_context(|| format!("beside {} others", watchers.len()))?);
    }
    let put = grpc_frame(&[field(1, b"key"), field(2, b"the value")].concat());
    let mut answer = call(connection, &token, "KV/Put", put).await?;
    assert!(next_message(&mut answer).await?.is_some());
    for event in try_join_all(watchers.iter_mut().map(next_message)).await? {
        assert!(find(&event.context("a watcher has ended")?, b"the value").is_some());
    }
    Ok(())
}

#[tokio::test]
async fn unread_lease_renewals_do_not_block_other_requests() -> TestResult {
    let cluster = Cluster::start().await?;
    let headers = [("content-type", "application/grpc"), ("token", &cluster.file.token)];
    let block = header_block("POST", "/etcdserverpb.Lease/LeaseKeepAlive", &headers);
    let (mut stream, renewals) =
        (Route::to(&cluster, 1).tls(HTTP2).await?, grpc_frame(&[8, 1]).repeat(64));
    let each =
        |id| [frame(HEADERS, END_HEADERS, id, &block), frame(DATA, 0, id, &renewals)].concat();
    let calls: Vec<u8> = (1..600).step_by(2).flat_map(each).collect();
    stream.write_all(&[preface(0), calls].concat()).await?;
    for round in 0..50 {
        assert_eq!(cluster.put(1, &format!("/{round}"), "text").await?, 201);
    }
    Ok(())
}

#[tokio::test]
async fn a_large_range_is_complete_and_one_over_the_budget_gets_a_clear_error() -> TestResult {
    let cluster = start_with_min_memory().await?;
    let bearer = cluster.bearer();
    let post = async |node, route: &str, body: Value| {
        let line = format!("POST /v3/kv/{route}");
        cluster.request(node, &line, &[("authorization", &bearer)], body.to_string()).await
    };
    let value = STANDARD.encode(random_bytes(1, 1_000_000));
    for key in 1..=60 {
        let put = json!({ "key": STANDARD.encode([key]), "value": value });
        assert_eq!(post(0, "put", put).await?.status(), 200);
    }
    let all = json!({ "key": "AA==", "range_end": "AA==" });
    let answer: Value = serde_json::from_slice(post(0, "range", all.clone()).await?.body())?;
    let kvs = answer["kvs"].as_array().context("it has no keys")?;
    assert!(
        answer["count"] == "60" && kvs.len() == 60 && kvs.iter().all(|kv| kv["value"] == value)
    );

    let refused = post(1, "range", all).await?;
    let why = String::from_utf8_lossy(refused.body());
    assert!(refused.status() == 429 && why.contains("16 MiB of memory"), "{why}");
    Ok(())
}
