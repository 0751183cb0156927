//! Tests specific to SplitBFT. `TROIKA_TEST_PROTOCOL=splitbft` runs the other tests under it.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use troika_api::{CompartmentRole, Isolation};
use troika_cluster_tests::fleet::Fleet;
use troika_cluster_tests::{Cluster, Sandbox, compartment_pid, eventually};
use troika_wire::Protocol;

use crate::lifecycle::error_text;
use crate::{TestResult, assert_fails};

async fn start_split() -> anyhow::Result<Cluster> {
    Cluster::start_with(|options| {
        (options.protocol, options.isolation) = (Some(Protocol::SplitBft), Some(Isolation::Split));
        (options.replicas, options.pillars) = (None, None);
    })
    .await
}

#[tokio::test]
async fn writes_go_on_while_any_one_program_of_the_leader_hangs_and_its_node_starts_again()
-> TestResult {
    let cluster = start_split().await?;
    for role in
        [CompartmentRole::Preparation, CompartmentRole::Confirmation, CompartmentRole::Broker]
    {
        let leader = cluster.leader(0).await?;
        let agent = cluster.file.nodes[leader].pid;
        let pid = Pid::from_raw(compartment_pid(agent, role)?.cast_signed());
        kill(pid, Signal::SIGSTOP)?;
        assert_eq!(cluster.put((leader + 1) % 4, &format!("/{role}"), "hangs").await?, 201);

        kill(pid, Signal::SIGKILL)?;
        cluster.await_log(leader, &format!("its {role} compartment crashed")).await?;
        cluster.await_voting(leader).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_survives_a_leader_crash_a_restart_and_a_power_failure() -> TestResult {
    let mut cluster = start_split().await?;
    assert_eq!(cluster.nodes().len(), 4);
    assert!(cluster.troika(&["status"]).await?.contains("can lose 1 more node."));
    assert_eq!(cluster.put(0, "/page", "first").await?, 201);

    let leader = cluster.leader(0).await?;
    let other = (leader + 1) % 4;
    cluster.kill(leader..leader + 1).await?;
    assert_eq!(cluster.put(other, "/page", "second").await?, 204);
    cluster.restart(leader..leader + 1)?;
    cluster.await_voting(leader).await?;
    // Now every quorum needs the restarted node.
    cluster.kill(other..other + 1).await?;
    assert_eq!(cluster.put(leader, "/page", "third").await?, 204);

    cluster.restart(other..other + 1)?;
    cluster.kill(0..4).await?;
    cluster.restart(0..4)?;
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
async fn unsupported_options_are_rejected_before_any_file_is_created() -> TestResult {
    let sandbox = Sandbox::new()?;
    let mut options = sandbox.options();
    (options.protocol, options.isolation) = (Some(Protocol::SplitBft), None);
    (options.replicas, options.pillars) = (None, None);
    for (flag, reason) in [("--replicas=3", "4 to 7 nodes, not 3"), ("--pillars=2", "no pillars")] {
        let stderr = error_text(Cluster::command(&options)?.arg(flag)).await?;
        assert!(stderr.contains(reason) && !options.dir.exists(), "{stderr}");
    }
    Ok(())
}

#[tokio::test]
async fn apply_creates_a_cluster_and_adds_one_node() -> TestResult {
    let mut fleet = Fleet::empty()?;
    (fleet.options.protocol, fleet.options.isolation) = (None, Some(Isolation::Single));
    fleet.add(5).await?;
    fleet.write_spec("cluster.toml", &[0, 1, 2, 3], "protocol = \"splitbft\"")?;
    fleet.troika("apply cluster.toml").await?;
    fleet.put(0, "/page", "kept").await?;

    fleet.write_spec("cluster.toml", &[0, 1, 2, 3, 4], "protocol = \"hybster\"")?;
    assert_fails(fleet.troika("apply cluster.toml").await, "the cluster runs splitbft");
    fleet.write_spec("cluster.toml", &[0, 1, 2, 3, 4], "protocol = \"splitbft\"")?;
    fleet.troika("apply cluster.toml").await?;
    fleet.kill(&[0]).await?;
    fleet.put(4, "/later", "by four of five").await?;
    fleet.expect_page(&[1, 4], "/page", "kept").await
}
