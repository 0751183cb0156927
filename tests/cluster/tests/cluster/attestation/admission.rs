//! Which nodes get the cluster's secret, and which are let in again.

use super::*;

#[tokio::test]
async fn the_founder_draws_no_secret_for_a_charter_with_an_unfit_node() -> Outcome {
    let (_sandbox, options, _pccs, plan) = prepare()?;
    let administrator =
        SigningKey::from_pem(&std::fs::read(options.dir.join("administrator-key.pem"))?)?;
    let policy = plan.terms().policy.clone();
    let console =
        async |config: &NodeConfig| Agent::reach(&format!("https://{}", config.console)).await;
    let launch = async |dir: &Path, config: &NodeConfig| {
        config.save(dir)?;
        let agent = Cluster::node(dir)?;
        anyhow::Ok((agent, eventually(async || console(config).await).await?.info.evidence))
    };
    let mut good = Vec::new();
    for (dir, config) in &plan.nodes {
        good.push(launch(dir, config).await?);
    }
    let found = async |last: Evidence, policy: &Policy| {
        let members = vec![good[0].1.clone(), good[1].1.clone(), last];
        let anywhere = Addresses { peer: "localhost:1".into(), ..Addresses::default() };
        let draft = ClusterSpec {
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
            inheritance: None,
        };
        let signed = sign(&administrator, None, 0, Action::Found(Box::new(draft)))?;
        console(&plan.nodes[0].1).await?.send(&signed).await.map(drop)
    };

    let simulated = (Machine::GOOD, Mode::SgxSim, "it runs in sgx-sim mode, and only sgx will do");
    let other_signer = machine(|one| (one.trusted.signer, one.replica.signer) = (NEW, NEW));
    let unfit = UNFIT.map(|(spoil, reason)| (machine(spoil), Mode::Sgx, reason));
    for (index, (machine, mode, reason)) in (0..)
        .zip(unfit.into_iter().chain([simulated, (other_signer, Mode::Sgx, "its signer b1b1")]))
    {
        let (dir, mut config) = (
            options.dir.join(format!("unfit-{index}")),
            NodeConfig { mode, ..plan.nodes[2].1.clone() },
        );
        for (offset, address) in
            (0..).zip([&mut config.https, &mut config.console, &mut config.peer])
        {
            address.set_port(address.port() + 10 + 3 * index + offset);
        }
        std::fs::create_dir(&dir)?;
        machine.save(&dir)?;
        assert_fails(found(launch(&dir, &config).await?.1, &policy).await, reason);
    }
    let last = || good[2].1.clone();
    assert_fails(
        found(Evidence { collateral: Some(expired()), ..last() }, &policy).await,
        "node 2 is refused: the collateral expired at",
    );
    assert_fails(
        found(Evidence { quote: good[1].1.quote.clone(), ..last() }, &policy).await,
        "node 2 is refused: its quote was made for another key",
    );
    assert_fails(
        found(last(), &Policy { version_min: 2, ..policy.clone() }).await,
        "the lowest allowed is 2",
    );
    assert_fails(
        found(last(), &Policy { signers: Vec::new(), ..policy.clone() }).await,
        "must name a signer",
    );
    found(last(), &policy).await
}

#[tokio::test]
async fn a_node_is_examined_again_at_each_start() -> Outcome {
    let (mut cluster, _pccs) = start().await?;
    for (spoil, reason) in UNFIT {
        restart_as(&mut cluster, 2, machine(spoil)).await?;
        assert_last_is_kept_out(&cluster, reason).await?;
    }
    restart_as(&mut cluster, 2, machine(|one| one.replica.signer = NEW)).await?;
    cluster.await_log(2, "sign this one with the same key").await?;

    // The same folder under weaker rules, and the shipped programs with no enclave.
    let (dir, config) =
        (cluster.file.nodes[2].dir.clone(), NodeConfig::load(&cluster.file.nodes[2].dir)?);
    Machine::GOOD.save(&dir)?;
    for (weaker, words) in [
        (
            NodeConfig { mode: Mode::SgxSim, ..config.clone() },
            "created in sgx mode, and cannot run in sgx-sim mode",
        ),
        (
            NodeConfig { program: Some(built("troika-replica")?), ..config.clone() },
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
            let status = timeout(Duration::from_secs(60), Cluster::node(&dir)?.wait()).await;
            assert!(!status.expect("it runs under weaker rules")?.success());
            ensure!(cluster.log(2)?.contains(words), "{}", cluster.log(2)?);
            Ok(())
        })
        .await?;
    }
    config.save(&dir)?;
    cluster.revive(2..3)?;
    cluster.await_voting(2).await?;
    assert_eq!(cluster.get(2, "/page").await?.body(), "kept");
    // It can vote through one peer before the other has examined it again.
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
async fn under_splitbft_the_policy_holds_for_preparation_and_confirmation_too() -> Outcome {
    let (sandbox, options, pccs, _) = prepare_for(Protocol::SplitBft, &OLD_POLICY)?;
    let said = complaint(&mut Cluster::command_of(mock_sgx::PROGRAM, &options)?).await?;
    assert!(said.contains("must list their measurements too"), "{said}");
    drop((pccs, sandbox));

    let Machine { trusted, replica, preparation, confirmation, .. } = Machine::GOOD;
    let enclaves = [trusted, replica, preparation, confirmation];
    let (sandbox, options, _pccs, _) =
        prepare_for(Protocol::SplitBft, &enclaves.map(|one| one.measurement))?;
    let mut cluster = Cluster::start_by(mock_sgx::PROGRAM, options, sandbox).await?;
    assert!(cluster.status(0).await?.attestation.makeup.enclaves.into_values().eq(enclaves));

    restart_as(&mut cluster, 3, machine(|one| one.confirmation.measurement = NEW)).await?;
    await_words(&cluster, 0, "its measurement b1b1", |mut status| {
        status.refused.remove(&NodeId(3))
    })
    .await?;
    assert_eq!(cluster.put(0, "/page", "written meanwhile").await?, 201);
    assert_ne!(cluster.status(3).await?.phase, Phase::Voting);

    cluster.kill(3..4).await?;
    let dir = &cluster.file.nodes[3].dir;
    machine(|one| one.preparation.signer = NEW).save(dir)?;
    assert!(!Cluster::node(dir)?.wait().await?.success());
    assert!(cluster.log(3)?.contains("enclave of this one's signer"), "{}", cluster.log(3)?);
    Ok(())
}
