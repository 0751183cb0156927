//! The running nodes of a local cluster.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hyper::Method;
use openssl::pkey::PKey;
use tokio::time::{Instant, sleep, timeout_at};
use troika_api::{Directory, Mode, PublicKey};
use troika_attest::Verifier;

use super::Plan;
use super::node_process::NodeProcess;
use crate::admin_client::AdminClient;
use crate::agent::Agent;
use crate::formation::{Founding, Recruit, enlist};
use crate::{ClusterFile, NodeEntry, shares};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const ENCLAVES_START_TIMEOUT: Duration = Duration::from_secs(180);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct LocalCluster {
    pub file: ClusterFile,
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
                key: None,
                url: format!("https://localhost:{}", config.https.port()),
                console: format!("https://localhost:{}", config.console.port()),
                peer: config.peer.to_string(),
                dir: dir.clone(),
                pid: process.pid().context("a node has no process id")?,
            });
            processes.push(process);
        }
        let (ca, token) = (plan.authority.ca_path.clone(), plan.authority.token.clone());
        Ok(Self {
            file: ClusterFile {
                format: ClusterFile::FORMAT,
                ca,
                token,
                nodes,
                ..ClusterFile::default()
            },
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
        let agents = self.await_agents().await?;
        let Plan { authority, settings, .. } = &self.plan;
        let mut recruits = Vec::new();
        for (agent, node) in agents.into_iter().zip(&mut self.file.nodes) {
            let tls_key = PKey::public_key_from_der(&agent.info.evidence.identity.tls_key)?;
            let certificate_chain_pem =
                Some(authority.certify(&format!("Troika node {}", node.id), &tls_key)?);
            node.key = Some(agent.key());
            recruits.push(Recruit { agent, addresses: node.addresses(), certificate_chain_pem });
        }
        let founding = Founding {
            administrator_name: "admin",
            terms: self.plan.terms(),
            protocol: self.plan.protocol(),
            settings: *settings,
            token: &authority.token,
            inheritance: None,
        };
        let lineage = founding.carry_out(&mut recruits, &authority.administrator, verifier).await?;
        self.file.id = Some(lineage.cluster());
        enlist(&mut recruits, &lineage, &Directory::new(), &authority.administrator).await
    }

    pub async fn make_shares(&self) -> anyhow::Result<()> {
        shares::create(&mut self.steward()?, shares::Split::default()).await.map(drop)
    }

    /// Finds the cluster as it was left, which may have other nodes by now, and tells it of new ports.
    pub async fn recognize(&mut self) -> anyhow::Result<()> {
        let mut agents = self.await_agents().await?;
        let lineage =
            agents.iter().filter_map(Agent::lineage).max_by_key(|one| one.handovers.len());
        let lineage = lineage.context("no node in this folder is part of a cluster")?;
        self.file.id = Some(lineage.cluster());
        self.file
            .nodes
            .iter_mut()
            .zip(&agents)
            .for_each(|(node, agent)| node.key = Some(agent.key()));
        let is_member = |key: PublicKey| lineage.term().nodes.contains(&key);
        self.file.nodes.retain(|node| node.key.is_some_and(is_member));
        agents.retain(|agent| is_member(agent.key()));

        let (mut steward, mut sightings) = (self.steward()?, Vec::new());
        for agent in agents {
            sightings.extend(steward.look(agent, false).await.ok());
        }
        // There are none if the folder's key is no administrator's any more.
        if !sightings.is_empty() {
            let own = self.file.nodes.iter().filter_map(|node| Some((node.key?, node.addresses())));
            steward.set_addresses(&mut sightings, own.collect()).await?;
            self.file = steward.file;
        }
        Ok(())
    }

    pub async fn await_ready(&mut self) -> anyhow::Result<()> {
        let client = self.file.client()?;
        let ready = async |node: &NodeEntry| {
            let mut connection = client.connect(&node.url, None).await?;
            let response = connection.send(Method::GET, "/_troika/ready", "").await?;
            ensure!(response.status().is_success(), "{}", String::from_utf8_lossy(response.body()));
            Ok(())
        };
        self.await_each("become ready", ready).await.map(drop)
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

    fn steward(&self) -> anyhow::Result<AdminClient> {
        let path = self.plan.dir.join(ClusterFile::NAME);
        AdminClient::new(&path, self.file.clone(), self.plan.authority.administrator.clone())
    }

    async fn await_agents(&mut self) -> anyhow::Result<Vec<Agent>> {
        self.await_each("start", async |node| Agent::reach(&node.console).await).await
    }

    /// Of the nodes in this folder.
    async fn await_each<T>(
        &mut self,
        goal: &str,
        attempt: impl AsyncFn(&NodeEntry) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        let deadline = Instant::now()
            + if self.mode() == Mode::Native { START_TIMEOUT } else { ENCLAVES_START_TIMEOUT };
        for node in self.file.nodes.iter().filter(|node| node.pid != 0) {
            all.push(loop {
                let limit = deadline.min(Instant::now() + ATTEMPT_TIMEOUT);
                let outcome = timeout_at(limit, attempt(node)).await;
                let error = match outcome.context("it does not answer").flatten() {
                    Ok(reached) => break reached,
                    Err(error) => error,
                };
                for (id, process) in self.processes.iter_mut().enumerate() {
                    if let Some(status) = process.ended() {
                        let why = status.code().and_then(|_| process.last_words());
                        bail!("node {id} did not start: {}", why.unwrap_or(status.to_string()));
                    }
                }
                ensure!(Instant::now() < deadline, "node {} did not {goal}: {error:#}", node.id);
                sleep(RETRY_PAUSE).await;
            });
        }
        Ok(all)
    }
}
