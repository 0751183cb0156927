//! A folder and a range of ports for one test, and ways to watch its processes.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use troika_api::Role;
use troika_provisioning::EnclaveFlags;
use troika_provisioning::dev::Options;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Sandbox {
    pub dir: TempDir,
    pub base_port: u16,
    /// For `troika dev`, and so for its nodes.
    pub environment: Vec<(&'static str, PathBuf)>,
    _ports: File,
}

impl Sandbox {
    /// The ports lie below those that the kernel hands out, and a lock keeps other tests off them.
    pub fn new() -> anyhow::Result<Self> {
        let claim = |base_port: u16| {
            let lock = File::create(std::env::temp_dir().join(format!("troika-ports-{base_port}")))
                .ok()?;
            lock.try_lock().ok()?;
            let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
            (base_port..base_port + 100).all(is_free).then_some((base_port, lock))
        };
        let (base_port, _ports) =
            (21_000..32_000).step_by(100).find_map(claim).context("no free ports")?;
        Ok(Self { dir: tempfile::tempdir()?, base_port, environment: Vec::new(), _ports })
    }

    /// Variables such as `TROIKA_TEST_REPLICAS` stand for the flags of those names.
    pub fn options(&self) -> Options {
        Options {
            dir: self.dir.path().join("a cluster"),
            base_port: Some(self.base_port),
            replicas: setting("REPLICAS"),
            pillars: setting("PILLARS"),
            protocol: setting("PROTOCOL"),
            isolation: setting("ISOLATION"),
            policy: setting("POLICY"),
            enclave: EnclaveFlags {
                mode: setting("MODE"),
                bundle: setting("BUNDLE"),
                pccs: setting("PCCS"),
                collateral: None,
            },
            ..Options::default()
        }
    }
}

#[expect(clippy::expect_used, reason = "a misspelt setting must not pass as the default")]
pub(crate) fn setting<T: DeserializeOwned>(name: &str) -> Option<T> {
    let text = std::env::var(format!("TROIKA_TEST_{name}")).ok().filter(|text| !text.is_empty())?;
    Some(serde_json::from_str(&text).or_else(|_| serde_json::from_value(text.into())).expect(name))
}

/// A program of this workspace, from the profile that the caller was built in.
pub fn built(name: &str) -> anyhow::Result<PathBuf> {
    let caller = std::env::current_exe()?;
    let mut beside = caller.ancestors().skip(1).take(2).map(|dir| dir.join(name));
    beside.find(|path| path.is_file()).with_context(|| format!("no {name}; run `make test` first"))
}

/// Tries until `check` succeeds.
pub async fn eventually<T>(mut check: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) => ensure!(Instant::now() < deadline, "gave up waiting: {error:#}"),
        }
        sleep(Duration::from_millis(25)).await;
    }
}

/// The fields of `/proc/PID/stat` after the name: state, parent, group and so on.
pub fn stat(pid: u32) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
}

/// A process keeps its files and ports until its last thread has ended.
pub fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|fields| fields[0] != "Z" || fields[17] != "1")
}

/// The most that an agent and its compartments have had resident.
pub fn peak_memory_mib(agent: u32) -> anyhow::Result<u64> {
    Ok(memory_kib(agent, "VmHWM:")? / 1024)
}

/// A line of `/proc/PID/status`, summed over a process and its children.
pub fn memory_kib(parent: u32, label: &str) -> anyhow::Result<u64> {
    let kib = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.split_once(label)?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    let total: Option<u64> = children(parent).into_iter().chain([parent]).map(kib).sum();
    total.context("the process has ended")
}

/// The process of one of a node's programs.
pub fn program(agent: u32, role: Role) -> anyhow::Result<u32> {
    let plays = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.ends_with(&format!("\0{role}\0")))
    };
    children(agent).into_iter().find(plays).with_context(|| format!("there is no {role}"))
}

pub fn children(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| stat(*pid).is_some_and(|fields| fields[1] == parent.to_string())).collect()
}
