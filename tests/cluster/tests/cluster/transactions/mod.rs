//! Interactive transactions, as plain HTTPS and JSON.

mod anomalies;
mod routes;
mod transfers;

use std::cell::Cell;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use troika_cluster_tests::{Cluster, eventually};

use crate::{TestResult, header};

const MODES: [&str; 2] = ["optimistic", "pessimistic"];

/// An open transaction. Each request goes through the next node.
struct Txn<'a> {
    cluster: &'a Cluster,
    id: String,
    requests: Cell<usize>,
}

/// `line` is a method and what follows `/_troika/txn`.
async fn send(
    cluster: &Cluster,
    node: usize,
    line: &str,
    body: &Value,
) -> anyhow::Result<(u16, Value)> {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    send_with(cluster, node, line, &[("authorization", &cluster.bearer())], body).await
}

async fn send_with(
    cluster: &Cluster,
    node: usize,
    line: &str,
    headers: &[(&str, &str)],
    body: String,
) -> anyhow::Result<(u16, Value)> {
    let response =
        cluster.request(node, &line.replacen(' ', " /_troika/txn", 1), headers, body).await?;
    assert_eq!(header(&response, "content-type"), "application/json");
    assert_eq!(header(&response, "cache-control"), "no-store");
    Ok((response.status().as_u16(), serde_json::from_slice(response.body())?))
}

impl<'a> Txn<'a> {
    async fn begin(cluster: &'a Cluster, mode: &str) -> anyhow::Result<Self> {
        Self::begin_with(cluster, json!({ "mode": mode, "idle_seconds": 300 })).await
    }

    async fn begin_with(cluster: &'a Cluster, options: Value) -> anyhow::Result<Self> {
        let (status, begun) = send(cluster, 0, "POST ", &options).await?;
        ensure!(status == 201 && begun["state"] == "open", "{status} {begun}");
        Ok(Self {
            cluster,
            id: begun["id"].as_str().context("no id")?.into(),
            requests: Cell::new(0),
        })
    }

    async fn request(&self, action: &str, body: Value) -> anyhow::Result<(u16, Value)> {
        self.requests.update(|count| count + 1);
        let node = self.requests.get() % self.cluster.nodes().len();
        send(self.cluster, node, &format!("POST /{}/{action}", self.id), &body).await
    }

    async fn request_ok(&self, action: &str, body: Value) -> anyhow::Result<Value> {
        let (status, answer) = self.request(action, body).await?;
        ensure!(status == 200, "{action}: {status} {answer}");
        Ok(answer)
    }

    async fn get(&self, key: &str) -> anyhow::Result<Value> {
        Ok(self.request_ok("get", json!({ "key": key })).await?["value"].take())
    }

    async fn count(&self, prefix: &str) -> anyhow::Result<usize> {
        let page = self.request_ok("range", json!({ "prefix": prefix })).await?;
        Ok(page["entries"].as_array().context("no entries")?.len())
    }

    async fn put(&self, key: &str, value: &str) -> TestResult {
        self.request_ok("put", json!({ "key": key, "value": value })).await.map(drop)
    }

    async fn commit(&self) -> TestResult {
        assert_eq!(self.request_ok("commit", Value::Null).await?["state"], "committed");
        Ok(())
    }

    /// Writes and commits in one request, which must fail with a conflict.
    async fn assert_write_conflicts(&self, key: &str, value: &str) -> TestResult {
        let steps = json!({ "steps": [{ "put": { "key": key, "value": value } }] });
        let (status, answer) = self.request("commit", steps).await?;
        assert_eq!(
            (status, &answer["state"], &answer["retry"]),
            (409, &json!("aborted"), &json!(true))
        );
        Ok(())
    }
}

async fn store(cluster: &Cluster, pairs: &[(&str, &str)]) -> TestResult {
    let txn = Txn::begin(cluster, "optimistic").await?;
    for (key, value) in pairs {
        txn.put(key, value).await?;
    }
    txn.commit().await
}

async fn stored(cluster: &Cluster, key: &str) -> anyhow::Result<Value> {
    let txn = Txn::begin(cluster, "optimistic").await?;
    let value = txn.get(key).await?;
    txn.commit().await.map(|()| value)
}

/// Waits until `open` transactions are listed, of which `blocked` are waiting for a lock.
async fn await_listed(cluster: &Cluster, open: usize, blocked: usize) -> TestResult {
    eventually(async || {
        let (_, listing) = send(cluster, 0, "GET ", &Value::Null).await?;
        let all = listing["transactions"].as_array().context("no listing")?;
        let waiting = all.iter().filter(|one| !one["blocked"].is_null()).count();
        ensure!((all.len(), waiting) == (open, blocked), "{listing}");
        ensure!(open > 0 || listing["has_locks"] == false, "{listing}");
        Ok(())
    })
    .await
}
