//! Starts a cluster with `troika dev`, and drives it through its public interfaces.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::{Method, Request, Response};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use troika_agent::NodeConfig;
use troika_agent::client::{HostConnection, HostHttpsClient, full_body};
use troika_api::NodeStatus;
use troika_api::site::CacheReport;
use troika_provisioning::dev::DevOptions;
use troika_provisioning::{ClusterFile, EnclaveFlags};
use troika_wire::health::Phase;

use crate::memory_cap::{assert_no_out_of_memory, capped_command};
use crate::{Sandbox, alter, binary_path, children, eventually, is_running};

pub struct Cluster {
    pub file: ClusterFile,
    pub client: HostHttpsClient,
    pub options: DevOptions,
    dev: DevProcess,
    restarted: Vec<Child>,
    pub sandbox: Sandbox,
}

/// The `troika dev` process. Dropping it kills its nodes, including paused ones.
struct DevProcess(Child, PathBuf);

impl Cluster {
    pub async fn start() -> anyhow::Result<Self> {
        Self::start_in(Sandbox::new()?).await
    }

    pub async fn start_with(change: impl FnOnce(&mut DevOptions)) -> anyhow::Result<Self> {
        let sandbox = Sandbox::new()?;
        let mut options = sandbox.options();
        change(&mut options);
        Self::start_program("troika", options, sandbox).await
    }

    pub async fn start_in(sandbox: Sandbox) -> anyhow::Result<Self> {
        Self::start_program("troika", sandbox.options(), sandbox).await
    }

    /// Runs `program` instead of `troika`.
    pub async fn start_program(
        program: &str,
        options: DevOptions,
        sandbox: Sandbox,
    ) -> anyhow::Result<Self> {
        let path = options.dir.join(ClusterFile::NAME);
        let stale = std::fs::read(&path).ok();
        let mut dev = DevProcess(
            Self::command_for(program, &options)?
                .envs(sandbox.environment.clone())
                .stdout(Stdio::null())
                .spawn()?,
            options.dir.clone(),
        );
        let started = eventually(async || {
            if let Some(status) = dev.0.try_wait()? {
                return Ok(Err(anyhow::anyhow!("troika dev ended: {status}")));
            }
            let fresh = std::fs::read(&path).ok().filter(|bytes| Some(bytes) != stale.as_ref());
            fresh.map(Ok).context("there is no cluster.json")
        });
        let file: ClusterFile = serde_json::from_slice(&started.await??)?;
        Ok(Self {
            client: HostHttpsClient::trusting(&file.ca)?,
            file,
            options,
            dev,
            restarted: Vec::new(),
            sandbox,
        })
    }

    pub fn command(options: &DevOptions) -> anyhow::Result<Command> {
        Self::command_for("troika", options)
    }

    pub fn command_for(program: &str, options: &DevOptions) -> anyhow::Result<Command> {
        let mut command = capped_command(&binary_path(program)?);
        command.arg("dev").arg("--dir").arg(&options.dir).kill_on_drop(true);
        command.args(options.base_port.map(|port| format!("--base-port={port}")));
        command.args(options.replicas.map(|replicas| format!("--replicas={replicas}")));
        command.args(options.pillars.map(|pillars| format!("--pillars={pillars}")));
        command.args(options.protocol.map(|protocol| format!("--protocol={protocol}")));
        command.args(options.isolation.map(|isolation| format!("--isolation={isolation}")));
        let EnclaveFlags { mode, bundle, pccs, collateral } = &options.enclave;
        command.args(mode.map(|mode| format!("--mode={mode}")));
        command.args(pccs.as_ref().map(|url| format!("--pccs={url}")));
        for (flag, path) in
            [("bundle", bundle), ("collateral", collateral), ("policy", &options.policy)]
        {
            command.args(path.as_ref().map(|path| format!("--{flag}={}", path.display())));
        }
        Ok(command)
    }

    pub fn nodes(&self) -> Range<usize> {
        0..self.file.nodes.len()
    }

    /// Returns f, the number of nodes that may be faulty.
    pub fn faults_tolerated(&self) -> usize {
        self.options.protocol.unwrap_or_default().faults(self.file.nodes.len())
    }

    /// Connects with the owner's token.
    pub async fn connect(&self, node: usize) -> anyhow::Result<HostConnection> {
        self.client.connect(&self.file.nodes[node].url, Some(&self.file.token)).await
    }

    /// Sends a GET without a token.
    pub async fn get(&self, node: usize, path: &str) -> anyhow::Result<Response<Bytes>> {
        self.client
            .connect(&self.file.nodes[node].url, None)
            .await?
            .send(Method::GET, path, "")
            .await
    }

    /// `line` is a method and a path. No token is sent unless `headers` has one.
    pub async fn request(
        &self,
        node: usize,
        line: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> anyhow::Result<Response<Bytes>> {
        let (method, path) = line.split_once(' ').context("no path")?;
        let request = headers
            .iter()
            .fold(Request::builder(), |request, (name, value)| request.header(*name, *value));
        let request = request.method(method).uri(path).body(full_body(body))?;
        self.client.connect(&self.file.nodes[node].url, None).await?.exchange(request).await
    }

    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.file.token)
    }

    pub async fn cache(&self, node: usize) -> anyhow::Result<CacheReport> {
        let response = self.connect(node).await?.send(Method::GET, "/_troika/cache", "").await?;
        Ok(serde_json::from_slice(response.body())?)
    }

    /// Changes settings, and returns once every node has applied them.
    pub async fn set_settings(&self, flags: &[&str]) -> anyhow::Result<()> {
        self.troika(&[&["settings"], flags].concat()).await?;
        for node in self.nodes() {
            self.connect(node)
                .await?
                .send(Method::GET, "/_troika/settings", "")
                .await?
                .status()
                .is_success()
                .then_some(())
                .context("a node has no settings")?;
        }
        Ok(())
    }

    pub async fn put(
        &self,
        node: usize,
        path: &str,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<u16> {
        Ok(self.connect(node).await?.send(Method::PUT, path, body).await?.status().as_u16())
    }

    pub async fn status(&self, node: usize) -> anyhow::Result<NodeStatus> {
        let response = self.connect(node).await?.send(Method::GET, "/_troika/status", "").await?;
        Ok(serde_json::from_slice(response.body())?)
    }

    pub async fn leader(&self, node: usize) -> anyhow::Result<usize> {
        Ok(self.status(node).await?.leader.context("the node knows no leader")?.index())
    }

    /// Signals the node's whole process group.
    pub fn signal(&self, node: usize, signal: Signal) -> anyhow::Result<()> {
        Ok(killpg(Pid::from_raw(self.file.nodes[node].pid.cast_signed()), signal)?)
    }

    /// Sends SIGKILL to all of `nodes`, and waits until their processes have exited.
    pub async fn kill(&mut self, nodes: Range<usize>) -> anyhow::Result<()> {
        let agents = self.file.nodes[nodes.clone()].iter().map(|node| node.pid);
        let processes: Vec<u32> =
            agents.flat_map(|agent| children(agent).into_iter().chain([agent])).collect();
        nodes.clone().try_for_each(|node| self.signal(node, Signal::SIGKILL))?;
        eventually(async || {
            ensure!(!processes.iter().copied().any(is_running), "a process has outlived SIGKILL");
            Ok(())
        })
        .await?;
        self.restarted.retain_mut(|node| matches!(node.try_wait(), Ok(None)));
        Ok(())
    }

    pub fn restart(&mut self, nodes: Range<usize>) -> anyhow::Result<()> {
        self.restart_with_env(nodes, &[])
    }

    pub fn restart_with_env(
        &mut self,
        nodes: Range<usize>,
        environment: &[(&str, &Path)],
    ) -> anyhow::Result<()> {
        for node in &mut self.file.nodes[nodes] {
            let child = Self::spawn_node_with_env(&node.dir, environment)?;
            node.pid = child.id().context("the node has ended")?;
            self.restarted.push(child);
        }
        Ok(())
    }

    /// Restarts a node with an altered program.
    pub async fn swap_program(&mut self, node: usize, program: &str) -> anyhow::Result<()> {
        let mut altered = NodeConfig::load(&self.file.nodes[node].dir)?;
        alter(&mut altered, program)?;
        self.reconfigure(node, |config| *config = altered).await?;
        self.await_voting(node).await
    }

    /// Restarts a node with a changed `node.toml`.
    pub async fn reconfigure(
        &mut self,
        node: usize,
        change: impl FnOnce(&mut NodeConfig),
    ) -> anyhow::Result<()> {
        self.kill(node..node + 1).await?;
        let dir = &self.file.nodes[node].dir;
        let mut config = NodeConfig::load(dir)?;
        change(&mut config);
        config.save(dir)?;
        self.restart(node..node + 1)
    }

    /// Runs a `troika` command in the sandbox. Returns its stdout, or fails with its stderr.
    pub async fn troika(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let mut command = Command::new(binary_path("troika")?);
        command
            .current_dir(self.sandbox.dir.path())
            .arg("--cluster")
            .arg(self.options.dir.join(ClusterFile::NAME));
        let output = command.args(arguments).kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
    }

    /// Starts `troika node`, which is killed when the result is dropped.
    pub fn spawn_node(dir: &Path) -> anyhow::Result<Child> {
        Self::spawn_node_with_env(dir, &[])
    }

    fn spawn_node_with_env(dir: &Path, environment: &[(&str, &Path)]) -> anyhow::Result<Child> {
        let log = std::fs::File::options().append(true).create(true).open(dir.join("node.log"))?;
        let mut command = capped_command(&binary_path("troika")?);
        Ok(command
            .arg("node")
            .arg("--dir")
            .arg(dir)
            .envs(environment.iter().copied())
            .stderr(log)
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?)
    }

    pub async fn await_voting(&self, node: usize) -> anyhow::Result<()> {
        eventually(async || {
            let status = self.status(node).await?;
            ensure!(status.phase == Phase::Voting, "{status:?}");
            Ok(())
        })
        .await
    }

    pub fn log(&self, node: usize) -> anyhow::Result<String> {
        Ok(std::fs::read_to_string(self.file.nodes[node].dir.join("node.log"))?)
    }

    pub async fn await_log(&self, node: usize, text: &str) -> anyhow::Result<()> {
        eventually(async || {
            let log = self.log(node)?;
            ensure!(log.contains(text), "node {node} has not logged {text:?}:\n{log}");
            Ok(())
        })
        .await
    }

    pub async fn stop(mut self, signal: Signal) -> anyhow::Result<(ExitStatus, Sandbox)> {
        let pid = self.dev.0.id().context("troika dev has ended already")?;
        kill(Pid::from_raw(pid.cast_signed()), signal)?;
        Ok((self.dev.0.wait().await?, self.sandbox))
    }
}

impl Drop for DevProcess {
    fn drop(&mut self) {
        for node in self.0.id().into_iter().flat_map(children) {
            killpg(Pid::from_raw(node.cast_signed()), Signal::SIGKILL).ok();
        }
        assert_no_out_of_memory(&self.1);
    }
}
