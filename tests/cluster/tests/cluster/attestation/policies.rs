//! Changing the policy, and upgrading under it.

use super::*;

#[tokio::test]
async fn a_new_policy_reaches_every_node_and_lets_an_upgrade_keep_its_data() -> TestResult {
    let (mut cluster, _pccs) = start().await?;
    let (both, only_new) =
        (policy_file(&[&OLD_POLICY[..], &[NEW]].concat()), policy_file(&[NEW, OLD_POLICY[1]]));
    write_files(
        &cluster,
        &[("both", both.as_bytes()), ("new", only_new.as_bytes()), ("empty", b"")],
    )?;
    let set = async |cluster: &Cluster, rest: &[&str]| {
        cluster.troika(&[&["attest", "set-policy"], rest].concat()).await
    };
    assert_fails(set(&cluster, &["new"]).await, "node 0 would be refused: its measurement a1a1");
    assert_fails(set(&cluster, &["empty", "--force"]).await, "must name a signer");
    write_files(&cluster, &[("stranger.pem", &SigningKey::generate()?.to_pem()?)])?;
    assert_fails(
        set(&cluster, &["both", "--key", "stranger.pem"]).await,
        "not signed by an administrator",
    );

    let patched = machine(|one| (one.trusted.version, one.replica.version) = (2, 2));
    for node in cluster.nodes() {
        restart_as(&mut cluster, node, patched).await?;
        cluster.await_voting(node).await?;
        assert_eq!(cluster.get(node, "/page").await?.body(), "kept");
    }

    // Node 2 misses the change, and then meets peers that its outdated policy rejects.
    cluster.kill(2..3).await?;
    set(&cluster, &["both", "--force"]).await?;
    let count =
        |status: AttestationStatus| Some(status.in_force.policy.measurements.len().to_string());
    for node in [0, 1] {
        await_status_text(&cluster, node, "3", count).await?;
    }
    assert!(cluster.troika(&["attest", "policy"]).await?.contains(&hex::encode(NEW.0)));
    let upgraded = machine(|one| {
        (one.trusted.measurement, one.trusted.version, one.replica.version) = (NEW, 2, 2)
    });
    cluster.kill(0..2).await?;
    for node in &cluster.file.nodes {
        upgraded.save(&node.dir)?;
    }
    cluster.restart(cluster.nodes())?;
    for node in cluster.nodes() {
        cluster.await_voting(node).await?;
        assert_eq!(cluster.get(node, "/page").await?.body(), "kept");
        assert!(cluster.status(node).await?.alarms.is_empty());
    }

    // This policy does not affect the running cluster, but prevents it from restarting.
    set(&cluster, &["policy.toml", "--force"]).await?;
    for node in cluster.nodes() {
        await_status_text(&cluster, node, "2", count).await?;
        assert_eq!(cluster.get(node, "/page").await?.body(), "kept");
    }
    cluster.kill(cluster.nodes()).await?;
    cluster.restart(cluster.nodes())?;
    await_status_text(&cluster, 0, "its measurement b1b1", |mut status| {
        status.refused.remove(&NodeId(2))
    })
    .await?;
    eventually(async || set(&cluster, &["new", "--without-quorum"]).await).await?;
    cluster.await_voting(0).await?;
    assert_eq!(cluster.get(0, "/page").await?.body(), "kept");
    Ok(())
}

#[tokio::test]
async fn an_upgrade_allows_a_measurement_can_be_undone_and_then_revokes_the_old_release()
-> TestResult {
    let (mut cluster, _pccs) = start().await?;
    let upgraded = machine(|one| {
        (one.trusted.measurement, one.trusted.version, one.replica.version) = (NEW, 2, 2)
    });
    cluster.troika(&["upgrade", "allow", "--mrenclave", &hex::encode(NEW.0)]).await?;
    for machine in [upgraded, MockMachine::GOOD] {
        machine.save(&cluster.file.nodes[2].dir)?;
        cluster.troika(&["upgrade", "restart", "--node", "2"]).await?;
        let running = cluster.status(2).await?.attestation.claims.enclaves;
        assert_eq!(running.into_values().collect::<Vec<_>>(), [machine.trusted, machine.replica]);
        // This makes the node seal its state again, which the old version must still be able to
        // unseal.
        cluster.troika(&["recovery", "create"]).await?;
        cluster.troika(&["status"]).await?;
    }
    cluster.file.nodes.iter().try_for_each(|node| upgraded.save(&node.dir))?;
    cluster.troika(&["upgrade", "restart"]).await?;
    cluster.troika(&["upgrade", "finish"]).await?;
    cluster.troika(&["status"]).await?;

    restart_as(&mut cluster, 2, machine(|one| (one.trusted.version, one.replica.version) = (2, 2)))
        .await?;
    assert_last_node_is_rejected(&cluster, "its measurement a1a1").await?;
    assert_eq!(cluster.get(0, "/page").await?.body(), "kept");
    restart_as(&mut cluster, 2, MockMachine::GOOD).await?;
    cluster.await_log(2, "sealed at security version 2, and this enclave has only 1").await
}
