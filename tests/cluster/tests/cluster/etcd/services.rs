//! The Lock and Election services, the health checks, and the metrics of etcd's API.

use std::pin::pin;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::try_join_all;
use hyper::Method;
use serde_json::{Value, json};
use tokio::process::Command;
use troika_agent::client::get_unauthenticated;
use troika_cluster_tests::{Cluster, eventually};

use super::{etcdctl, next_json, post, start};
use crate::{TestResult, assert_fails, curl};

const PROBES: [&str; 4] = ["/version", "/health", "/livez", "/readyz"];

/// The status of each of `PROBES` on etcd's port.
pub async fn health_of(cluster: &Cluster, node: usize) -> anyhow::Result<Vec<u16>> {
    let url = cluster.file.nodes[node].etcd.as_ref().unwrap();
    try_join_all(PROBES.map(async |path| {
        let mut connection = cluster.client.connect(url, None).await?;
        Ok(connection.send(Method::GET, path, "").await?.status().as_u16())
    }))
    .await
}

async fn await_contenders(cluster: &Cluster, name: &str, count: usize) -> TestResult {
    let [key, end] = ["/", "0"].map(|last| STANDARD.encode(format!("{name}{last}")));
    eventually(async || {
        let found = post(cluster, "kv/range", json!({ "key": key, "range_end": end })).await?;
        anyhow::ensure!(found["kvs"].as_array().map_or(0, Vec::len) == count, "{found}");
        Ok(())
    })
    .await
}

/// Sends a call, and waits until it has joined the queue without returning.
async fn enqueue(
    cluster: &Cluster,
    name: &str,
    place: usize,
    call: impl Future<Output = anyhow::Result<Value>> + Unpin,
) -> TestResult {
    tokio::select! {
        early = call => anyhow::bail!("it did not wait: {early:?}"),
        waiting = await_contenders(cluster, name, place) => waiting,
    }
}

async fn locks_are_granted_in_order(cluster: &Cluster) -> TestResult {
    let lock = |lease: u8| {
        Box::pin(post(cluster, "lock/lock", json!({ "name": "ZG9vcg==", "lease": lease })))
    };
    let first = lock(26).await?;
    assert_eq!(first["key"], STANDARD.encode("door/1a"));
    assert_eq!(lock(26).await?["key"], first["key"]);
    assert_fails(lock(99).await, "requested lease not found");

    let (mut cancelled, mut expired, mut last) = (lock(27), lock(28), lock(29));
    enqueue(cluster, "door", 2, &mut cancelled).await?;
    enqueue(cluster, "door", 3, &mut expired).await?;
    enqueue(cluster, "door", 4, &mut last).await?;
    let (_client, mut by_client) = start(&mut etcdctl(cluster, "lock door"))?;
    enqueue(cluster, "door", 5, &mut last).await?;
    drop(cancelled);
    post(cluster, "lease/revoke", json!({ "ID": 28 })).await?;
    enqueue(cluster, "door", 3, &mut last).await?;

    post(cluster, "lock/unlock", json!({ "key": first["key"] })).await?;
    assert_fails(expired.await, "mutex: session is expired");
    post(cluster, "lock/unlock", json!({ "key": last.await?["key"] })).await?;
    assert!(by_client.next_line().await?.unwrap().starts_with("door/"));
    Ok(())
}

async fn an_observer_sees_each_leaders_values(cluster: &Cluster) -> TestResult {
    let name = json!({ "name": STANDARD.encode("office") });
    assert_fails(post(cluster, "election/leader", name.clone()).await, "election: no leader");
    let mut observe = Command::new("curl");
    observe
        .args(["--silent", "--no-buffer", "--data", &name.to_string(), "--cacert"])
        .arg(&cluster.file.ca);
    observe.args(["--user", &format!(":{}", cluster.file.token)]);
    let (_observer, mut seen) =
        start(observe.arg(format!("{}/v3/election/observe", cluster.file.nodes[1].url)))?;
    let mut next_value =
        async || anyhow::Ok(next_json(&mut seen).await?["result"]["kv"]["value"].take());

    let campaign = |lease: u8, value| {
        post(
            cluster,
            "election/campaign",
            json!({ "name": name["name"], "lease": lease, "value": value }),
        )
    };
    let leader = campaign(26, "MQ==").await?["leader"].take();
    assert_eq!(next_value().await?, "MQ==");
    let mut rival = pin!(campaign(27, "Mw=="));
    enqueue(cluster, "office", 2, &mut rival).await?;
    let proclamation = json!({ "leader": leader, "value": "Mg==" });
    post(cluster, "election/proclaim", proclamation.clone()).await?;
    assert_eq!(next_value().await?, "Mg==");
    let current = post(cluster, "election/leader", name.clone()).await?["kv"].take();
    assert_eq!([&current["value"], &current["lease"]], ["Mg==", "26"]);

    post(cluster, "election/resign", json!({ "leader": leader })).await?;
    assert_eq!(rival.await?["leader"]["lease"], "27");
    assert_eq!(next_value().await?, "Mw==");
    assert_fails(post(cluster, "election/proclaim", proclamation).await, "election: not leader");
    assert_fails(post(cluster, "election/resign", json!({})).await, "field must be provided");
    Ok(())
}

async fn a_page_comes_before_a_probe_and_the_fallback_after(cluster: &Cluster) -> TestResult {
    assert_eq!(health_of(cluster, 1).await?, [200; 4]);
    for page in ["/livez", "/app.html"] {
        assert_eq!(cluster.put(0, page, "page ").await?, 201);
    }
    let (bearer, rules) = (cluster.bearer(), r#"{"fallback": "/app.html"}"#);
    cluster.request(0, "PUT /_troika/site/rules", &[("authorization", &bearer)], rules).await?;
    for (path, expected) in [
        ("/missing", "page 200"),
        ("/livez", "page 200"),
        ("/version", r#"{"etcdcluster":"3.5.0","etcdserver":"3.5.13"}200"#),
        ("/health", r#"{"health":"true","reason":""}200"#),
        ("/readyz?verbose", "[+]linearizable_read ok\nok\n200"),
    ] {
        assert_eq!(curl(cluster, 0, path, &[]).await?, expected);
    }
    cluster.set_settings(&["--storage-bytes", "1MB"]).await?;
    assert_eq!(
        curl(cluster, 0, "/health", &[]).await?,
        r#"{"health":"false","reason":"ALARM NOSPACE"}503"#
    );
    assert!(curl(cluster, 0, "/health?exclude=NOSPACE", &[]).await?.ends_with("200"));
    Ok(())
}

#[tokio::test]
async fn locks_elections_and_health_checks_work_and_are_counted() -> TestResult {
    let cluster = Cluster::start().await?;
    for lease in 26..30 {
        post(&cluster, "lease/grant", json!({ "TTL": 600, "ID": lease })).await?;
    }
    locks_are_granted_in_order(&cluster).await?;
    an_observer_sees_each_leaders_values(&cluster).await?;
    let _watch = super::watch_by_curl(&cluster, 0, json!({ "key": "YQ==" })).await?;
    a_page_comes_before_a_probe_and_the_fallback_after(&cluster).await?;

    let lock = r#"grpc_service="v3lockpb.Lock",grpc_method="Lock""#;
    let count =
        post(&cluster, "kv/range", json!({ "key": "AA==", "range_end": "AA==" })).await?["count"]
            .take();
    let leases =
        post(&cluster, "lease/leases", json!({})).await?["leases"].as_array().unwrap().len();
    let expected = [
        format!("troika_grpc_started_total{{{lock}}} 6\n"),
        format!("troika_grpc_handled_total{{{lock},grpc_code=\"OK\"}} 3\n"),
        format!("troika_grpc_handled_total{{{lock},grpc_code=\"Canceled\"}} 1\n"),
        format!("troika_grpc_handled_total{{{lock},grpc_code=\"NotFound\"}} 1\n"),
        format!("troika_grpc_handling_seconds_count{{{lock}}} 1\n"),
        format!("troika_keys {}\n", count.as_str().unwrap()),
        format!("troika_leases {leases}\n"),
        "troika_watchers 1\n".to_owned(),
    ];
    eventually(async || {
        let console = &cluster.file.nodes[0].console;
        let page =
            get_unauthenticated(console, "/metrics", Duration::from_secs(30), 1 << 20).await?;
        let page = String::from_utf8_lossy(page.body());
        let missing = expected.iter().find(|line| !page.contains(*line));
        anyhow::ensure!(missing.is_none(), "{missing:?} is not in {page}");
        Ok(())
    })
    .await
}
