//! Links that stall and break.

use troika_cluster_tests::Cluster;

use crate::TestResult;
use crate::history::HistoryRecorder;
use crate::load::Load;
use crate::relays::{Cuts, Relays};

#[tokio::test]
async fn each_link_can_be_cut_one_way_and_both() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let (relays, history) =
        (Relays::insert(&mut cluster).await?, HistoryRecorder::record(&cluster));
    for (a, b) in [(0, 1), (0, 2), (1, 2)] {
        for cuts in [vec![(a, b)], vec![(b, a)], vec![(a, b), (b, a)]] {
            history.await_service(cluster.nodes()).await?;
            relays.cuts.send_replace(cuts.into_iter().collect());
            history.await_service([3 - a - b]).await?;
            relays.cuts.send_replace(Cuts::new());
        }
    }
    history.verify(&cluster).await
}

#[tokio::test]
async fn a_node_that_was_cut_off_reconnects_catches_up_and_makes_the_quorum() -> TestResult {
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
    cluster.kill(0..cluster.faults_tolerated()).await?;
    load.await_more(100).await?;
    load.finish(&cluster, last).await.map(drop)
}
