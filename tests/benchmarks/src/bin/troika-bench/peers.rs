//! The servers that Troika is compared with, on loopback and with TLS.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use hyper::Method;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use troika_agent::client::{Client, Connection};
use troika_cluster_tests::{Sandbox, eventually};
use troika_platform::certificates::{Purpose, generate_tls_key, issue};

pub struct Peer {
    pub name: String,
    pub ports: Vec<u16>,
    processes: Vec<Child>,
    pub sandbox: Sandbox,
}

impl Peer {
    /// One unreplicated worker, which stores with WebDAV and does not sync.
    pub async fn nginx() -> anyhow::Result<Self> {
        let sandbox = certified_sandbox()?;
        let (dir, port) = (sandbox.dir.path(), sandbox.base_port);
        let user = if nix::unistd::geteuid().is_root() { "user root;" } else { "" };
        fs::create_dir(dir.join("site"))?;
        fs::write(
            dir.join("nginx.conf"),
            include_str!("nginx.conf").replace("PORT", &port.to_string()),
        )?;
        let mut nginx = Command::new("nginx");
        nginx.arg("-p").arg(dir).args(["-c", "nginx.conf", "-e", "stderr", "-g", user]);
        let name = format!("nginx {}, one worker", version("nginx", "-v").await?);
        Self { name, ports: vec![port], processes: vec![spawn(&mut nginx)?], sandbox }
            .once_serving("/ready")
            .await
    }

    /// Three members that sync every write, reached through their JSON gateway.
    pub async fn etcd() -> anyhow::Result<Self> {
        let sandbox = certified_sandbox()?;
        let ports: Vec<u16> = (0..3).map(|member| sandbox.base_port + 10 * member).collect();
        let members = ports.iter().map(|port| spawn_etcd(&sandbox, &ports, *port));
        let processes = members.collect::<Result<_, _>>()?;
        let name = format!("etcd {}, three nodes", version("etcd", "--version").await?);
        Self { name, ports, processes, sandbox }.once_serving("/health").await
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.iter().filter_map(Child::id).collect()
    }

    pub async fn connect(&self, member: usize) -> anyhow::Result<Connection> {
        let client = Client::trusting(&self.sandbox.dir.path().join("ca.pem"))?;
        client.connect(&format!("https://localhost:{}", self.ports[member]), None).await
    }

    /// Kills a member of etcd, and times its return.
    pub async fn restart(&mut self, member: usize) -> anyhow::Result<Duration> {
        self.processes[member].kill().await?;
        let start = Instant::now();
        self.processes[member] = spawn_etcd(&self.sandbox, &self.ports, self.ports[member])?;
        self.await_serving(member, "/health").await?;
        Ok(start.elapsed())
    }

    async fn once_serving(self, path: &str) -> anyhow::Result<Self> {
        for member in 0..self.ports.len() {
            self.await_serving(member, path).await?;
        }
        Ok(self)
    }

    async fn await_serving(&self, member: usize, path: &str) -> anyhow::Result<()> {
        eventually(async || {
            let response = self.connect(member).await?.send(Method::GET, path, "").await?;
            ensure!(response.status() == 200, "{} is not ready", self.name);
            Ok(())
        })
        .await
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        for pid in self.pids() {
            killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL).ok();
        }
    }
}

fn spawn_etcd(sandbox: &Sandbox, ports: &[u16], port: u16) -> anyhow::Result<Child> {
    let url = |port: u16| format!("https://127.0.0.1:{port}");
    let members: Vec<_> = ports.iter().map(|port| format!("{port}={}", url(port + 1))).collect();
    let mut etcd = Command::new("etcd");
    etcd.current_dir(sandbox.dir.path()).args([
        format!("--name={port}"),
        format!("--initial-cluster={}", members.join(",")),
        format!("--listen-client-urls={}", url(port)),
        format!("--advertise-client-urls={}", url(port)),
        format!("--listen-peer-urls={}", url(port + 1)),
        format!("--initial-advertise-peer-urls={}", url(port + 1)),
    ]);
    etcd.args(["--cert-file=server.pem", "--key-file=server-key.pem", "--peer-auto-tls"]);
    spawn(etcd.stderr(Stdio::null()))
}

fn spawn(command: &mut Command) -> anyhow::Result<Child> {
    command
        .process_group(0)
        .spawn()
        .with_context(|| format!("cannot start {:?}", command.as_std().get_program()))
}

async fn version(program: &str, flag: &str) -> anyhow::Result<String> {
    let output = Command::new(program).arg(flag).output().await?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let mut words = text.split([' ', '/', '\n']);
    words
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .map(str::to_owned)
        .context("no version")
}

/// With the same kind of key and certificate as a Troika node has.
fn certified_sandbox() -> anyhow::Result<Sandbox> {
    let (sandbox, ca_key, key) = (Sandbox::new()?, generate_tls_key()?, generate_tls_key()?);
    let ca = issue(Purpose::LoopbackAuthority, "benchmark", &ca_key, &ca_key, None)?;
    let certificate = issue(Purpose::LoopbackServer, "peer", &key, &ca_key, Some(&ca))?;
    fs::write(sandbox.dir.path().join("ca.pem"), ca.to_pem()?)?;
    fs::write(sandbox.dir.path().join("server.pem"), certificate.to_pem()?)?;
    fs::write(sandbox.dir.path().join("server-key.pem"), key.private_key_to_pem_pkcs8()?)?;
    Ok(sandbox)
}
