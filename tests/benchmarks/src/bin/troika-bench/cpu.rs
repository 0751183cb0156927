//! The CPU time that servers use, in user space and in the kernel.

use anyhow::Context;
use nix::unistd::{SysconfVar, sysconf};
use troika_cluster_tests::{children, stat};

/// Watches some nodes, each a process and its children.
pub struct CpuMeter(Vec<(u32, f64)>);

impl CpuMeter {
    pub fn start(nodes: &[u32]) -> anyhow::Result<Self> {
        nodes.iter().map(|pid| Ok((*pid, seconds_used(*pid)?))).collect::<Result<_, _>>().map(Self)
    }

    /// For each node.
    pub fn microseconds_per_request(&self, requests: u64) -> anyhow::Result<Vec<f64>> {
        self.0
            .iter()
            .map(|(pid, before)| Ok((seconds_used(*pid)? - before) * 1e6 / requests as f64))
            .collect()
    }
}

fn seconds_used(node: u32) -> anyhow::Result<f64> {
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK)?.context("the clock's rate is unknown")?;
    let mut ticks = 0;
    for pid in children(node).into_iter().chain([node]) {
        let fields = stat(pid).context("a server has died")?;
        ticks += fields[11].parse::<u64>()? + fields[12].parse::<u64>()?;
    }
    Ok(ticks as f64 / ticks_per_second as f64)
}
