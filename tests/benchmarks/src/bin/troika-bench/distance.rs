//! Clients that are 100 ± 20 ms away.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::crowd::Crowd;
use crate::peers::Peer;
use crate::target::Target;
use crate::wrk::{GET, PUT, Work};

const WORK: &str = "Distant clients";
const CONNECTIONS: usize = 600;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.wants(WORK) {
        return Ok(());
    }
    let (cluster, nginx, etcd) =
        (Cluster::start().await?, Peer::nginx().await?, Peer::etcd().await?);
    let troika = Target::troika(&cluster);
    GET.prepare(&troika).await?;
    GET.prepare(&nginx.target).await?;
    for (label, work, peer) in
        [("GET", GET, &nginx.target), ("PUT", PUT, &etcd.target.clone().with("JSON"))]
    {
        let gather = |target| {
            Crowd::gather(target, Work { connections: CONNECTIONS, ..work }, Some(80..=120))
        };
        let mut crowds = [gather(&troika).await?, gather(peer).await?];
        let run = async |system: usize, duration| crowds[system].measure(duration).await;
        bench.contest(&format!("{WORK}, {label}"), [&troika.name, &peer.name], ROUNDS, run).await?;
    }
    Ok(())
}
