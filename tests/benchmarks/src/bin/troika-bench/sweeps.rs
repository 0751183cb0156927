//! The Troxy paper's sweeps: writes by size, and reads by size, share of writes and cache mode.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::peers::Peer;
use crate::target::BenchTarget;
use crate::wrk::{GET, LoadSpec, PUT, format_size};

pub const SIZES: [usize; 4] = [256, 1024, 4096, 8192];
pub const WRITES: &str = "Sweep, writes";
pub const READS: [(&str, u8); 2] = [("Sweep, reads", 0), ("Sweep, 1% writes", 1)];
const CACHE_MODES: [&str; 3] = ["on", "auto", "off"];
/// Few enough that a written page is soon read again.
const PAGES_READ: u32 = 16;

pub fn name_of(sweep: &str, bytes: usize) -> String {
    format!("{sweep}, {}", format_size(bytes))
}

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for bytes in SIZES {
        let name = name_of(WRITES, bytes);
        if bench.is_selected(&name) {
            let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
            let targets = [&BenchTarget::troika(&cluster), &etcd.target.clone().with_label("JSON")];
            bench.compare(&name, LoadSpec { bytes, ..PUT }, targets).await?;
        }
    }
    for (sweep, write_percent) in READS {
        for bytes in SIZES {
            let name = name_of(sweep, bytes);
            if bench.is_selected(&name) {
                reads(bench, &name, LoadSpec { keys: PAGES_READ, bytes, write_percent, ..GET })
                    .await?;
            }
        }
    }
    Ok(())
}

async fn reads(bench: &mut Bench, name: &str, work: LoadSpec) -> anyhow::Result<()> {
    let (cluster, nginx) = (Cluster::start().await?, Peer::nginx().await?);
    let troika = BenchTarget::troika(&cluster);
    work.prepare(&troika).await?;
    work.prepare(&nginx.target).await?;
    let run = async |system: usize, duration| match CACHE_MODES.get(system) {
        Some(mode) => {
            cluster.set_settings(&["--cache-mode", mode]).await?;
            work.measure(&troika, duration).await
        }
        None => work.measure(&nginx.target, duration).await,
    };
    let [on, auto, off] = CACHE_MODES.map(|mode| format!("{}, cache {mode}", troika.name));
    bench.run_interleaved(name, [&on, &auto, &off, &nginx.target.name], ROUNDS, run).await.map(drop)
}
