//! Measures clients with a simulated network delay of 100 ± 20 ms.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::client_pool::ClientPool;
use crate::peers::Peer;
use crate::target::BenchTarget;
use crate::wrk::{GET, LoadSpec, PUT};

const NAME: &str = "Distant clients";
const CONNECTIONS: usize = 600;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
        return Ok(());
    }
    let (cluster, nginx, etcd) =
        (Cluster::start().await?, Peer::nginx().await?, Peer::etcd().await?);
    let troika = BenchTarget::troika(&cluster);
    GET.prepare(&troika).await?;
    GET.prepare(&nginx.target).await?;
    for (label, work, peer) in
        [("GET", GET, &nginx.target), ("PUT", PUT, &etcd.target.clone().with_label("JSON"))]
    {
        let connect = |target| {
            ClientPool::connect(
                target,
                LoadSpec { connections: CONNECTIONS, ..work },
                Some(80..=120),
            )
        };
        let mut pools = [connect(&troika).await?, connect(peer).await?];
        let run = async |system: usize, duration| pools[system].measure(duration).await;
        bench
            .run_interleaved(&format!("{NAME}, {label}"), [&troika.name, &peer.name], ROUNDS, run)
            .await?;
    }
    Ok(())
}
