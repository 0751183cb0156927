//! Tests a removed administrator against nodes that have not yet seen the removal.

use anyhow::ensure;
use troika_api::{AdminAction, Blob, KeyCommand, RISK, SiteCommand};
use troika_cluster_tests::eventually;
use troika_cluster_tests::fleet::Fleet;
use troika_provisioning::agent::{AgentClient, sign};
use troika_wire::NodeId;

use super::{ALL, copy, load_key};
use crate::{TestResult, assert_fails};

async fn with_bob() -> anyhow::Result<Fleet> {
    let fleet = Fleet::formed().await?;
    let public = fleet.troika("admin key bob.pem").await?;
    fleet.troika(&format!("admin add bob {public}")).await?;
    for &machine in &*ALL {
        let status = sign(
            &load_key(&fleet, "bob.pem")?,
            fleet.file()?.id,
            0,
            AdminAction::Status { fresh: true },
        )?;
        fleet.agent(machine).await?.send(&status).await?;
    }
    Ok(fleet)
}

#[tokio::test]
async fn a_removed_administrator_reads_nothing_through_a_node_that_was_rolled_back() -> TestResult {
    let mut fleet = with_bob().await?;
    let (bob, id) = (load_key(&fleet, "bob.pem")?, fleet.file()?.id);
    copy(&fleet.dir(2).join("identity.sealed"), &fleet.path("before")).await?;
    fleet.troika("admin remove bob").await?;
    let keys = KeyCommand::List { prefix: Blob(vec![]), after: Blob(vec![]) };
    let reads = [SiteCommand::Keys(keys), SiteCommand::ListTokens].map(AdminAction::Site);

    // Each read arrives while the node is alone, and waits until the other nodes form a quorum.
    let others: Vec<_> = ALL.iter().copied().filter(|machine| *machine != 2).collect();
    for read in reads.into_iter().chain([AdminAction::Audit { before: None }]) {
        fleet.kill(&ALL).await?;
        copy(&fleet.path("before"), &fleet.dir(2).join("identity.sealed")).await?;
        fleet.start(&[2]).await?;
        let (signed, url) = (sign(&bob, id, 0, read)?, fleet.agent(2).await?.url);
        let request = eventually(async || {
            let answer = AgentClient::connect(&url).await?.send(&signed).await;
            let why = format!("{:#}", answer.expect_err("a removed administrator got an answer"));
            ensure!(why.contains("not signed by an administrator"), why);
            Ok(())
        });
        tokio::try_join!(request, fleet.start(&others))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_removal_is_complete_only_when_every_node_has_it() -> TestResult {
    let mut fleet = with_bob().await?;
    let (bob, id) = (load_key(&fleet, "bob.pem")?, fleet.file()?.id);
    fleet.kill(&[2]).await?;
    fleet.put(0, "/page", "later").await?;
    for line in ["admin remove bob", "admin confirm"] {
        assert_fails(fleet.troika(line).await, "not complete: node 2");
    }
    assert_fails(
        fleet.troika("status --admin-key bob.pem").await,
        "not signed by an administrator",
    );

    // Node 2 has no quorum, but it can reach a node that has seen the removal.
    let others: Vec<_> = ALL.iter().copied().filter(|machine| ![1, 2].contains(machine)).collect();
    fleet.kill(&others).await?;
    fleet.start(&[2]).await?;
    let addresses =
        fleet.file()?.nodes.iter().map(|it| (it.key.unwrap(), it.addresses())).collect();
    let start =
        AdminAction::StartWithout { absent: vec![NodeId(1)], state_hash: None, risk: RISK.into() };
    for action in [start, AdminAction::SetAddresses(addresses)] {
        let refused = fleet.agent(2).await?.send(&sign(&bob, id, 1000, action)?).await;
        assert_fails(refused, "not signed by an administrator");
    }

    fleet.start(&others).await?;
    fleet.expect_page(&ALL, "/page", "later").await?;
    fleet.troika("admin confirm").await.map(drop)
}
