//! The running nodes of a local cluster.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper::Method;
use openssl::pkey::PKey;
use tokio::time::{Instant, sleep, timeout_at};
use troika_api::{AddressBook, ClusterSpec, Mode, PublicKey};
use troika_attest::EvidenceVerifier;
use troika_wire::Digest;

use super::node_process::NodeProcess;
use super::{DevPlan, sample_site};
use crate::membership::{JoiningNode, address_book, bootstrap, join_all_nodes};
use crate::shares::{self, SharingScheme};
use crate::{AdminClient, AgentClient, ClusterFile, NodeEntry};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const SGX_START_TIMEOUT: Duration = Duration::from_secs(180);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct LocalCluster {
    pub file: ClusterFile,
    pub(super) plan: DevPlan,
    processes: Vec<NodeProcess>,
}

impl LocalCluster {
    /// `troika` is the path of the binary that runs each node.
    pub fn spawn(plan: DevPlan, troika: &Path) -> Result<Self> {
        let (mut nodes, mut processes) = (Vec::new(), Vec::new());
        for (id, (dir, config)) in (0..).zip(&plan.nodes) {
            let process = NodeProcess::spawn(troika, dir)?;
            nodes.push(NodeEntry {
                id,
                key: None,
                url: format!("https://localhost:{}", config.https.port()),
                console: format!("https://localhost:{}", config.console.port()),
                etcd: config.etcd.map(|etcd| format!("https://localhost:{}", etcd.port())),
                peer: config.peer.to_string(),
                dir: dir.clone(),
                pid: process.pid().context("a node has no process id")?,
            });
            processes.push(process);
        }
        let (ca, token) = (plan.keys.ca_path.clone(), plan.keys.token.clone());
        let file =
            ClusterFile { format: ClusterFile::FORMAT, ca, token, nodes, ..Default::default() };
        Ok(Self { file, plan, processes })
    }

    /// Creates the cluster or resumes it, and writes its cluster file once it serves.
    pub async fn start(
        &mut self,
        with_sample_site: bool,
        verifier: &EvidenceVerifier,
    ) -> Result<()> {
        if self.plan.dev.forming {
            self.bootstrap(verifier).await?;
            self.await_ready().await?;
            shares::create(&mut self.admin_client()?, SharingScheme::default()).await?;
            if with_sample_site {
                sample_site::upload(&self.file).await?;
            }
            self.plan.dev.forming = false;
            self.plan.dev.save(&self.plan.dir)?;
        } else {
            self.resume().await?;
        }
        self.await_ready().await?;
        self.file.save_as(&self.plan.dir.join(ClusterFile::NAME))
    }

    pub async fn bootstrap(&mut self, verifier: &EvidenceVerifier) -> Result<()> {
        let agents = self.await_agents().await?;
        let DevPlan { keys, settings, policy, dev, .. } = &self.plan;
        let mut joining = Vec::new();
        for (agent, node) in agents.into_iter().zip(&mut self.file.nodes) {
            let tls_key = PKey::public_key_from_der(&agent.info.evidence.identity.tls_key)?;
            let certificate_chain_pem =
                Some(keys.certify(&format!("Troika node {}", node.id), &tls_key)?);
            node.key = Some(agent.key());
            joining.push(JoiningNode { agent, addresses: node.addresses(), certificate_chain_pem });
        }
        let spec = ClusterSpec {
            administrator_name: "admin".into(),
            mode: dev.mode,
            protocol: dev.protocol.unwrap_or_default(),
            isolation: dev.isolation,
            policy: policy.clone(),
            members: joining.iter().map(|node| node.agent.info.evidence.clone()).collect(),
            addresses: address_book(&joining),
            settings: Some(*settings),
            owner_token: Digest::of_bytes(keys.token.as_bytes()),
            restore_keys: None,
        };
        let history = bootstrap(spec, &mut joining, &keys.administrator, verifier).await?;
        self.file.id = Some(history.cluster());
        join_all_nodes(&mut joining, &history, &AddressBook::new(), &keys.administrator).await
    }

    /// Resumes an existing cluster, whose members may have changed, and updates the nodes'
    /// addresses.
    async fn resume(&mut self) -> Result<()> {
        let mut agents = self.await_agents().await?;
        let history =
            agents.iter().filter_map(AgentClient::history).max_by_key(|one| one.handovers.len());
        let history = history.context("no node in this folder is part of a cluster")?;
        self.file.id = Some(history.cluster());
        for (node, agent) in self.file.nodes.iter_mut().zip(&agents) {
            node.key = Some(agent.key());
        }
        let is_member = |key: PublicKey| history.term().nodes.contains(&key);
        self.file.nodes.retain(|node| node.key.is_some_and(is_member));
        agents.retain(|agent| is_member(agent.key()));

        let (mut admin, mut statuses) = (self.admin_client()?, Vec::new());
        for agent in agents {
            statuses.extend(admin.fetch_status(agent, false).await.ok());
        }
        // There are no statuses if the folder's key no longer belongs to an administrator.
        if !statuses.is_empty() {
            let own = self.file.nodes.iter().filter_map(|node| Some((node.key?, node.addresses())));
            admin.set_addresses(&mut statuses, own.collect()).await?;
            self.file = admin.file;
        }
        Ok(())
    }

    async fn await_ready(&mut self) -> Result<()> {
        let client = self.file.client()?;
        let ready = async |node: &NodeEntry| {
            let mut connection = client.connect(&node.url, None).await?;
            let response = connection.send(Method::GET, "/_troika/ready", "").await?;
            ensure!(response.status().is_success(), "{}", String::from_utf8_lossy(response.body()));
            Ok(())
        };
        self.await_each("become ready", ready).await.map(drop)
    }

    /// Reports each exited node once.
    pub fn newly_exited(&mut self) -> Vec<(usize, ExitStatus)> {
        let running = self.processes.iter_mut().enumerate().filter(|(_, one)| one.pid().is_some());
        running.filter_map(|(id, process)| Some((id, process.exit_status()?))).collect()
    }

    pub async fn stop(mut self) {
        for process in &mut self.processes {
            process.stop().await;
        }
    }

    fn admin_client(&self) -> Result<AdminClient> {
        let path = self.plan.dir.join(ClusterFile::NAME);
        AdminClient::new(&path, self.file.clone(), self.plan.keys.administrator.clone())
    }

    async fn await_agents(&mut self) -> Result<Vec<AgentClient>> {
        self.await_each("start", async |node| AgentClient::connect(&node.console).await).await
    }

    /// Retries `attempt` on each local node until it succeeds.
    async fn await_each<T>(
        &mut self,
        action: &str,
        attempt: impl AsyncFn(&NodeEntry) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let is_native = self.plan.dev.mode == Mode::Native;
        let deadline = Instant::now() + if is_native { START_TIMEOUT } else { SGX_START_TIMEOUT };
        for node in self.file.nodes.iter().filter(|node| node.pid != 0) {
            all.push(loop {
                let limit = deadline.min(Instant::now() + ATTEMPT_TIMEOUT);
                let outcome = timeout_at(limit, attempt(node)).await;
                let error = match outcome.context("it does not answer").flatten() {
                    Ok(reached) => break reached,
                    Err(error) => error,
                };
                for (id, process) in self.processes.iter_mut().enumerate() {
                    if let Some(status) = process.exit_status() {
                        let why = status.code().and_then(|_| process.exit_reason());
                        bail!("node {id} did not start: {}", why.unwrap_or(status.to_string()));
                    }
                }
                ensure!(Instant::now() < deadline, "node {} did not {action}: {error:#}", node.id);
                sleep(RETRY_PAUSE).await;
            });
        }
        Ok(all)
    }
}
