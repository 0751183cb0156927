//! The running nodes of a local cluster.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hyper::Method;
use tokio::time::{Instant, sleep, timeout_at};
use troika_api::Mode;
use troika_attest::Verifier;

use super::Plan;
use super::node_process::NodeProcess;
use crate::{ClusterFile, NodeEntry, formation};
use troika_agent::client::Client;

const START_TIMEOUT: Duration = Duration::from_secs(30);
const ENCLAVES_START_TIMEOUT: Duration = Duration::from_secs(180);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct LocalCluster {
    pub file: ClusterFile,
    pub client: Client,
    plan: Plan,
    processes: Vec<NodeProcess>,
}

impl LocalCluster {
    /// `troika` is the command to run each node with.
    pub fn spawn(plan: Plan, troika: &Path) -> anyhow::Result<Self> {
        let (mut nodes, mut processes) = (Vec::new(), Vec::new());
        for (id, (dir, config)) in (0..).zip(&plan.nodes) {
            let process = NodeProcess::spawn(troika, dir)?;
            nodes.push(NodeEntry {
                id,
                url: format!("https://localhost:{}", config.https.port()),
                console: format!("https://localhost:{}", config.console.port()),
                peer: config.peer.to_string(),
                dir: dir.clone(),
                pid: process.pid().context("a node has no process id")?,
            });
            processes.push(process);
        }
        let (ca, token) = (plan.authority.ca_path.clone(), plan.authority.token.clone());
        let client = Client::trusting(&ca)?;
        Ok(Self {
            file: ClusterFile { format: ClusterFile::FORMAT, ca, token, nodes },
            client,
            plan,
            processes,
        })
    }

    pub fn mode(&self) -> Mode {
        self.plan.terms().mode
    }

    /// Whether the nodes have yet to be made a cluster.
    pub fn is_new(&self) -> bool {
        self.plan.is_new()
    }

    /// From now on a start finds the cluster as it was left.
    pub fn mark_formed(&mut self) -> anyhow::Result<()> {
        self.plan.mark_formed()
    }

    pub async fn form(&mut self, verifier: &Verifier) -> anyhow::Result<()> {
        self.await_each("start", async |client, node| {
            formation::evidence(client, node).await.map(drop)
        })
        .await?;
        let Plan { authority, settings, .. } = &self.plan;
        formation::form(
            &self.client,
            authority,
            &self.file.nodes,
            *settings,
            self.plan.terms(),
            verifier,
        )
        .await
    }

    pub async fn await_ready(&mut self) -> anyhow::Result<()> {
        self.await_each("become ready", async |client, node| {
            let mut connection = client.connect(&node.url, None).await?;
            let response = connection.send(Method::GET, "/_troika/ready", "").await?;
            ensure!(response.status().is_success(), "{}", String::from_utf8_lossy(response.body()));
            Ok(())
        })
        .await
    }

    /// Reports each ending once.
    pub fn newly_ended(&mut self) -> Vec<(usize, ExitStatus)> {
        let running = self.processes.iter_mut().enumerate().filter(|(_, one)| one.pid().is_some());
        running.filter_map(|(id, process)| Some((id, process.ended()?))).collect()
    }

    pub async fn stop(mut self) {
        for process in &mut self.processes {
            process.stop().await;
        }
    }

    async fn await_each(
        &mut self,
        goal: &str,
        attempt: impl AsyncFn(&Client, &NodeEntry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let deadline = Instant::now()
            + if self.mode() == Mode::Native { START_TIMEOUT } else { ENCLAVES_START_TIMEOUT };
        for node in &self.file.nodes {
            loop {
                let limit = deadline.min(Instant::now() + ATTEMPT_TIMEOUT);
                let outcome = timeout_at(limit, attempt(&self.client, node)).await;
                let Err(error) = outcome.context("it does not answer").flatten() else { break };
                for (id, process) in self.processes.iter_mut().enumerate() {
                    if let Some(status) = process.ended() {
                        let why = status.code().and_then(|_| process.last_words());
                        bail!("node {id} did not start: {}", why.unwrap_or(status.to_string()));
                    }
                }
                ensure!(Instant::now() < deadline, "node {} did not {goal}: {error:#}", node.id);
                sleep(RETRY_PAUSE).await;
            }
        }
        Ok(())
    }
}
