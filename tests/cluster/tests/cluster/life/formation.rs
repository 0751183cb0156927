//! Tests forming a cluster from unconfigured nodes.

use std::process::Stdio;
use std::time::Duration;

use tokio::time::timeout;
use troika_api::{MembershipState, PublicKey};
use troika_cluster_tests::fleet::{CONSOLE, Fleet, HTTPS, PEER};

use super::{ALL, PortForwarder};
use crate::{TestResult, assert_fails};

#[tokio::test]
async fn a_claim_needs_the_code_guesses_are_slowed_and_evidence_needs_approval() -> TestResult {
    let (fleet, spare) = (Fleet::blank(ALL.len() + 1).await?, ALL.len());
    let (code, mut agent) = (fleet.claim_code(spare).unwrap(), fleet.agent(spare).await?);
    assert!(std::fs::read_to_string(fleet.dir(spare).join("node.log"))?.contains(&code));
    for guess in 0..5 {
        assert_fails(
            agent.claim(&guess.to_string(), PublicKey([1; 32])).await,
            "not this node's claim code",
        );
    }
    assert_fails(agent.claim(&code, PublicKey([1; 32])).await, "too many wrong claim codes");
    assert_eq!(fleet.agent(spare).await?.info.membership, MembershipState::Unclaimed);

    let mut nodes: Vec<_> = ALL.iter().map(|machine| fleet.node_arg(*machine).unwrap()).collect();
    nodes[1].make_ascii_lowercase();
    nodes.extend(fleet.options.protocol.map(|protocol| format!("--protocol={protocol}")));
    let mode = agent.info.evidence.identity.mode;
    let policy = fleet
        .options
        .policy
        .as_ref()
        .map_or(String::new(), |path| format!(" --policy {}", path.display()));
    let create = format!("cluster create {} --mode {mode}{policy}", nodes.join(" "));
    assert_fails(
        fleet.troika(&create.replace(&nodes[2], nodes[2].split(',').next().unwrap())).await,
        "is unclaimed",
    );
    assert_fails(fleet.troika(&create.replace(&nodes[2], &nodes[0])).await, "are the same node");
    assert_fails(fleet.troika(&create).await, "pass --yes to approve");
    let code = fleet.claim_code(0).unwrap();
    assert_fails(
        fleet.agent(0).await?.claim(&code, PublicKey([1; 32])).await,
        "another administrator has claimed",
    );
    if mode != troika_api::Mode::Sgx {
        assert_fails(
            fleet.troika(&format!("cluster create {} --yes", nodes.join(" "))).await,
            "but sgx is required",
        );
    }

    std::fs::write(
        fleet.path("signers.toml"),
        fleet.spec_header()?.split_once("[policy]").unwrap().1,
    )?;
    let made = fleet
        .json(&format!(
            "cluster create {} --mode {mode} --policy signers.toml --yes --threshold 3 --shares 5",
            nodes.join(" ")
        ))
        .await?;
    assert_eq!(fleet.claim_code(0), None);
    assert_eq!(made["shares"].as_array().unwrap().len(), 5);
    assert_fails(fleet.agent(0).await?.claim(&code, PublicKey([1; 32])).await, "claimed already");
    assert_fails(
        fleet.troika(&format!("{create} --yes --cluster other/cluster.json")).await,
        "a member of another cluster",
    );
    fleet.put(1, "/page", "kept").await?;
    fleet.expect_page(&ALL, "/page", "kept").await
}

/// Kills `troika apply` after longer and longer delays, until a run completes.
async fn apply_with_interruptions(fleet: &Fleet) -> TestResult {
    for attempt in 0.. {
        let mut command = fleet
            .command("apply cluster.toml")?
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        match timeout(Duration::from_millis(10).mul_f64(1.15_f64.powi(attempt)), command.wait())
            .await
        {
            Ok(Ok(status)) if status.success() => break,
            // The command may have failed because the nodes were restarting.
            Ok(_) => assert!(attempt < 80, "{:?}", fleet.troika("apply cluster.toml").await),
            Err(_) => command.kill().await?,
        }
    }
    Ok(())
}

#[tokio::test]
async fn apply_can_be_interrupted_at_any_moment_and_run_again() -> TestResult {
    let mut fleet = Fleet::blank(ALL.len()).await?;
    fleet.write_spec("cluster.toml", &ALL, "")?;
    apply_with_interruptions(&fleet).await?;
    fleet.put(0, "/page", "kept").await?;
    assert_eq!(fleet.json("apply cluster.toml").await?["changed"], false);

    fleet.add(1).await?;
    let later = [&[0, ALL.len()], &ALL[2..]].concat();
    fleet.write_spec("cluster.toml", &later, "pillars = 1")?;
    apply_with_interruptions(&fleet).await?;
    let applied = fleet.json("apply cluster.toml").await?;
    assert_eq!(
        (&applied["changed"], &applied["term"], &applied["pillars"]),
        (&false.into(), &1.into(), &1.into())
    );
    fleet.kill(&[0, 1]).await?;
    fleet.expect_page(&later[1..], "/page", "kept").await
}

#[tokio::test]
async fn a_cluster_works_through_nat_and_behind_a_load_balancer() -> TestResult {
    let (fleet, mut router, mut text) =
        (Fleet::blank(ALL.len()).await?, PortForwarder::default(), String::new());
    for &machine in &*ALL {
        let outside = |offset| fleet.port(machine + 4, offset);
        for offset in [HTTPS, CONSOLE, PEER] {
            router.forward(outside(offset), vec![fleet.port(machine, offset)]).await?;
        }
        let ([url, console, peer], code) =
            ([HTTPS, CONSOLE, PEER].map(outside), fleet.claim_code(machine).unwrap());
        text += &format!(
            "[[nodes]]\nconsole = \"localhost:{console}\"\ncode = \"{code}\"\npeer = \"127.0.0.1:{peer}\"\nurl = \"https://localhost:{url}\"\n"
        );
    }
    std::fs::write(fleet.path("cluster.toml"), fleet.spec_header()? + &text)?;
    fleet.troika("apply cluster.toml").await?;
    fleet.put(0, "/page", "kept").await?;

    let mut file = fleet.file()?;
    for offset in [HTTPS, CONSOLE] {
        router
            .forward(
                fleet.port(8, offset),
                ALL.iter().map(|machine| fleet.port(*machine, offset)).collect(),
            )
            .await?;
    }
    for node in &mut file.nodes {
        [node.url, node.console] =
            [HTTPS, CONSOLE].map(|offset| format!("https://127.0.0.1:{}", fleet.port(8, offset)));
    }
    file.save_as(&fleet.path(".troika/cluster.json"))?;
    assert_eq!(fleet.json("status").await?["failures_tolerated"], 1);
    for line in ["token create reader", "backup file", "backup verify file"] {
        fleet.troika(line).await?;
    }
    assert_eq!(fleet.file()?, file);
    fleet.troika("cluster rotate").await?;
    fleet.expect_page(&ALL, "/page", "kept").await?;

    // The peers know only the forwarded ports.
    drop(router);
    troika_cluster_tests::eventually(async || {
        anyhow::ensure!(
            fleet.request(0, None, hyper::Method::GET, "/_troika/ready", "").await?.status() == 503
        );
        Ok(())
    })
    .await
}
