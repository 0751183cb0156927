//! Tests who may send commands to a cluster, and how they are audited.

use serde_json::json;
use troika_api::{AdminAction, AdminRights, Administrator, PublicKey, SignedCommand};
use troika_cluster_tests::fleet::Fleet;
use troika_platform::SigningKey;
use troika_provisioning::agent::sign;

use super::{ALL, share_flags};
use crate::{TestResult, assert_fails};

#[tokio::test]
async fn only_an_administrators_fresh_command_runs_and_each_is_logged() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    let key = SigningKey::from_pem(&std::fs::read(fleet.path(".troika/administrator-key.pem"))?)?;
    let public = fleet.troika("admin key viewer.pem").await?;
    fleet.troika(&format!("admin add viewer {public} --read-only")).await?;
    assert_eq!(fleet.json("status --admin-key viewer.pem").await?["serving"], true);
    fleet.troika("audit --admin-key viewer.pem").await?;
    for line in [
        &format!("admin add viewer {public}"),
        "cluster rotate",
        "backup file",
        "tls csr a.example",
        "upgrade restart",
    ] {
        assert_fails(
            fleet.troika(&format!("{line} --admin-key viewer.pem")).await,
            "viewer may only read",
        );
    }
    assert_fails(fleet.troika("admin remove admin").await, "no administrator who may make changes");

    let (cluster, serial) =
        (fleet.file()?.id, fleet.json("status").await?["cluster"]["serial"].as_u64().unwrap() + 1);
    let action = AdminAction::SetAdministrator(Administrator {
        name: "guest".into(),
        key: PublicKey([1; 32]),
        role: AdminRights::Admin,
    });
    let signed = sign(&key, cluster, serial, action.clone())?;
    let mut agent = fleet.agent(0).await?;
    assert_fails(agent.send(&json!({ "text": signed.text })).await, "not a signed command");
    assert_fails(
        agent
            .send(&SignedCommand { text: signed.text.replace("guest", "thief"), ..signed.clone() })
            .await,
        "signature is missing or wrong",
    );
    assert_fails(
        agent.send(&sign(&SigningKey::generate()?, cluster, serial, action.clone())?).await,
        "not signed by an administrator",
    );
    assert_fails(
        agent.send(&sign(&key, Some(Default::default()), serial, action)?).await,
        "another cluster",
    );
    agent.send(&signed).await?;
    assert_fails(fleet.agent(1).await?.send(&signed).await, "carried out already");
    fleet.troika("admin remove guest").await?;
    fleet.troika("admin remove viewer").await?;

    fleet.kill(&ALL).await?;
    fleet.start(&ALL).await?;
    fleet.expect_page(&ALL, "/page", "kept").await?;
    for &machine in &*ALL {
        assert_fails(fleet.agent(machine).await?.send(&signed).await, "the current serial is");
    }
    assert_fails(
        fleet.troika("status --admin-key viewer.pem").await,
        "not signed by an administrator",
    );
    assert_eq!(fleet.json("admin list").await?.as_array().unwrap().len(), 1);
    let log = fleet.json("audit").await?;
    let audit_events: Vec<_> = log
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["what"].as_str().unwrap().split(',').next().unwrap())
        .collect();
    assert_eq!(
        audit_events,
        [
            &*format!("founded the cluster with {} nodes", ALL.len()),
            "made new recovery shares",
            "made viewer a read-only administrator",
            "made guest an administrator",
            "removed the administrator guest",
            "removed the administrator viewer"
        ]
    );
    assert_eq!((&log[3]["by"], &log[3]["command"]), (&json!("admin"), &json!(signed.digest())));
    Ok(())
}

#[tokio::test]
async fn k_shares_replace_a_lost_key_and_fewer_or_replaced_ones_do_not() -> TestResult {
    let fleet = Fleet::formed().await?;
    let old = fleet.json("recovery create").await?;
    let new = fleet.json("recovery create --threshold 3 --shares 4").await?;
    std::fs::remove_file(fleet.path(".troika/administrator-key.pem"))?;
    assert_fails(fleet.troika("status").await, "an administrator's key is needed");

    let add = format!(
        "admin add admin {}",
        fleet.troika("admin key .troika/administrator-key.pem").await?
    );
    assert_fails(
        fleet.troika(&format!("{add} {}", share_flags(&new, &[0, 3, 3]))).await,
        "3 different shares are needed, not 2",
    );
    assert_fails(
        fleet.troika(&format!("{add} {}", share_flags(&old, &[0, 1]))).await,
        "not signed by an administrator",
    );
    fleet.troika(&format!("{add} {}", share_flags(&new, &[3, 0, 2]))).await?;
    assert_eq!(fleet.json("audit --last 1").await?[0]["by"], "the recovery shares");
    fleet.expect_page(&ALL, "/page", "kept").await
}
