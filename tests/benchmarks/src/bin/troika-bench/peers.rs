//! The servers that Troika is compared with, on loopback and with TLS.

use std::ffi::OsStr;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use hyper::Method;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use troika_agent::client::HostHttpsClient;
use troika_cluster_tests::{Sandbox, binary_path, eventually};
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, issue};

use crate::target::{BenchTarget, WriteApi};

pub struct Peer {
    pub target: BenchTarget,
    processes: Vec<Child>,
    sandbox: Sandbox,
}

impl Peer {
    /// Starts one unreplicated nginx worker, which stores pages through WebDAV without fsync.
    pub async fn nginx() -> anyhow::Result<Self> {
        let sandbox = sandbox_with_certificate()?;
        let (dir, port) = (sandbox.dir.path(), sandbox.base_port);
        let user = if nix::unistd::geteuid().is_root() { "user root;" } else { "" };
        fs::create_dir(dir.join("site"))?;
        fs::write(
            dir.join("nginx.conf"),
            include_str!("nginx.conf").replace("PORT", &port.to_string()),
        )?;
        let mut nginx = Command::new("nginx");
        nginx.arg("-p").arg(dir).args(["-c", "nginx.conf", "-e", "stderr", "-g", user]);
        let name = format!("nginx {}", version("nginx", "-v").await?);
        Self::new_when_serving(name, WriteApi::Pages, vec![port], vec![spawn(&mut nginx)?], sandbox)
            .await
    }

    /// Starts three etcd members, which sync every write.
    pub async fn etcd() -> anyhow::Result<Self> {
        let sandbox = sandbox_with_certificate()?;
        let ports: Vec<u16> = (0..3).map(|member| sandbox.base_port + 10 * member).collect();
        let members = ports.iter().map(|port| spawn_etcd(&sandbox, &ports, *port));
        let processes = members.collect::<Result<_, _>>()?;
        let name = format!("etcd {}", version(binary_path("etcd")?, "--version").await?);
        Self::new_when_serving(name, WriteApi::EtcdJson, ports, processes, sandbox).await
    }

    /// Starts an unreplicated, unencrypted SQLite behind the transaction routes. It syncs every
    /// commit.
    pub async fn sqlite() -> anyhow::Result<Self> {
        let sandbox = sandbox_with_certificate()?;
        let mut peer = Command::new(binary_path("troika-sqlite-peer")?);
        let (name, port) = (format!("SQLite {}", rusqlite::version()), sandbox.base_port);
        let process = spawn(peer.current_dir(sandbox.dir.path()).arg(port.to_string()))?;
        Self::new_when_serving(name, WriteApi::Pages, vec![port], vec![process], sandbox).await
    }

    /// Returns the index of etcd's leader.
    pub async fn leader(&self) -> anyhow::Result<usize> {
        for member in 0..self.processes.len() {
            let mut connection = self.target.connect(member).await?;
            let response = connection.send(Method::POST, "/v3/maintenance/status", "{}").await?;
            let status: serde_json::Value = serde_json::from_slice(response.body())?;
            if status.get("leader") == Some(&status["header"]["member_id"]) {
                return Ok(member);
            }
        }
        anyhow::bail!("etcd has no leader")
    }

    pub fn signal(&self, member: usize, signal: Signal) -> anyhow::Result<()> {
        let pid = self.processes[member].id().context("it has ended")?;
        Ok(killpg(Pid::from_raw(pid.cast_signed()), signal)?)
    }

    /// Kills and restarts an etcd member, and returns how long it took to serve again.
    pub async fn restart(&mut self, member: usize) -> anyhow::Result<Duration> {
        self.processes[member].kill().await?;
        let start = Instant::now();
        let BenchTarget { ports, pids, .. } = &mut self.target;
        self.processes[member] = spawn_etcd(&self.sandbox, ports, ports[member])?;
        pids[member] = self.processes[member].id().context("it has ended")?;
        self.await_serving(member).await?;
        Ok(start.elapsed())
    }

    async fn new_when_serving(
        name: String,
        write_api: WriteApi,
        ports: Vec<u16>,
        processes: Vec<Child>,
        sandbox: Sandbox,
    ) -> anyhow::Result<Self> {
        let ca = sandbox.dir.path().join("ca.pem");
        let (client, pids) =
            (HostHttpsClient::trusting(&ca)?, processes.iter().filter_map(Child::id).collect());
        let target = BenchTarget { name, ports, pids, write_api, token: None, ca, client };
        let peer = Self { target, processes, sandbox };
        for member in 0..peer.processes.len() {
            peer.await_serving(member).await?;
        }
        Ok(peer)
    }

    async fn await_serving(&self, member: usize) -> anyhow::Result<()> {
        eventually(async || {
            let response =
                self.target.connect(member).await?.send(Method::GET, "/health", "").await?;
            ensure!(response.status() == 200, "{} is not ready", self.target.name);
            Ok(())
        })
        .await
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        for member in 0..self.processes.len() {
            self.signal(member, Signal::SIGKILL).ok();
        }
    }
}

fn spawn_etcd(sandbox: &Sandbox, ports: &[u16], port: u16) -> anyhow::Result<Child> {
    let url = |port: u16| format!("https://127.0.0.1:{port}");
    let members: Vec<_> = ports.iter().map(|port| format!("{port}={}", url(port + 1))).collect();
    let mut etcd = Command::new(binary_path("etcd")?);
    etcd.current_dir(sandbox.dir.path()).args([
        format!("--name={port}"),
        format!("--initial-cluster={}", members.join(",")),
        format!("--listen-client-urls={}", url(port)),
        format!("--advertise-client-urls={}", url(port)),
        format!("--listen-peer-urls={}", url(port + 1)),
        format!("--initial-advertise-peer-urls={}", url(port + 1)),
    ]);
    etcd.args(["--cert-file=server.pem", "--key-file=server-key.pem", "--peer-auto-tls"]);
    etcd.args(["--log-level=error", "--quota-backend-bytes=8589934592"]);
    spawn(etcd.stderr(Stdio::null()))
}

fn spawn(command: &mut Command) -> anyhow::Result<Child> {
    command
        .process_group(0)
        .spawn()
        .with_context(|| format!("cannot start {:?}", command.as_std().get_program()))
}

async fn version(program: impl AsRef<OsStr>, flag: &str) -> anyhow::Result<String> {
    let output = Command::new(program).arg(flag).output().await?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let mut words = text.split([' ', '/', '\n']);
    words
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .map(str::to_owned)
        .context("no version")
}

/// Creates a sandbox with the same kind of TLS key and certificate as a Troika node has.
fn sandbox_with_certificate() -> anyhow::Result<Sandbox> {
    let (sandbox, ca_key, key) = (Sandbox::new()?, generate_tls_key()?, generate_tls_key()?);
    let ca = issue(CertificatePurpose::LoopbackAuthority, "benchmark", &ca_key, &ca_key, None)?;
    let certificate = issue(CertificatePurpose::LoopbackServer, "peer", &key, &ca_key, Some(&ca))?;
    fs::write(sandbox.dir.path().join("ca.pem"), ca.to_pem()?)?;
    fs::write(sandbox.dir.path().join("server.pem"), certificate.to_pem()?)?;
    fs::write(sandbox.dir.path().join("server-key.pem"), key.private_key_to_pem_pkcs8()?)?;
    Ok(sandbox)
}
