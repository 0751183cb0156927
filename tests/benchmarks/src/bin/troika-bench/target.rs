//! A running system, as its clients know it.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hyper::{Method, Response, StatusCode};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;
use troika_agent::client::{Client, Connection};
use troika_cluster_tests::Cluster;

use crate::wrk::key_name;

const REPEATS_MAX: u32 = 10;
const WRITERS_MAX: usize = 256;
const WRITTEN_AT_ONCE_BYTES: usize = 8 * 1024 * 1024;

#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub ports: Vec<u16>,
    pub pids: Vec<u32>,
    pub dialect: Dialect,
    pub token: Option<String>,
    pub ca: PathBuf,
    pub client: Client,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Pages,
    EtcdJson,
}

impl Target {
    pub fn troika(cluster: &Cluster) -> Self {
        Self::troika_from(cluster, 0)
    }

    /// Without the nodes before `first`.
    pub fn troika_from(cluster: &Cluster, first: usize) -> Self {
        let nodes = &cluster.file.nodes[first..];
        let ports = nodes.iter().filter_map(|node| node.url.rsplit(':').next()?.parse().ok());
        Self {
            name: "Troika".into(),
            ports: ports.collect(),
            pids: nodes.iter().map(|node| node.pid).collect(),
            dialect: Dialect::Pages,
            token: Some(cluster.file.token.clone()),
            ca: cluster.file.ca.clone(),
            client: cluster.client.clone(),
        }
    }

    pub fn with(self, trait_in_words: impl std::fmt::Display) -> Self {
        Self { name: format!("{}, {trait_in_words}", self.name), ..self }
    }

    pub fn url(&self, node: usize) -> String {
        format!("https://localhost:{}", self.ports[node % self.ports.len()])
    }

    pub async fn connect(&self, node: usize) -> anyhow::Result<Connection> {
        self.client.connect(&self.url(node), self.token.as_deref()).await
    }

    /// Through two nodes, so the third may be down. Returns how many writes had to be sent again.
    pub async fn fill(
        &self,
        keys: Range<u32>,
        value: impl Fn(u32) -> Bytes + Clone + Send + 'static,
    ) -> anyhow::Result<u32> {
        let count = (WRITTEN_AT_ONCE_BYTES / value(keys.start).len()).min(keys.len() / 64);
        let (mut writers, count, dialect) =
            (JoinSet::new(), count.clamp(1, WRITERS_MAX), self.dialect);
        for first in 0..count {
            let (mut connection, keys, value) =
                (self.connect(first % 2).await?, keys.clone(), value.clone());
            writers.spawn(async move {
                let mut repeats = 0;
                for key in keys.skip(first).step_by(count) {
                    repeats += dialect.insist(&mut connection, &key_name(key), value(key)).await?;
                }
                Ok(repeats)
            });
        }
        writers.join_all().await.into_iter().sum()
    }
}

impl Dialect {
    pub async fn put(self, to: &mut Connection, key: &str, value: Bytes) -> anyhow::Result<()> {
        succeeded(&self.send_put(to, key, value).await?)
    }

    /// Asks again while the system says that it is busy, and returns how often.
    async fn insist(self, to: &mut Connection, key: &str, value: Bytes) -> anyhow::Result<u32> {
        let mut repeats = 0;
        loop {
            let response = self.send_put(to, key, value.clone()).await?;
            if response.status() != StatusCode::SERVICE_UNAVAILABLE || repeats == REPEATS_MAX {
                return succeeded(&response).map(|()| repeats);
            }
            repeats += 1;
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn send_put(
        self,
        to: &mut Connection,
        key: &str,
        value: Bytes,
    ) -> anyhow::Result<Response<Bytes>> {
        match self {
            Self::Pages => to.send(Method::PUT, key, value).await,
            Self::EtcdJson => {
                let put = json!({ "key": STANDARD.encode(key), "value": STANDARD.encode(value) });
                to.send(Method::POST, "/v3/kv/put", put.to_string()).await
            }
        }
    }
}

fn succeeded(response: &Response<Bytes>) -> anyhow::Result<()> {
    ensure!(response.status().is_success(), "a write failed: {response:?}");
    Ok(())
}
