//! Gives each test a folder and a range of ports, and inspects its processes.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use troika_api::CompartmentRole;
use troika_provisioning::EnclaveFlags;
use troika_provisioning::dev::DevOptions;

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Sandbox {
    pub dir: TempDir,
    pub base_port: u16,
    /// Environment variables for `troika dev`, which its nodes inherit.
    pub environment: Vec<(&'static str, PathBuf)>,
    _ports: File,
}

impl Sandbox {
    /// The ports are below the kernel's ephemeral range, and a file lock reserves them for this
    /// test.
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

    /// Builds `troika dev` options. Variables such as `TROIKA_TEST_REPLICAS` set the matching
    /// flags.
    pub fn options(&self) -> DevOptions {
        DevOptions {
            dir: self.dir.path().join("a cluster"),
            base_port: Some(self.base_port),
            replicas: env_setting("REPLICAS"),
            pillars: env_setting("PILLARS"),
            protocol: env_setting("PROTOCOL"),
            isolation: env_setting("ISOLATION"),
            policy: env_setting("POLICY"),
            enclave: EnclaveFlags {
                mode: env_setting("MODE"),
                bundle: env_setting("BUNDLE"),
                pccs: env_setting("PCCS"),
                collateral: None,
            },
            ..DevOptions::default()
        }
    }
}

#[expect(clippy::expect_used, reason = "a misspelt setting must not pass as the default")]
pub(crate) fn env_setting<T: DeserializeOwned>(name: &str) -> Option<T> {
    let text = std::env::var(format!("TROIKA_TEST_{name}")).ok().filter(|text| !text.is_empty())?;
    Some(serde_json::from_str(&text).or_else(|_| serde_json::from_value(text.into())).expect(name))
}

/// Finds a workspace binary that was built with the same profile as the caller.
pub fn binary_path(name: &str) -> anyhow::Result<PathBuf> {
    let caller = std::env::current_exe()?;
    let mut beside = caller.ancestors().skip(1).take(2).map(|dir| dir.join(name));
    beside.find(|path| path.is_file()).with_context(|| format!("no {name}; run `make test` first"))
}

/// Retries `check` until it succeeds or the timeout passes.
pub async fn eventually<T>(mut check: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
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

/// Returns the sum of the peak resident memory of an agent and its compartments.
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

/// Returns the process id of the agent's compartment that has `role`.
pub fn compartment_pid(agent: u32, role: CompartmentRole) -> anyhow::Result<u32> {
    let has_role = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.ends_with(&format!("\0{role}\0")))
    };
    children(agent).into_iter().find(has_role).with_context(|| format!("there is no {role}"))
}

pub fn children(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| stat(*pid).is_some_and(|fields| fields[1] == parent.to_string())).collect()
}
