//! Interactive transactions, as plain HTTPS and JSON.

mod anomalies;
mod routes;
mod transfers;

use std::cell::Cell;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use troika_cluster_tests::{Cluster, eventually};

use crate::{Outcome, header};

const MODES: [&str; 2] = ["optimistic", "pessimistic"];

/// Each of its requests goes through another node than the last.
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
        cluster.ask(node, &line.replacen(' ', " /_troika/txn", 1), headers, body).await?;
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

    async fn ask(&self, action: &str, body: Value) -> anyhow::Result<(u16, Value)> {
        self.requests.update(|count| count + 1);
        let node = self.requests.get() % self.cluster.nodes().len();
        send(self.cluster, node, &format!("POST /{}/{action}", self.id), &body).await
    }

    async fn must(&self, action: &str, body: Value) -> anyhow::Result<Value> {
        let (status, answer) = self.ask(action, body).await?;
        ensure!(status == 200, "{action}: {status} {answer}");
        Ok(answer)
    }

    async fn get(&self, key: &str) -> anyhow::Result<Value> {
        Ok(self.must("get", json!({ "key": key })).await?["value"].take())
    }

    async fn count(&self, prefix: &str) -> anyhow::Result<usize> {
        let page = self.must("range", json!({ "prefix": prefix })).await?;
        Ok(page["entries"].as_array().context("no entries")?.len())
    }

    async fn put(&self, key: &str, value: &str) -> Outcome {
        self.must("put", json!({ "key": key, "value": value })).await.map(drop)
    }

    async fn commit(&self) -> Outcome {
        assert_eq!(self.must("commit", Value::Null).await?["state"], "committed");
        Ok(())
    }

    /// Writes and commits in one request, which must meet a conflict.
    async fn must_lose(&self, key: &str, value: &str) -> Outcome {
        let steps = json!({ "steps": [{ "put": { "key": key, "value": value } }] });
        let (status, answer) = self.ask("commit", steps).await?;
        assert_eq!(
            (status, &answer["state"], &answer["retry"]),
            (409, &json!("aborted"), &json!(true))
        );
        Ok(())
    }
}

async fn store(cluster: &Cluster, pairs: &[(&str, &str)]) -> Outcome {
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

/// Until so many are open, and so many of those blocked.
async fn await_listed(cluster: &Cluster, open: usize, blocked: usize) -> Outcome {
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
