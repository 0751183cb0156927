//! Records clients' reads and writes through all nodes, and checks with Porcupine that the history
//! is linearizable.

use std::collections::HashSet;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::ensure;
use hyper::Method;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use troika_agent::client::HostConnection;
use troika_cluster_tests::{Cluster, binary_path, eventually};

use crate::TestResult;

const PAGES: u8 = 64;
const CLIENTS_PER_NODE: usize = 2;

#[derive(Clone)]
struct Access {
    node: usize,
    page: u8,
    write: bool,
    value: String,
    invoked: Duration,
    returned: Option<Duration>,
}

struct Shared {
    start: Instant,
    accesses: Mutex<Vec<Access>>,
    stopping: AtomicBool,
}

pub struct HistoryRecorder {
    shared: Arc<Shared>,
    clients: JoinSet<()>,
}

impl HistoryRecorder {
    pub fn record(cluster: &Cluster) -> Self {
        let shared = Arc::new(Shared {
            start: Instant::now(),
            accesses: Mutex::default(),
            stopping: false.into(),
        });
        let mut history = Self { shared, clients: JoinSet::new() };
        for (node, entry) in cluster.file.nodes.iter().enumerate() {
            history.add_clients(cluster, node, &entry.url);
        }
        history
    }

    pub fn add_clients(&mut self, cluster: &Cluster, node: usize, url: &str) {
        for _ in 0..CLIENTS_PER_NODE {
            let (shared, client) = (self.shared.clone(), cluster.client.clone());
            let (url, token) = (url.to_owned(), cluster.file.token.clone());
            let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(self.clients.len() as u64);
            self.clients.spawn(async move {
                let running = || !shared.stopping.load(Ordering::Relaxed);
                while running() {
                    if let Ok(Ok(mut connection)) =
                        timeout(Duration::from_secs(5), client.connect(&url, Some(&token))).await
                    {
                        let mut value = || {
                            (
                                rng.random_range(0..PAGES),
                                rng.random_bool(0.5).then(|| rng.random::<u64>().to_string()),
                            )
                        };
                        while running() && shared.access(&mut connection, node, value()).await {
                            sleep(Duration::from_millis(3)).await;
                        }
                    }
                    sleep(Duration::from_millis(50)).await;
                }
            });
        }
    }

    /// Waits until each of `nodes` has answered some more requests.
    pub async fn await_service(&self, nodes: impl IntoIterator<Item = usize>) -> TestResult {
        let since = self.shared.accesses.lock().unwrap().len();
        for node in nodes {
            eventually(async || {
                let accesses = self.shared.accesses.lock().unwrap();
                let answered = accesses[since..]
                    .iter()
                    .filter(|one| one.node == node && one.returned.is_some());
                ensure!(answered.count() >= 20, "node {node} does not serve");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Reads every page again through each node to reveal lost writes, and checks linearizability.
    pub async fn verify(self, cluster: &Cluster) -> TestResult {
        self.await_service(cluster.nodes()).await?;
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.clients.join_all().await;
        for node in cluster.nodes() {
            let mut unread: Vec<u8> = (0..PAGES).collect();
            eventually(async || {
                let mut connection = cluster.connect(node).await?;
                while let Some(page) = unread.last() {
                    ensure!(
                        self.shared.access(&mut connection, node, (*page, None)).await,
                        "node {node} does not serve"
                    );
                    unread.pop();
                }
                Ok(())
            })
            .await?;
        }
        let accesses = self.shared.accesses.lock().unwrap().clone();
        ensure!(is_linearizable(&accesses).await?, "the history is not linearizable");
        Ok(())
    }
}

impl Shared {
    /// Returns whether the request was answered.
    async fn access(
        &self,
        connection: &mut HostConnection,
        node: usize,
        (page, value): (u8, Option<String>),
    ) -> bool {
        let (write, invoked) = (value.is_some(), self.start.elapsed());
        let (method, mut value) =
            (if write { Method::PUT } else { Method::GET }, value.unwrap_or_default());
        let response = timeout(
            Duration::from_secs(6),
            connection.send(method, &format!("/history/{page}"), value.clone()),
        )
        .await;
        let response =
            response.ok().and_then(Result::ok).filter(|response| response.status() != 503);
        match response.as_ref().map(|response| (write, response.status().as_u16(), response.body()))
        {
            Some((false, 200, body)) => value = String::from_utf8_lossy(body).into_owned(),
            None | Some((true, 201 | 204, _) | (false, 404, _)) => {}
            Some(unexpected) => panic!("{unexpected:?}"),
        }
        let returned = response.map(|_| self.start.elapsed());
        self.accesses.lock().unwrap().push(Access { node, page, write, value, invoked, returned });
        returned.is_some()
    }
}

/// An unanswered write may take effect at any later time. If nobody read it, it can be left out.
async fn is_linearizable(accesses: &[Access]) -> anyhow::Result<bool> {
    let read: HashSet<&String> =
        accesses.iter().filter(|one| !one.write).map(|one| &one.value).collect();
    let relevant = accesses
        .iter()
        .filter(|one| one.returned.is_some() || (one.write && read.contains(&one.value)));
    let history: Vec<_> = relevant
        .map(|Access { page, write, value, invoked, returned, .. }| {
            let returned = returned.map_or(i64::MAX, |time| time.as_nanos() as i64);
            json!({ "Page": page, "Write": write, "Value": value, "Invoked": invoked.as_nanos() as i64, "Returned": returned })
        })
        .collect();
    let mut judge =
        tokio::process::Command::new(binary_path("troika-judge")?).stdin(Stdio::piped()).spawn()?;
    judge.stdin.take().unwrap().write_all(&serde_json::to_vec(&history)?).await?;
    Ok(judge.wait().await?.success())
}

#[tokio::test]
async fn the_linearizability_checker_detects_a_lost_write() -> TestResult {
    let access = |write, value: &str, second| {
        let (invoked, returned) =
            (Duration::from_secs(second), Some(Duration::from_secs(second + 1)));
        Access { node: 0, page: 0, write, value: value.into(), invoked, returned }
    };
    assert!(is_linearizable(&[access(true, "a", 0), access(false, "a", 2)]).await?);
    assert!(!is_linearizable(&[access(true, "a", 0), access(false, "", 2)]).await?);
    Ok(())
}
