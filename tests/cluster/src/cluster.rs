//! A cluster under `troika dev`, seen as its user sees it.

use std::process::{ExitStatus, Stdio};

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::{Method, Response};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use troika_api::NodeStatus;
use troika_provisioning::ClusterFile;
use troika_provisioning::dev::Options;
use troika_provisioning::https::{Client, Connection};

use crate::{Sandbox, built, children, eventually};

pub struct Cluster {
    pub file: ClusterFile,
    pub client: Client,
    pub options: Options,
    dev: Dev,
    pub sandbox: Sandbox,
}

/// Takes its nodes with it when dropped, stopped ones too.
struct Dev(Child);

impl Cluster {
    pub async fn start() -> anyhow::Result<Self> {
        Self::start_in(Sandbox::new()?).await
    }

    pub async fn start_in(sandbox: Sandbox) -> anyhow::Result<Self> {
        let options = sandbox.options();
        let path = options.dir.join(ClusterFile::NAME);
        let stale = std::fs::read(&path).ok();
        let mut dev = Dev(Self::command(&options)?.stdout(Stdio::null()).spawn()?);
        let started = eventually(async || {
            if let Some(status) = dev.0.try_wait()? {
                return Ok(Err(anyhow::anyhow!("troika dev ended: {status}")));
            }
            let fresh = std::fs::read(&path).ok().filter(|bytes| Some(bytes) != stale.as_ref());
            fresh.map(Ok).context("there is no cluster.json")
        });
        let file: ClusterFile = serde_json::from_slice(&started.await??)?;
        Ok(Self { client: Client::trusting(&file.ca)?, file, options, dev, sandbox })
    }

    pub fn command(options: &Options) -> anyhow::Result<Command> {
        let mut command = Command::new(built("troika")?);
        command.arg("dev").arg("--dir").arg(&options.dir).kill_on_drop(true);
        command.args(options.base_port.map(|port| format!("--base-port={port}")));
        command.args(options.replicas.map(|replicas| format!("--replicas={replicas}")));
        command.args(options.pillars.map(|pillars| format!("--pillars={pillars}")));
        Ok(command)
    }

    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.file.nodes.len()
    }

    /// f, of 2f+1.
    pub fn tolerated(&self) -> usize {
        self.file.nodes.len() / 2
    }

    /// With the token.
    pub async fn connect(&self, node: usize) -> anyhow::Result<Connection> {
        self.client.connect(&self.file.nodes[node].url, Some(&self.file.token)).await
    }

    /// Anonymous.
    pub async fn get(&self, node: usize, path: &str) -> anyhow::Result<Response<Bytes>> {
        self.client
            .connect(&self.file.nodes[node].url, None)
            .await?
            .send(Method::GET, path, "")
            .await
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

    pub async fn leader(&self, asking: usize) -> anyhow::Result<usize> {
        Ok(self.status(asking).await?.leader.context("the node knows no leader")?.index())
    }

    /// To the node's whole process group.
    pub fn signal(&self, node: usize, signal: Signal) -> anyhow::Result<()> {
        Ok(killpg(Pid::from_raw(self.file.nodes[node].pid.cast_signed()), signal)?)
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

impl Drop for Dev {
    fn drop(&mut self) {
        for node in self.0.id().into_iter().flat_map(children) {
            killpg(Pid::from_raw(node.cast_signed()), Signal::SIGKILL).ok();
        }
    }
}
