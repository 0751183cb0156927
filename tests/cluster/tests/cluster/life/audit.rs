//! Tests that the audit log has each site command and its outcome, however it was authenticated.

use serde_json::{Value, json};
use troika_api::{AdminAction, SiteCommand};
use troika_cluster_tests::fleet::Fleet;
use troika_provisioning::agent::sign;

use super::load_key;
use crate::{TestResult, assert_fails};

#[tokio::test]
async fn the_audit_log_records_the_outcome_of_signed_and_owner_commands() -> TestResult {
    let fleet = Fleet::formed().await?;
    let key = load_key(&fleet, ".troika/administrator-key.pem")?;
    let revoke = async || {
        let serial = fleet.json("status").await?["cluster"]["serial"].as_u64().unwrap() + 1;
        sign(
            &key,
            fleet.file()?.id,
            serial,
            AdminAction::Site(SiteCommand::RevokeToken("ci".into())),
        )
    };
    let too_early = revoke().await?;
    assert_fails(fleet.agent(0).await?.send(&too_early).await, "no token or host of that name");
    let token = fleet.troika("token create ci --write").await?;
    // When it is resent, the command is neither executed nor reported as successful.
    assert_fails(fleet.agent(1).await?.send(&too_early).await, "no token or host of that name");
    fleet.troika(&format!("site show --token {token}")).await?;

    let in_time = revoke().await?;
    fleet.agent(2).await?.send(&in_time).await?;
    assert_fails(fleet.agent(0).await?.send(&in_time).await, "carried out already");
    assert_fails(fleet.troika("token revoke ci").await, "no token or host of that name");
    assert_fails(fleet.troika(&format!("site show --token {token}")).await, "needs a token");
    for line in ["host add a.test", "settings --access-log on", "host remove a.test"] {
        fleet.troika(line).await?;
    }

    let log = fleet.json("audit --last 7").await?;
    let row = |one: &Value| json!([one["by"], one["what"], one["outcome"], one["reason"]]);
    let (owner, revoked) = ("the owner's token", "ordered the token \"ci\" revoked");
    let missing = "There is no token or host of that name.";
    assert_eq!(
        Value::from_iter(log.as_array().unwrap().iter().map(row)),
        json!([
            ["admin", revoked, "refused", missing],
            [owner, "ordered a token \"ci\", to write pages in / of every site", "done", null],
            ["admin", revoked, "done", null],
            [owner, revoked, "refused", missing],
            [owner, "ordered the host \"a.test\"", "done", null],
            [owner, "ordered the settings access_log = true", "done", null],
            [owner, "ordered the host \"a.test\" removed, with its site and apps", "done", null],
        ])
    );
    assert_eq!(log[2]["command"], json!(in_time.digest()));
    Ok(())
}
