//! Tests which nodes receive the cluster's secret, and which are readmitted after a restart.

use super::*;

#[tokio::test]
async fn bootstrap_fails_if_a_node_does_not_meet_the_policy() -> TestResult {
    let (_sandbox, options, _pccs, plan) = prepare()?;
    let administrator =
        SigningKey::from_pem(&std::fs::read(options.dir.join("administrator-key.pem"))?)?;
    let policy = plan.policy.clone();
    let console = async |config: &NodeConfig| {
        AgentClient::connect(&format!("https://{}", config.console)).await
    };
    let launch = async |dir: &Path, config: &NodeConfig| {
        config.save(dir)?;
        let agent = Cluster::spawn_node(dir)?;
        anyhow::Ok((agent, eventually(async || console(config).await).await?.info.evidence))
    };
    let mut good = Vec::new();
    for (dir, config) in &plan.nodes {
        good.push(launch(dir, config).await?);
    }
    let bootstrap = async |last: Evidence, policy: &Policy| {
        let members = vec![good[0].1.clone(), good[1].1.clone(), last];
        let anywhere = Addresses { peer: "localhost:1".into(), ..Addresses::default() };
        let spec = ClusterSpec {
            administrator_name: "admin".into(),
            mode: Mode::Sgx,
            protocol: Default::default(),
            isolation: Isolation::Split,
            policy: policy.clone(),
            addresses: members
                .iter()
                .map(|one| (one.identity.node_key, anywhere.clone()))
                .collect(),
            members,
            settings: None,
            owner_token: Digest::default(),
            restore_keys: None,
        };
        let signed = sign(&administrator, None, 0, AdminAction::Bootstrap(Box::new(spec)))?;
        console(&plan.nodes[0].1).await?.send(&signed).await.map(drop)
    };

    let simulated =
        (MockMachine::GOOD, Mode::SgxSim, "it runs in sgx-sim mode, but sgx is required");
    let other_signer = machine(|one| (one.trusted.signer, one.replica.signer) = (NEW, NEW));
    let rejected = REJECTED_MACHINES.map(|(change, reason)| (machine(change), Mode::Sgx, reason));
    for (index, (machine, mode, reason)) in (0..)
        .zip(rejected.into_iter().chain([simulated, (other_signer, Mode::Sgx, "its signer b1b1")]))
    {
        let (dir, mut config) = (
            options.dir.join(format!("unfit-{index}")),
            NodeConfig { mode, etcd: None, ..plan.nodes[2].1.clone() },
        );
        for (offset, address) in
            (0..).zip([&mut config.https, &mut config.console, &mut config.peer])
        {
            address.set_port(address.port() + 10 + 3 * index + offset);
        }
        std::fs::create_dir(&dir)?;
        machine.save(&dir)?;
        assert_fails(bootstrap(launch(&dir, &config).await?.1, &policy).await, reason);
    }
    let last = || good[2].1.clone();
    assert_fails(
        bootstrap(Evidence { collateral: Some(expired_collateral()), ..last() }, &policy).await,
        "node 2 is refused: the collateral expired at",
    );
    assert_fails(
        bootstrap(Evidence { quote: good[1].1.quote.clone(), ..last() }, &policy).await,
        "node 2 is refused: its quote was made for another key",
    );
    assert_fails(
        bootstrap(last(), &Policy { version_min: 2, ..policy.clone() }).await,
        "the lowest allowed is 2",
    );
    assert_fails(
        bootstrap(last(), &Policy { signers: Vec::new(), ..policy.clone() }).await,
        "must name a signer",
    );
    bootstrap(last(), &policy).await
}

#[tokio::test]
async fn a_node_is_attested_again_at_each_start() -> TestResult {
    let (mut cluster, _pccs) = start().await?;
    for (change, reason) in REJECTED_MACHINES {
        restart_as(&mut cluster, 2, machine(change)).await?;
        assert_last_node_is_rejected(&cluster, reason).await?;
    }
    restart_as(&mut cluster, 2, machine(|one| one.replica.signer = NEW)).await?;
    cluster.await_log(2, "sign this one with the same key").await?;

    // Start the same folder with weaker settings, and with the shipped programs outside an enclave.
    let (dir, config) =
        (cluster.file.nodes[2].dir.clone(), NodeConfig::load(&cluster.file.nodes[2].dir)?);
    MockMachine::GOOD.save(&dir)?;
    for (weaker, words) in [
        (
            NodeConfig { mode: Mode::SgxSim, ..config.clone() },
            "created in sgx mode, and cannot run in sgx-sim mode",
        ),
        (
            NodeConfig { program: Some(binary_path("troika-replica")?), ..config.clone() },
            "does not run inside Occlum",
        ),
        (NodeConfig { program: None, ..config.clone() }, "sgx mode needs `bundle`"),
        (
            NodeConfig { isolation: Some(Isolation::Single), ..config.clone() },
            "created with another isolation",
        ),
    ] {
        weaker.save(&dir)?;
        eventually(async || {
            let status = timeout(Duration::from_secs(60), Cluster::spawn_node(&dir)?.wait()).await;
            assert!(!status.expect("it runs under weaker rules")?.success());
            ensure!(cluster.log(2)?.contains(words), "{}", cluster.log(2)?);
            Ok(())
        })
        .await?;
    }
    config.save(&dir)?;
    cluster.restart(2..3)?;
    cluster.await_voting(2).await?;
    assert_eq!(cluster.get(2, "/page").await?.body(), "kept");
    // The node can vote through one peer before the other has verified its new quote.
    eventually(async || {
        for node in cluster.nodes() {
            let status = cluster.status(node).await?.attestation;
            ensure!(status.refused.is_empty() && status.refused_by.is_empty(), "{status:?}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn under_splitbft_the_policy_holds_for_preparation_and_confirmation_too() -> TestResult {
    let (sandbox, options, pccs, _) = prepare_for(Protocol::SplitBft, &OLD_POLICY)?;
    let stderr = error_text(&mut Cluster::command_for(mock_sgx::PROGRAM, &options)?).await?;
    assert!(stderr.contains("must list their measurements too"), "{stderr}");
    drop((pccs, sandbox));

    let MockMachine { trusted, replica, preparation, confirmation, .. } = MockMachine::GOOD;
    let enclaves = [trusted, replica, preparation, confirmation];
    let (sandbox, options, _pccs, _) =
        prepare_for(Protocol::SplitBft, &enclaves.map(|one| one.measurement))?;
    let mut cluster = Cluster::start_program(mock_sgx::PROGRAM, options, sandbox).await?;
    assert!(cluster.status(0).await?.attestation.claims.enclaves.into_values().eq(enclaves));

    restart_as(&mut cluster, 3, machine(|one| one.confirmation.measurement = NEW)).await?;
    await_status_text(&cluster, 0, "its measurement b1b1", |mut status| {
        status.refused.remove(&NodeId(3))
    })
    .await?;
    assert_eq!(cluster.put(0, "/page", "written meanwhile").await?, 201);
    assert_ne!(cluster.status(3).await?.phase, Phase::Voting);

    cluster.kill(3..4).await?;
    let dir = &cluster.file.nodes[3].dir;
    machine(|one| one.preparation.signer = NEW).save(dir)?;
    assert!(!Cluster::spawn_node(dir)?.wait().await?.success());
    assert!(cluster.log(3)?.contains("enclave of this one's signer"), "{}", cluster.log(3)?);
    Ok(())
}
