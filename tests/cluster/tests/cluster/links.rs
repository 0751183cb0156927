//! Links that stall and break, through a relay between each pair of nodes.

use std::collections::BTreeSet;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use troika_agent::NodeConfig;
use troika_cluster_tests::Cluster;

use crate::Outcome;
use crate::history::History;
use crate::load::Load;

/// From the first node to the second, nothing gets through.
type Cuts = BTreeSet<(usize, usize)>;

struct Relays {
    cuts: watch::Sender<Cuts>,
    _tasks: JoinSet<std::io::Result<()>>,
}

impl Relays {
    async fn insert(cluster: &mut Cluster) -> anyhow::Result<Self> {
        let (cuts, mut tasks) = (watch::Sender::new(Cuts::new()), JoinSet::new());
        cluster.kill(cluster.nodes()).await?;
        for (low, node) in cluster.file.nodes.iter().enumerate() {
            let mut config = NodeConfig::load(&node.dir)?;
            for high in cluster.nodes().skip(low + 1) {
                let listener = TcpListener::bind("127.0.0.1:0").await?;
                let real = cluster.file.nodes[high].peer.clone();
                config.detours.insert(real.clone(), listener.local_addr()?.to_string());
                tasks.spawn(relay(listener, real, (low, high), cuts.subscribe()));
            }
            config.save(&node.dir)?;
        }
        cluster.revive(cluster.nodes())?;
        Ok(Self { cuts, _tasks: tasks })
    }
}

async fn relay(
    listener: TcpListener,
    to: String,
    (low, high): (usize, usize),
    cuts: watch::Receiver<Cuts>,
) -> std::io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (mut near, cuts) = (listener.accept().await?.0, cuts.clone());
        let Ok(mut far) = TcpStream::connect(&to).await else { continue };
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        connections.spawn(async move {
            let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
            tokio::select! {
                _ = pump(from_near, to_far, (low, high), cuts.clone()) => {}
                _ = pump(from_far, to_near, (high, low), cuts) => {}
            }
        });
    }
}

/// What arrives during a cut is lost, so the connection is broken when the cut ends.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    way: (usize, usize),
    mut cuts: watch::Receiver<Cuts>,
) -> Outcome {
    let mut buffer = vec![0; 65_536];
    while let length @ 1.. = from.read(&mut buffer).await? {
        if cuts.borrow().contains(&way) {
            return Ok(cuts.wait_for(|cuts| !cuts.contains(&way)).await.map(drop)?);
        }
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_link_can_be_cut_one_way_and_both() -> Outcome {
    let mut cluster = Cluster::start().await?;
    let (relays, history) = (Relays::insert(&mut cluster).await?, History::record(&cluster));
    for (a, b) in [(0, 1), (0, 2), (1, 2)] {
        for cuts in [vec![(a, b)], vec![(b, a)], vec![(a, b), (b, a)]] {
            history.await_service(cluster.nodes()).await?;
            relays.cuts.send_replace(cuts.into_iter().collect());
            history.await_service([3 - a - b]).await?;
            relays.cuts.send_replace(Cuts::new());
        }
    }
    history.judge(&cluster).await
}

#[tokio::test]
async fn a_node_that_was_cut_off_reconnects_catches_up_and_makes_the_quorum() -> Outcome {
    let mut cluster = Cluster::start().await?;
    let (relays, last) = (Relays::insert(&mut cluster).await?, cluster.nodes().len() - 1);
    for node in cluster.nodes() {
        cluster.await_voting(node).await?;
    }
    relays.cuts.send_replace((0..last).flat_map(|node| [(node, last), (last, node)]).collect());
    let mut load = Load::start(&cluster, last - 1..last).await?;
    // More batches than any peer keeps.
    load.await_more(2000).await?;

    relays.cuts.send_replace(Cuts::new());
    cluster.await_log(last, "caught up by state transfer").await?;
    cluster.kill(0..cluster.tolerated()).await?;
    load.await_more(100).await?;
    load.finish(&cluster, last).await.map(drop)
}
