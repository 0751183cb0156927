//! Starts unconfigured nodes, which tests form into a cluster with `troika` commands.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::{Method, Response};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use troika_agent::client::HostHttpsClient;
use troika_agent::{CLAIM_CODE, EnclavePackage, NodeConfig};
use troika_provisioning::ClusterFile;
use troika_provisioning::agent::AgentClient;
use troika_provisioning::dev::DevOptions;
use troika_wire::Protocol;

use crate::sandbox::env_setting;
use crate::{Cluster, Sandbox, binary_path, children, eventually, is_running};

/// The offsets of a machine's ports.
pub const HTTPS: u16 = 0;
pub const CONSOLE: u16 = 1;
pub const PEER: u16 = 2;
pub const ETCD: u16 = 3;
pub const PLAIN: u16 = 4;

/// The machines of the smallest cluster that the tests' protocol allows.
pub static ALL: LazyLock<Vec<usize>> = LazyLock::new(|| {
    (0..if env_setting("PROTOCOL") == Some(Protocol::SplitBft) { 4 } else { 3 }).collect()
});

/// Machines are numbered in the order they are added, which may differ from their node ids.
pub struct Fleet {
    machines: Vec<Option<Child>>,
    /// Supplies the machines' mode, isolation and protocol.
    pub options: DevOptions,
    sandbox: Sandbox,
}

impl Fleet {
    pub fn empty() -> anyhow::Result<Self> {
        let sandbox = Sandbox::new()?;
        Ok(Self { machines: Vec::new(), options: sandbox.options(), sandbox })
    }

    pub async fn blank(machines: usize) -> anyhow::Result<Self> {
        let mut fleet = Self::empty()?;
        fleet.add(machines).await.map(|()| fleet)
    }

    pub async fn formed() -> anyhow::Result<Self> {
        let mut fleet = Self::empty()?;
        fleet.form().await.map(|()| fleet)
    }

    /// Forms a cluster of [`ALL`] machines, and stores `/page`.
    pub async fn form(&mut self) -> anyhow::Result<()> {
        self.add(ALL.len()).await?;
        self.write_spec("cluster.toml", &ALL, "")?;
        self.troika("apply cluster.toml").await?;
        self.put(0, "/page", "kept").await
    }

    pub async fn add(&mut self, machines: usize) -> anyhow::Result<()> {
        let (first, options) = (self.machines.len(), self.options.clone());
        for machine in first..first + machines {
            let address = |offset| (Ipv4Addr::LOCALHOST, self.port(machine, offset)).into();
            let config = NodeConfig {
                format: NodeConfig::FORMAT,
                https: address(HTTPS),
                console: address(CONSOLE),
                peer: address(PEER),
                http: Some(address(PLAIN)),
                etcd: Some(address(ETCD)),
                administrator: None,
                mode: options.enclave.mode.unwrap_or_default(),
                isolation: options.isolation,
                bundle: options.enclave.bundle.clone(),
                collateral: options.enclave.collateral_source()?,
                program: None,
                backups: None,
                installer: None,
                public_https_port: None,
                clients: Default::default(),
                detours: Default::default(),
            };
            std::fs::create_dir(self.dir(machine))?;
            config.save(&self.dir(machine))?;
            self.machines.push(None);
        }
        self.start(&Vec::from_iter(first..first + machines)).await
    }

    /// Starts the machines, and waits until their agents respond.
    pub async fn start(&mut self, machines: &[usize]) -> anyhow::Result<()> {
        for &machine in machines {
            self.machines[machine] = Some(Cluster::spawn_node(&self.dir(machine))?);
        }
        for &machine in machines {
            eventually(async || self.agent(machine).await).await?;
        }
        Ok(())
    }

    pub async fn kill(&mut self, machines: &[usize]) -> anyhow::Result<()> {
        for &machine in machines {
            let mut agent = self.machines[machine].take().context("it is not running")?;
            let pid = agent.id().context("it has ended")?;
            let compartments = children(pid);
            killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL)?;
            agent.wait().await?;
            let are_gone = async || {
                (!compartments.iter().copied().any(is_running)).then_some(()).context("it lives on")
            };
            eventually(are_gone).await?;
        }
        Ok(())
    }

    /// Pauses the machine's agent for `time`, while its compartments keep running.
    pub async fn stall_agent(&self, machine: usize, time: Duration) -> anyhow::Result<()> {
        let pid =
            self.machines[machine].as_ref().and_then(Child::id).context("it is not running")?;
        let pid = Pid::from_raw(pid.cast_signed());
        kill(pid, Signal::SIGSTOP)?;
        tokio::time::sleep(time).await;
        Ok(kill(pid, Signal::SIGCONT)?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.dir.path().join(name)
    }

    pub fn dir(&self, machine: usize) -> PathBuf {
        self.path(&format!("machine-{machine}"))
    }

    pub fn port(&self, machine: usize, offset: u16) -> u16 {
        self.sandbox.base_port + 10 * machine as u16 + offset
    }

    pub fn configure(
        &self,
        machine: usize,
        change: impl FnOnce(&mut NodeConfig) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut config = NodeConfig::load(&self.dir(machine))?;
        change(&mut config)?;
        config.save(&self.dir(machine))
    }

    pub fn claim_code(&self, machine: usize) -> Option<String> {
        Some(std::fs::read_to_string(self.dir(machine).join(CLAIM_CODE)).ok()?.trim().to_owned())
    }

    /// Returns the machine's address and claim code, as a command-line argument.
    pub fn node_arg(&self, machine: usize) -> anyhow::Result<String> {
        let console = NodeConfig::load(&self.dir(machine))?.console;
        Ok(self
            .claim_code(machine)
            .map_or(console.to_string(), |code| format!("{console},code={code}")))
    }

    /// Returns the part of `cluster.toml` that precedes the nodes.
    pub fn spec_header(&self) -> anyhow::Result<String> {
        let options = self.options.clone();
        let mode = options.enclave.mode.unwrap_or_default();
        let bundle =
            options.enclave.bundle.map(|dir| EnclavePackage::open(&dir, mode)).transpose()?;
        let signers = bundle.map(|bundle| bundle.policy().signers).unwrap_or_default();
        let rest = options.policy.map(std::fs::read_to_string).transpose()?.unwrap_or_default();
        let signers = if rest.contains("signers") {
            String::new()
        } else {
            format!("signers = {}\n", serde_json::to_string(&signers)?)
        };
        let protocol =
            options.protocol.map(|it| format!("protocol = \"{it}\"\n")).unwrap_or_default();
        Ok(format!("{protocol}mode = \"{mode}\"\n[policy]\n{signers}{rest}\n"))
    }

    /// Writes a `cluster.toml`.
    pub fn write_spec(&self, name: &str, machines: &[usize], settings: &str) -> anyhow::Result<()> {
        let mut text = format!("{settings}\n{}", self.spec_header()?);
        for &machine in machines {
            text += &format!(
                "[[nodes]]\nconsole = \"{}\"\n",
                self.node_arg(machine)?.replace(",code=", "\"\ncode = \"")
            );
        }
        Ok(std::fs::write(self.path(name), text)?)
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(binary_path("troika")?);
        command
            .current_dir(self.path(""))
            .args(line.split(' '))
            .stdin(std::process::Stdio::null())
            .kill_on_drop(true);
        Ok(command)
    }

    /// Runs a `troika` command. Returns its stdout, or fails with its stderr.
    pub async fn troika(&self, line: &str) -> anyhow::Result<String> {
        let output = self.command(line)?.output().await?;
        ensure!(
            output.status.success(),
            "troika {line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
    }

    pub async fn json(&self, line: &str) -> anyhow::Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.troika(&format!("{line} --json")).await?)?)
    }

    pub fn file(&self) -> anyhow::Result<ClusterFile> {
        ClusterFile::load(&self.path(".troika/cluster.json"))
    }

    pub async fn agent(&self, machine: usize) -> anyhow::Result<AgentClient> {
        AgentClient::connect(&format!("https://{}", NodeConfig::load(&self.dir(machine))?.console))
            .await
    }

    pub fn url(&self, machine: usize) -> anyhow::Result<String> {
        Ok(format!("https://{}", NodeConfig::load(&self.dir(machine))?.https))
    }

    pub async fn request(
        &self,
        machine: usize,
        token: Option<&str>,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<Response<Bytes>> {
        HostHttpsClient::unauthenticated()?
            .connect(&self.url(machine)?, token)
            .await?
            .send(method, path, body)
            .await
    }

    /// Retries until the write succeeds, for example after a view change.
    pub async fn put(
        &self,
        machine: usize,
        path: &str,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<()> {
        let (body, token) = (body.into(), self.file()?.token);
        eventually(async || {
            let response =
                self.request(machine, Some(&token), Method::PUT, path, body.clone()).await?;
            ensure!(response.status().is_success(), "{response:?}");
            Ok(())
        })
        .await
    }

    /// Checks that each machine serves `body`, retrying only while it is unavailable.
    pub async fn expect_page(
        &self,
        machines: &[usize],
        path: &str,
        body: impl AsRef<[u8]>,
    ) -> anyhow::Result<()> {
        for &machine in machines {
            let answered = eventually(async || {
                let response = self.request(machine, None, Method::GET, path, "").await?;
                ensure!(response.status() != 503, "{response:?}");
                Ok(response)
            });
            let response = answered.await?;
            ensure!(
                response.body() == body.as_ref(),
                "machine {machine} answers {} for {path}, with other bytes",
                response.status()
            );
        }
        Ok(())
    }
}
