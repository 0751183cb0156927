//! Measures the servers' disk writes and peak memory.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tokio::time::sleep;
use troika_api::CompartmentRole;
use troika_cluster_tests::{Cluster, compartment_pid, eventually, peak_memory_mib};

use crate::cpu::processes;

const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// An idle cluster still writes a little.
const QUIET_BYTES_MAX: u64 = 512 * 1024;
const QUIET_TIMEOUT: Duration = Duration::from_secs(600);

/// Measures the bytes that all processes of some nodes write to disk.
pub struct DiskMeter {
    pids: Vec<u32>,
    before: u64,
}

impl DiskMeter {
    pub fn start(nodes: &[u32]) -> anyhow::Result<Self> {
        let pids: Vec<u32> = nodes.iter().flat_map(|node| processes(*node)).collect();
        Ok(Self { before: bytes_written(&pids)?, pids })
    }

    /// Waits until the disks are quiet, so that the result includes deferred writes, and so that
    /// those do not slow down the next run.
    pub async fn finish(self) -> anyhow::Result<u64> {
        let (start, mut written) = (Instant::now(), bytes_written(&self.pids)?);
        loop {
            sleep(QUIET_PERIOD).await;
            let earlier = std::mem::replace(&mut written, bytes_written(&self.pids)?);
            if written - earlier <= QUIET_BYTES_MAX {
                ensure!(written > self.before, "no disk writes were counted; is TMPDIR in memory?");
                return Ok(written - self.before);
            }
            ensure!(start.elapsed() < QUIET_TIMEOUT, "the servers keep writing without any load");
        }
    }
}

fn bytes_written(pids: &[u32]) -> anyhow::Result<u64> {
    let written = |pid: &u32| {
        let io = fs::read_to_string(format!("/proc/{pid}/io")).context("a server has died")?;
        let bytes = io.lines().find_map(|line| line.strip_prefix("write_bytes: "));
        Ok(bytes.context("the kernel does not count disk writes")?.parse::<u64>()?)
    };
    pids.iter().map(written).sum()
}

/// Measures the peak resident memory of the compartments of a cluster in `split` isolation.
pub struct MemoryMeter(Vec<(CompartmentRole, Vec<u32>)>);

impl MemoryMeter {
    pub async fn start(cluster: &Cluster) -> anyhow::Result<Self> {
        let mut compartments = Vec::new();
        for role in [CompartmentRole::Replica, CompartmentRole::Trusted] {
            let find = || cluster.file.nodes.iter().map(|node| compartment_pid(node.pid, role));
            let pids: Vec<u32> = eventually(async || find().collect()).await?;
            // This resets the kernel's record of the peak.
            pids.iter().try_for_each(|pid| fs::write(format!("/proc/{pid}/clear_refs"), "5"))?;
            compartments.push((role, pids));
        }
        Ok(Self(compartments))
    }

    /// Returns each role's highest peak on any node. It fails if a compartment has restarted,
    /// because that one's peak is lost.
    pub fn peaks_mib(&self) -> anyhow::Result<Vec<(CompartmentRole, u64)>> {
        let highest = |(role, pids): &(CompartmentRole, Vec<u32>)| {
            let peak =
                pids.iter().try_fold(0, |most, pid| peak_memory_mib(*pid).map(|mib| mib.max(most)));
            Ok((*role, peak.with_context(|| format!("a {role} compartment has died"))?))
        };
        self.0.iter().map(highest).collect()
    }
}
