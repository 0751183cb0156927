//! Choosing SplitBFT. `TROIKA_TEST_PROTOCOL=splitbft` runs the other tests under it.

use troika_api::Isolation;
use troika_cluster_tests::fleet::Fleet;
use troika_cluster_tests::{Cluster, Sandbox, eventually};
use troika_wire::Protocol;

use crate::lifecycle::complaint;
use crate::{Outcome, assert_fails};

#[tokio::test]
async fn it_outlasts_its_leader_a_restart_and_a_power_failure() -> Outcome {
    let mut cluster = Cluster::start_with(|options| {
        (options.protocol, options.isolation) = (Some(Protocol::SplitBft), Some(Isolation::Single));
        (options.replicas, options.pillars) = (None, None);
    })
    .await?;
    assert_eq!(cluster.nodes().len(), 4);
    assert!(cluster.troika(&["status"]).await?.contains("can lose 1 more node."));
    assert_eq!(cluster.put(0, "/page", "first").await?, 201);

    let leader = cluster.leader(0).await?;
    let other = (leader + 1) % 4;
    cluster.kill(leader..leader + 1).await?;
    assert_eq!(cluster.put(other, "/page", "second").await?, 204);
    cluster.revive(leader..leader + 1)?;
    cluster.await_voting(leader).await?;
    // Now nothing is ordered without the node that came back.
    cluster.kill(other..other + 1).await?;
    assert_eq!(cluster.put(leader, "/page", "third").await?, 204);

    cluster.revive(other..other + 1)?;
    cluster.kill(0..4).await?;
    cluster.revive(0..4)?;
    for node in cluster.nodes() {
        eventually(async || {
            anyhow::ensure!(cluster.get(node, "/page").await?.body() == "third");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_it_cannot_do_is_refused_before_anything_is_made() -> Outcome {
    let sandbox = Sandbox::new()?;
    let mut options = sandbox.options();
    (options.protocol, options.isolation) = (Some(Protocol::SplitBft), None);
    (options.replicas, options.pillars) = (None, None);
    for (flags, reason) in [
        (&["--isolation=single", "--replicas=3"][..], "4 to 7 nodes, not 3"),
        (&["--isolation=single", "--pillars=2"], "no pillars"),
        (&["--isolation=split"], "only with single isolation"),
    ] {
        let said = complaint(Cluster::command(&options)?.args(flags)).await?;
        assert!(said.contains(reason) && !options.dir.exists(), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn a_file_forms_it_and_it_grows_by_one_node_under_a_new_secret() -> Outcome {
    let mut fleet = Fleet::empty()?;
    fleet.options.isolation = Some(Isolation::Single);
    fleet.add(5).await?;
    fleet.describe("cluster.toml", &[0, 1, 2, 3], "protocol = \"splitbft\"")?;
    fleet.troika("apply cluster.toml").await?;
    fleet.put(0, "/page", "kept").await?;

    fleet.describe("cluster.toml", &[0, 1, 2, 3, 4], "protocol = \"hybster\"")?;
    assert_fails(fleet.troika("apply cluster.toml").await, "the cluster runs splitbft");
    fleet.describe("cluster.toml", &[0, 1, 2, 3, 4], "protocol = \"splitbft\"")?;
    fleet.troika("apply cluster.toml").await?;
    fleet.kill(&[0]).await?;
    fleet.put(4, "/later", "by four of five").await?;
    fleet.expect(&[1, 4], "/page", "kept").await
}
