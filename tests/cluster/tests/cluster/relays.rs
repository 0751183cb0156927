//! A TCP relay between each pair of nodes, which can drop their traffic.

use std::collections::BTreeSet;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use troika_agent::NodeConfig;
use troika_cluster_tests::Cluster;

use crate::TestResult;

/// The directions, as (sender, receiver), in which all traffic is dropped.
pub type Cuts = BTreeSet<(usize, usize)>;

pub struct Relays {
    pub cuts: watch::Sender<Cuts>,
    _tasks: JoinSet<std::io::Result<()>>,
}

impl Relays {
    pub async fn insert(cluster: &mut Cluster) -> anyhow::Result<Self> {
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
        cluster.restart(cluster.nodes())?;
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
    direction: (usize, usize),
    mut cuts: watch::Receiver<Cuts>,
) -> TestResult {
    let mut buffer = vec![0; 65_536];
    while let length @ 1.. = from.read(&mut buffer).await? {
        if cuts.borrow().contains(&direction) {
            return Ok(cuts.wait_for(|cuts| !cuts.contains(&direction)).await.map(drop)?);
        }
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
