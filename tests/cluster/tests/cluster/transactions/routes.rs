//! Tests each transaction route, and how transactions interact with the other services.

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::{select, try_join};
use troika_cluster_tests::{Cluster, eventually};

use super::{Txn, await_listed, send, send_with, store, stored};
use crate::memory::{exhaust_memory_budget, start_with_min_memory};
use crate::{TestResult, write_files};

async fn etcd(
    cluster: &Cluster,
    route: &str,
    key: &str,
    value: &str,
) -> anyhow::Result<(u16, Value)> {
    let body = json!({ "key": STANDARD.encode(key), "value": STANDARD.encode(value) }).to_string();
    let response = cluster
        .request(1, &format!("POST /v3/kv/{route}"), &[("authorization", &cluster.bearer())], body)
        .await?;
    Ok((response.status().as_u16(), serde_json::from_slice(response.body())?))
}

#[tokio::test]
async fn the_transfer_in_the_docs_runs_as_written() -> TestResult {
    let cluster = Cluster::start().await?;
    let docs = include_str!("../../../../../docs/use/transactions.md");
    let blocks = docs.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let script =
        blocks.collect::<String>().replace("https://localhost:8443", &cluster.file.nodes[0].url);
    std::os::unix::fs::symlink(&cluster.options.dir, cluster.sandbox.dir.path().join(".troika"))?;
    let mut shell = tokio::process::Command::new("bash");
    shell.current_dir(cluster.sandbox.dir.path());
    let output =
        shell.args(["-euo", "pipefail", "-c", &script]).env("no_proxy", "*").output().await?;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert!(output.status.success() && printed.contains(r#"{"value":"100"}"#), "{printed}");
    assert_eq!(
        [stored(&cluster, "accounts/a").await?, stored(&cluster, "accounts/b").await?],
        ["70", "80"]
    );
    Ok(())
}

#[tokio::test]
async fn keys_and_values_are_any_bytes_and_ranges_come_in_pages() -> TestResult {
    let cluster = Cluster::start().await?;
    let (txn, long) = (Txn::begin_with(&cluster, Value::Null).await?, "é\"".repeat(500_000));
    let binary = json!({ "base64": "/wA=" });
    txn.request_ok("put", json!({ "key": binary, "value": binary })).await?;
    for (key, value) in
        [("p/1", ""), ("p/2", &long), ("p/3", "größe\n"), ("p/4", "gone"), ("q", "")]
    {
        txn.put(key, value).await?;
    }
    assert_eq!(txn.request_ok("delete", json!({ "key": "p/4" })).await?, json!({}));
    assert_eq!(txn.request_ok("prepare", Value::Null).await?["state"], "prepared");
    let (status, late) = txn.request("get", json!({ "key": "q" })).await?;
    assert_eq!((status, &late["state"], &late["retry"]), (409, &json!("prepared"), &json!(false)));
    let revision = txn.request_ok("commit", Value::Null).await?["revision"].take();
    assert_eq!(
        etcd(&cluster, "range", "p/3", "").await?.1["kvs"][0]["mod_revision"],
        revision.to_string()
    );

    let txn = Txn::begin(&cluster, "pessimistic").await?;
    let keys = async |range: Value| {
        let page = txn.request_ok("range", range).await?;
        let keys: Vec<_> =
            page["entries"].as_array().unwrap().iter().map(|it| it["key"].clone()).collect();
        anyhow::Ok(json!([keys, page["after"]]))
    };
    assert_eq!(keys(json!({ "prefix": "p/" })).await?, json!([["p/1", "p/2"], "p/2"]));
    assert_eq!(keys(json!({ "prefix": "p/", "after": "p/2" })).await?, json!([["p/3"], null]));
    assert_eq!(keys(json!({ "from": "p/3", "before": "q" })).await?, json!([["p/3"], null]));
    assert_eq!(keys(json!({ "from": "q", "limit": 2 })).await?, json!([["q", binary], binary]));
    assert_eq!(keys(json!({ "prefix": "p/", "from": "z" })).await?, json!([[], null]));
    assert!(txn.get("p/2").await? == long);
    let steps = json!({ "steps": [{ "get": { "key": binary } }, { "get": { "key": "p/4" } }] });
    assert_eq!(
        txn.request_ok("steps", steps).await?["results"],
        json!([{ "value": binary }, { "value": null }])
    );
    Ok(())
}

#[tokio::test]
async fn a_bad_request_gets_a_clear_error_and_the_transaction_continues() -> TestResult {
    let cluster = Cluster::start().await?;
    let (txn, bearer) = (Txn::begin(&cluster, "pessimistic").await?, cluster.bearer());
    let (id, long) =
        (&txn.id, |bytes| json!({ "key": "k", "value": "x".repeat(bytes) }).to_string());
    let many = json!({ "steps": vec![json!({ "get": { "key": "k" } }); 1001] }).to_string();
    for (line, body, expected, words) in [
        ("POST ".into(), r#"{"mode": "hopeful"}"#.into(), 400, "`optimistic` or `pessimistic`"),
        ("POST ".into(), r#"{"idle_seconds": 0}"#.into(), 400, "from 1 to 300"),
        (format!("POST /{id}/put"), r#"{"key": "k"}"#.into(), 400, "missing field `value`"),
        (format!("POST /{id}/put"), r#"{"key": "k", "value": 5}"#.into(), 400, "a string, or"),
        (format!("POST /{id}/get"), r#"{"key": ""}"#.into(), 400, "cannot be empty"),
        (format!("POST /{id}/get"), r#"{"key": {"base64": "?"}}"#.into(), 400, "refused"),
        (
            format!("POST /{id}/get"),
            json!({ "key": "k".repeat(65_537) }).to_string(),
            400,
            "64 KiB",
        ),
        (format!("POST /{id}/range"), r#"{"prefx": "a"}"#.into(), 400, "unknown field `prefx`"),
        (format!("POST /{id}/range"), r#"{"limit": 0}"#.into(), 400, "at least 1"),
        (format!("POST /{id}/steps"), many, 413, "1,000 steps"),
        (format!("POST /{id}/put"), long(1536 * 1024), 413, "1.5 MiB"),
        (format!("GET /{id}/commit"), String::new(), 405, "method"),
        (format!("POST /{id}/rollback"), String::new(), 404, "openapi.json"),
        ("GET /5".into(), String::new(), 404, "no such transaction"),
        (format!("POST /{}/commit", "0".repeat(32)), String::new(), 404, "no such transaction"),
    ] {
        let (status, answer) =
            send_with(&cluster, 0, &line, &[("authorization", &bearer)], body).await?;
        assert!(
            status == expected && answer["error"].as_str().unwrap().contains(words),
            "{line}: {status} {answer}"
        );
    }
    let basic = format!("Basic {}", STANDARD.encode(format!(":{}", cluster.file.token)));
    for (headers, expected) in [
        (&[][..], 401),
        (&[("authorization", "Bearer wrong")], 401),
        (&[("authorization", &basic)], 403),
    ] {
        assert_eq!(send_with(&cluster, 0, "POST ", headers, String::new()).await?.0, expected);
    }
    let as_saved = format!("\u{feff}{}\r\n", long(1536 * 1024 - 1));
    assert_eq!(
        send_with(&cluster, 0, &format!("POST /{id}/put"), &[("authorization", &bearer)], as_saved)
            .await?
            .0,
        200
    );
    txn.commit().await?;

    let (_, description) = send_with(&cluster, 0, "GET /openapi.json", &[], String::new()).await?;
    for (path, routes) in description["paths"].as_object().unwrap() {
        for (method, route) in
            routes.as_object().unwrap().iter().filter(|(name, _)| *name != "parameters")
        {
            let path = path.replace("/_troika/txn", "").replace("{id}", id);
            let body = match route["operationId"].as_str().unwrap() {
                "get" | "delete" => json!({ "key": "k" }),
                "put" => json!({ "key": "k", "value": "" }),
                _ => Value::Null,
            };
            let (status, _) =
                send(&cluster, 0, &format!("{} {path}", method.to_uppercase()), &body).await?;
            assert!(
                status != 404 && route["responses"].get(status.to_string()).is_some(),
                "{path}: {status}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn etcd_calls_are_serialized_with_transactions_and_app_keys_are_separate() -> TestResult {
    let cluster = Cluster::start().await?;
    let app = "export default { async fetch(_, { kv }) { const old = await kv.get('k'); await kv.put('k', 'app'); return Response.json(old) } }";
    write_files(&cluster, &[("app.js", app.as_bytes())])?;
    cluster.troika(&["app", "deploy", "app.js", "--at", "/app"]).await?;

    let optimistic = Txn::begin(&cluster, "optimistic").await?;
    assert_eq!(optimistic.count("k").await?, 0);
    assert_eq!(etcd(&cluster, "put", "k", "etcd").await?.0, 200);
    optimistic.assert_write_conflicts("other", "").await?;

    let (optimistic, holder) =
        (Txn::begin(&cluster, "optimistic").await?, Txn::begin(&cluster, "pessimistic").await?);
    assert_eq!(optimistic.get("k").await?, "etcd");
    holder.put("k", "held").await?;
    assert_eq!(cluster.request(2, "POST /app", &[], "").await?.body(), "null");
    optimistic.put("other", "").await?;
    optimistic.commit().await?;
    let value =
        async || anyhow::Ok(etcd(&cluster, "range", "k", "").await?.1["kvs"][0]["value"].take());
    let (status, refusal) = etcd(&cluster, "put", "k", "refused").await?;
    assert_eq!((status, &refusal["code"]), (409, &json!(10)), "{refusal}");
    assert_eq!(value().await?, STANDARD.encode("etcd"));

    let release = async {
        // This is ordered after the other put on the same node, so that put is blocked by now.
        etcd(&cluster, "put", "unlocked", "").await?;
        holder.commit().await
    };
    assert_eq!(try_join!(etcd(&cluster, "put", "k", "after"), release)?.0.0, 200);
    assert_eq!(value().await?, STANDARD.encode("after"));
    assert_eq!(cluster.request(0, "POST /app", &[], "").await?.body(), r#""app""#);
    Ok(())
}

#[tokio::test]
async fn an_abandoned_transaction_expires_and_a_blocked_one_does_not() -> TestResult {
    let cluster = Cluster::start().await?;
    let locking = |idle_seconds: u32| json!({ "mode": "pessimistic", "idle_seconds": idle_seconds, "steps": [{ "put": { "key": "k", "value": "v" } }] });
    let holder = Txn::begin_with(&cluster, locking(300)).await?;
    select! {
        begun = Txn::begin_with(&cluster, locking(300)) => panic!("{:?}", begun.err()),
        blocked = await_listed(&cluster, 2, 1) => blocked?,
    }
    // The blocked client disconnected before it got an id, so its transaction is aborted.
    await_listed(&cluster, 1, 0).await?;
    holder.request_ok("abort", Value::Null).await?;

    let abandoned = Txn::begin_with(&cluster, locking(8)).await?;
    let waiter = Txn::begin_with(&cluster, locking(4)).await?;
    waiter.commit().await?;
    let (status, end) = abandoned.request("commit", Value::Null).await?;
    assert_eq!((status, &end["reason"], &end["retry"]), (409, &json!("idle"), &json!(true)));
    await_listed(&cluster, 0, 0).await
}

#[tokio::test]
async fn a_long_request_that_waits_is_not_sent_again_meanwhile() -> TestResult {
    let cluster = Cluster::start().await?;
    let (holder, waiter) =
        (Txn::begin(&cluster, "pessimistic").await?, Txn::begin(&cluster, "pessimistic").await?);
    holder.put("k", "").await?;
    let release = async {
        eventually(async || {
            let (_, listing) = send(&cluster, 0, "GET ", &Value::Null).await?;
            let waiter = &listing["transactions"][1];
            ensure!(
                waiter["blocked"].is_object() && waiter["idle_seconds"].as_u64() >= Some(2),
                "{listing}"
            );
            Ok(())
        })
        .await?;
        holder.commit().await
    };
    let long = "x".repeat(1 << 20);
    try_join!(waiter.put("k", &long), release)?;
    assert!(waiter.get("k").await? == long);
    Ok(())
}

#[tokio::test]
async fn a_transaction_and_its_outcome_survive_a_power_failure() -> TestResult {
    let mut cluster = Cluster::start().await?;
    store(&cluster, &[("k", "old")]).await?;
    let bearer = cluster.bearer();
    let keyed = [("authorization", &bearer[..]), ("idempotency-key", "first")];
    let begin = json!({ "mode": "pessimistic", "idle_seconds": 300, "steps": [{ "put": { "key": "k", "value": "new" } }] });
    let (_, begun) = send_with(&cluster, 0, "POST ", &keyed, begin.to_string()).await?;
    let id = begun["id"].as_str().unwrap();
    let mut answers = Vec::new();
    for line in [format!("POST /{id}/commit"), format!("GET /{id}")] {
        cluster.kill(cluster.nodes()).await?;
        cluster.restart(cluster.nodes())?;
        for node in cluster.nodes() {
            cluster.await_voting(node).await?;
        }
        assert_eq!(
            send_with(&cluster, 1, "POST ", &keyed, begin.to_string()).await?,
            (201, begun.clone())
        );
        answers.push(send(&cluster, 2, &line, &Value::Null).await?);
    }
    answers.push(send(&cluster, 0, &format!("POST /{id}/commit"), &Value::Null).await?);
    assert_eq!(
        answers,
        [(); 3].map(|()| (200, json!({ "id": id, "state": "committed", "revision": 3 })))
    );
    let (status, late) = send(&cluster, 1, &format!("POST /{id}/abort"), &Value::Null).await?;
    assert_eq!((status, &late["state"], &late["retry"]), (409, &json!("committed"), &json!(false)));
    assert_eq!(stored(&cluster, "k").await?, "new");
    Ok(())
}

#[tokio::test]
async fn a_commit_is_not_applied_if_its_response_exceeds_the_memory_budget() -> TestResult {
    let cluster = start_with_min_memory().await?;
    let long = "x".repeat(100_000);
    store(&cluster, &[("long", &long), ("short", "y")]).await?;
    let stalled = exhaust_memory_budget(&cluster, &cluster.file.token).await?;

    let commit = async |txn: &Txn<'_>, read: &str| {
        let steps =
            json!([{ "get": { "key": read } }, { "put": { "key": "read", "value": read } }]);
        send(&cluster, 1, &format!("POST /{}/commit", txn.id), &json!({ "steps": steps })).await
    };
    let (status, answer) = commit(&Txn::begin(&cluster, "optimistic").await?, "short").await?;
    assert_eq!((status, &answer["results"][0]["value"]), (200, &json!("y")));
    let txn = Txn::begin(&cluster, "optimistic").await?;
    assert_eq!(commit(&txn, "long").await?.0, 503);
    assert_eq!(stored(&cluster, "read").await?, "short");

    drop(stalled);
    eventually(async || {
        let (status, answer) = commit(&txn, "long").await?;
        ensure!(status == 200 && answer["results"][0]["value"] == long, "{status}");
        Ok(())
    })
    .await?;
    assert_eq!(stored(&cluster, "read").await?, "long");
    Ok(())
}
