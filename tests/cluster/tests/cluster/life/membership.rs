//! Replacing, adding, removing and moving nodes.

use anyhow::ensure;
use hyper::Method;
use troika_api::MembershipState;
use troika_cluster_tests::eventually;
use troika_cluster_tests::fleet::Fleet;
use troika_wire::Protocol;

use super::{ALL, copy};
use crate::{TestResult, assert_fails, random_bytes};

fn node_args(fleet: &Fleet, machines: impl Iterator<Item = usize>) -> String {
    machines.map(|machine| fleet.node_arg(machine).unwrap()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_cluster_grows_shrinks_and_shuts_out_a_removed_node_that_comes_back() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    fleet.put(0, "/large", random_bytes(1, 3 << 20)).await?;
    let writer = fleet.troika("token create writer --write").await?;
    let is_hybster = fleet.options.protocol.unwrap_or_default() == Protocol::Hybster;
    let grown = if is_hybster { 5 } else { 7 };
    let new = Vec::from_iter(ALL.len()..grown);
    fleet.add(new.len()).await?;
    let (invalid_resize, sizes) = match is_hybster {
        true => (format!("cluster add {} --yes", fleet.node_arg(3)?), "3, 5 or 7 nodes, not 4"),
        false => ("cluster remove 3".into(), "4 to 7 nodes, not 3"),
    };
    assert_fails(fleet.troika(&invalid_resize).await, sizes);
    fleet.write_spec("cluster.toml", &[&[0], &new[..]].concat(), "")?;
    assert_fails(fleet.troika("apply cluster.toml").await, "that would cost the quorum");
    let grow = format!("cluster add {} --yes", node_args(&fleet, new.iter().copied()));
    fleet.kill(&[1]).await?;
    assert_fails(fleet.troika(&grow).await, "node 1 is not ready");
    fleet.start(&[1]).await?;
    fleet.expect_page(&[1], "/page", "kept").await?;
    eventually(async || fleet.troika(&grow).await).await?;

    // The cluster now tolerates two failures.
    fleet.kill(&[0, 1]).await?;
    copy(&fleet.dir(0), &fleet.path("machine 0 as it was")).await?;
    fleet.put(3, "/later", "without two").await?;
    fleet.troika("cluster remove 0 1").await?;
    assert_eq!(
        fleet.file()?.nodes.iter().map(|node| (node.id, node.url.clone())).collect::<Vec<_>>(),
        (2..grown)
            .map(|machine| (machine as u8 - 2, fleet.url(machine).unwrap()))
            .collect::<Vec<_>>()
    );

    fleet.start(&[0, 1]).await?;
    for machine in [0, 1] {
        assert_eq!(
            fleet
                .request(machine, None, Method::GET, "/page", "")
                .await
                .map_or(503, |answer| answer.status().as_u16()),
            503
        );
        eventually(async || {
            ensure!(fleet.agent(machine).await?.info.membership == MembershipState::Removed);
            Ok(())
        })
        .await?;
    }
    assert_fails(
        fleet.troika(&format!("cluster replace 0 {} --yes", fleet.node_arg(0)?)).await,
        "was removed from its cluster",
    );
    fleet.kill(&[0]).await?;
    copy(&fleet.path("machine 0 as it was"), &fleet.dir(0)).await?;
    fleet.start(&[0]).await?;

    fleet.kill(&[2]).await?;
    fleet.expect_page(&[3, 4], "/large", random_bytes(1, 3 << 20)).await?;
    fleet.expect_page(&[3, 4], "/later", "without two").await?;
    assert_eq!(fleet.request(4, Some(&writer), Method::PUT, "/by-token", "").await?.status(), 201);
    assert_eq!(
        fleet
            .request(0, Some(&writer), Method::PUT, "/by-token", "")
            .await
            .map_or(503, |answer| answer.status().as_u16()),
        503
    );
    Ok(())
}

#[tokio::test]
async fn secrets_token_pillars_and_every_address_can_change() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    let old_token = fleet.file()?.token;
    assert_fails(fleet.troika("cluster pillars 17").await, "pillars must be from 1 to 16");
    if fleet.options.protocol == Some(Protocol::SplitBft) {
        assert_fails(fleet.troika("cluster pillars 3").await, "splitbft has no pillars");
        fleet.troika("cluster rotate").await?;
    } else {
        assert_eq!(fleet.json("cluster pillars 3").await?["pillars"], 3);
    }
    assert_eq!(fleet.json("cluster rotate --token").await?["term"], 2);
    assert_eq!(
        fleet.request(0, Some(&old_token), Method::PUT, "/page", "lost").await?.status(),
        401
    );
    fleet.put(1, "/later", "with the new token").await?;

    fleet.kill(&ALL).await?;
    for &machine in &*ALL {
        fleet.configure(machine, |config| {
            for address in [&mut config.https, &mut config.console, &mut config.peer] {
                address.set_port(address.port() + 5);
            }
            Ok(())
        })?;
    }
    fleet.start(&ALL).await?;
    fleet.troika(&format!("cluster addresses {}", node_args(&fleet, (0..ALL.len()).rev()))).await?;
    fleet.expect_page(&ALL, "/page", "kept").await?;
    fleet.expect_page(&ALL, "/later", "with the new token").await?;
    assert_eq!(fleet.json("audit --last 1").await?[0]["what"], "set the nodes' addresses");
    fleet.troika("token list").await.map(drop)
}

#[tokio::test]
async fn a_forced_start_runs_without_a_lost_node_which_is_then_replaced() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    assert_fails(fleet.troika("cluster start-without 2").await, "the cluster has a quorum");
    fleet.kill(&ALL).await?;
    let left = [&[0, 1], &ALL[3..]].concat();
    fleet.start(&left).await?;
    // An agent responds before its replica has read its files.
    let status = eventually(async || {
        let status = fleet.troika("status").await?;
        ensure!(!status.contains(" starting "), "{status}");
        ensure!(status.contains("a cold start waits for node 2"), "{status}");
        Ok(status)
    })
    .await?;
    assert!(status.contains("NOT serving"), "{status}");
    assert_fails(
        fleet.troika("cluster start-without 1 2").await,
        &format!("{} of the {} nodes must take part", left.len(), ALL.len()),
    );

    let proposed = fleet.json("cluster start-without 2").await?;
    assert_eq!(proposed["started"], false);
    assert_fails(
        fleet.troika(&format!("cluster start-without 2 --state-hash {}", "0".repeat(64))).await,
        "another state",
    );
    assert_eq!(fleet.json("status").await?["serving"], false);
    fleet
        .troika(&format!(
            "cluster start-without 2 --state-hash {}",
            proposed["state_hash"].as_str().unwrap()
        ))
        .await?;
    fleet.expect_page(&left, "/page", "kept").await?;
    assert!(fleet.troika("audit").await?.contains("started the cluster without node 2"));

    fleet.add(1).await?;
    fleet.troika(&format!("cluster replace 2 {} --yes", fleet.node_arg(ALL.len())?)).await?;
    fleet.kill(&[0]).await?;
    fleet.expect_page(&[1, ALL.len()], "/page", "kept").await
}

#[tokio::test]
async fn a_node_that_cannot_unseal_keeps_its_files_until_it_rejoins_from_its_peers() -> TestResult {
    // An enclave's sealing key comes from the processor, which a test cannot change.
    let mut fleet = Fleet::empty()?;
    fleet.options.enclave = Default::default();
    fleet.form().await?;
    let (secret, sealed) = (fleet.dir(2).join("host-secret"), fleet.dir(2).join("identity.sealed"));
    let own = std::fs::read(&secret)?;
    let another = std::fs::read(fleet.dir(0).join("host-secret"))?;
    for (processor, membership) in [
        (&another, MembershipState::Unclaimed),
        (&own, MembershipState::Member),
        (&another, MembershipState::Unclaimed),
    ] {
        fleet.kill(&[2]).await?;
        let before = std::fs::read(&sealed)?;
        std::fs::write(&secret, processor)?;
        fleet.start(&[2]).await?;
        assert_eq!(fleet.agent(2).await?.info.membership, membership);
        assert!(membership == MembershipState::Member || std::fs::read(&sealed)? == before);
    }
    let replace = format!("cluster replace 2 {} --yes", fleet.node_arg(2)?);
    fleet.troika(&replace).await?;
    assert_eq!(fleet.json(&replace).await?["changed"], false);
    fleet.kill(&[0]).await?;
    fleet.expect_page(&[1, 2], "/page", "kept").await
}
