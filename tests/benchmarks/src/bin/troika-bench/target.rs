//! Describes a running system under test, and writes data to it.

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
use troika_agent::client::{HostConnection, HostHttpsClient};
use troika_cluster_tests::Cluster;

use crate::wrk::key_name;

const RETRIES_MAX: u32 = 10;
const WRITERS_MAX: usize = 256;
const IN_FLIGHT_BYTES: usize = 8 * 1024 * 1024;

#[derive(Clone)]
pub struct BenchTarget {
    pub name: String,
    pub ports: Vec<u16>,
    pub pids: Vec<u32>,
    pub write_api: WriteApi,
    pub token: Option<String>,
    pub ca: PathBuf,
    pub client: HostHttpsClient,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteApi {
    Pages,
    EtcdJson,
}

impl BenchTarget {
    pub fn troika(cluster: &Cluster) -> Self {
        Self::troika_from(cluster, 0)
    }

    /// Leaves out the nodes before `first`.
    pub fn troika_from(cluster: &Cluster, first: usize) -> Self {
        let nodes = &cluster.file.nodes[first..];
        let ports = nodes.iter().filter_map(|node| node.url.rsplit(':').next()?.parse().ok());
        Self {
            name: "Troika".into(),
            ports: ports.collect(),
            pids: nodes.iter().map(|node| node.pid).collect(),
            write_api: WriteApi::Pages,
            token: Some(cluster.file.token.clone()),
            ca: cluster.file.ca.clone(),
            client: cluster.client.clone(),
        }
    }

    pub fn with_label(self, label: impl std::fmt::Display) -> Self {
        Self { name: format!("{}, {label}", self.name), ..self }
    }

    pub fn url(&self, node: usize) -> String {
        format!("https://localhost:{}", self.ports[node % self.ports.len()])
    }

    pub async fn connect(&self, node: usize) -> anyhow::Result<HostConnection> {
        self.client.connect(&self.url(node), self.token.as_deref()).await
    }

    /// Writes `keys` through the first two nodes, so the third may be down. Returns the retry
    /// count.
    pub async fn fill(
        &self,
        keys: Range<u32>,
        value: impl Fn(u32) -> Bytes + Clone + Send + 'static,
    ) -> anyhow::Result<u32> {
        let count = (IN_FLIGHT_BYTES / value(keys.start).len()).min(keys.len() / 64);
        let (mut writers, count, write_api) =
            (JoinSet::new(), count.clamp(1, WRITERS_MAX), self.write_api);
        for first in 0..count {
            let (mut connection, keys, value) =
                (self.connect(first % 2).await?, keys.clone(), value.clone());
            writers.spawn(async move {
                let mut retries = 0;
                for key in keys.skip(first).step_by(count) {
                    retries += write_api
                        .put_with_retries(&mut connection, &key_name(key), value(key))
                        .await?;
                }
                Ok(retries)
            });
        }
        writers.join_all().await.into_iter().sum()
    }
}

impl WriteApi {
    pub async fn put(self, to: &mut HostConnection, key: &str, value: Bytes) -> anyhow::Result<()> {
        ensure_success(&self.send_put(to, key, value).await?)
    }

    /// Retries while the response is 503, and returns the number of retries.
    pub async fn put_with_retries(
        self,
        to: &mut HostConnection,
        key: &str,
        value: Bytes,
    ) -> anyhow::Result<u32> {
        let mut retries = 0;
        loop {
            let response = self.send_put(to, key, value.clone()).await?;
            if response.status() != StatusCode::SERVICE_UNAVAILABLE || retries == RETRIES_MAX {
                return ensure_success(&response).map(|()| retries);
            }
            retries += 1;
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn send_put(
        self,
        to: &mut HostConnection,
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

fn ensure_success(response: &Response<Bytes>) -> anyhow::Result<()> {
    ensure!(response.status().is_success(), "a write failed: {response:?}");
    Ok(())
}
