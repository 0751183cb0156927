//! The Troxy paper's sweeps: writes by size, and reads by size, share of writes and cache mode.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::peers::Peer;
use crate::target::Target;
use crate::wrk::{GET, PUT, Work, size_in_words};

pub const SIZES: [usize; 4] = [256, 1024, 4096, 8192];
pub const WRITES: &str = "Sweep, writes";
pub const READS: [(&str, u8); 2] = [("Sweep, reads", 0), ("Sweep, 1% writes", 1)];
const CACHE_MODES: [&str; 3] = ["on", "auto", "off"];
/// So few that a page which is written is soon read again.
const PAGES_READ: u32 = 16;

pub fn name_of(sweep: &str, bytes: usize) -> String {
    format!("{sweep}, {}", size_in_words(bytes))
}

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for bytes in SIZES {
        let name = name_of(WRITES, bytes);
        if bench.wants(&name) {
            let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
            let targets = [&Target::troika(&cluster), &etcd.target.clone().with("JSON")];
            bench.compare(&name, Work { bytes, ..PUT }, targets).await?;
        }
    }
    for (sweep, write_percent) in READS {
        for bytes in SIZES {
            let name = name_of(sweep, bytes);
            if bench.wants(&name) {
                reads(bench, &name, Work { keys: PAGES_READ, bytes, write_percent, ..GET }).await?;
            }
        }
    }
    Ok(())
}

async fn reads(bench: &mut Bench, name: &str, work: Work) -> anyhow::Result<()> {
    let (cluster, nginx) = (Cluster::start().await?, Peer::nginx().await?);
    let troika = Target::troika(&cluster);
    work.prepare(&troika).await?;
    work.prepare(&nginx.target).await?;
    let run = async |system: usize, duration| match CACHE_MODES.get(system) {
        Some(mode) => {
            cluster.set(&["--cache-mode", mode]).await?;
            work.measure(&troika, duration).await
        }
        None => work.measure(&nginx.target, duration).await,
    };
    let [on, auto, off] = CACHE_MODES.map(|mode| format!("{}, cache {mode}", troika.name));
    bench.contest(name, [&on, &auto, &off, &nginx.target.name], ROUNDS, run).await.map(drop)
}
