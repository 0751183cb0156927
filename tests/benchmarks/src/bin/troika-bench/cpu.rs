//! Measures the servers' memory and CPU time (user and kernel).

use std::collections::HashMap;
use std::fs;

use anyhow::Context;
use nix::unistd::{SysconfVar, sysconf};
use troika_cluster_tests::{children, memory_kib, stat};

/// Measures the CPU time of nodes. A node is a process and its children.
pub struct CpuMeter(Vec<(u32, f64)>);

impl CpuMeter {
    pub fn start(nodes: &[u32]) -> anyhow::Result<Self> {
        nodes.iter().map(|pid| Ok((*pid, seconds_used(*pid)?))).collect::<Result<_, _>>().map(Self)
    }

    /// Returns each node's CPU time since the start.
    pub fn seconds(&self) -> anyhow::Result<Vec<f64>> {
        self.0.iter().map(|(pid, before)| Ok(seconds_used(*pid)? - before)).collect()
    }

    pub fn microseconds_per_request(&self, requests: u64) -> anyhow::Result<Vec<f64>> {
        Ok(self.seconds()?.into_iter().map(|seconds| seconds * 1e6 / requests as f64).collect())
    }
}

/// Measures CPU time by thread, on nodes that have two pillars.
pub struct ThreadMeter {
    nodes: Vec<u32>,
    before: HashMap<String, f64>,
}

impl ThreadMeter {
    pub fn start(nodes: &[u32]) -> Self {
        Self { nodes: nodes.to_vec(), before: ticks_by_thread_name(nodes) }
    }

    /// Returns the share of CPU time that more pillars would not parallelize. The first pillar's
    /// thread also runs the coordinator, so the second is used as the cost of one pillar.
    pub fn serial_percent(&self) -> f64 {
        let mut used = ticks_by_thread_name(&self.nodes);
        used.iter_mut().for_each(|(name, ticks)| *ticks -= self.before.get(name).unwrap_or(&0.0));
        let parallel = 2.0 * used.get("pillar-1").unwrap_or(&f64::NAN);
        100.0 * (1.0 - parallel / used.values().sum::<f64>())
    }
}

/// Returns the largest node's resident memory. Shared pages count once for each process.
pub fn resident_mib(nodes: &[u32]) -> anyhow::Result<f64> {
    let most = |most: u64, node: &u32| anyhow::Ok(most.max(memory_kib(*node, "VmRSS:")?));
    Ok(nodes.iter().try_fold(0, most)? as f64 / 1024.0)
}

pub fn processes(node: u32) -> impl Iterator<Item = u32> {
    children(node).into_iter().chain([node])
}

fn ticks(stat: &[String]) -> Option<u64> {
    stat.get(11..13)?.iter().map(|field| field.parse::<u64>().ok()).sum()
}

fn seconds_used(node: u32) -> anyhow::Result<f64> {
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK)?.context("the clock's rate is unknown")?;
    let total: Option<u64> = processes(node).map(|pid| ticks(&stat(pid)?)).sum();
    Ok(total.context("a server has died")? as f64 / ticks_per_second as f64)
}

fn ticks_by_thread_name(nodes: &[u32]) -> HashMap<String, f64> {
    let threads = nodes.iter().flat_map(|node| processes(*node));
    let threads = threads.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task"))).flatten();
    let mut used = HashMap::new();
    for line in threads.flatten().flat_map(|thread| fs::read_to_string(thread.path().join("stat")))
    {
        let Some((name, rest)) = line.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')'))
        else {
            continue;
        };
        let fields: Vec<_> = rest.split_whitespace().map(str::to_owned).collect();
        *used.entry(name.to_owned()).or_default() += ticks(&fields).unwrap_or(0) as f64;
    }
    used
}
