//! Tests a rolling upgrade to a release with a higher level (cluster version). The `attestation`
//! tests cover the change of measurements.

use std::collections::BTreeSet;
use std::time::Duration;

use troika_agent::NodeConfig;
use troika_cluster_tests::fleet::Fleet;
use troika_cluster_tests::{Cluster, alter};
use troika_wire::level::LEVEL;

use super::ALL;
use crate::{TestResult, assert_fails};

#[tokio::test]
async fn old_and_new_lead_in_turn_and_a_node_can_go_back_until_the_level_is_raised() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    let old = NodeConfig::load(&fleet.dir(0))?;
    let upgrade = |fleet: &Fleet, machine| {
        fleet.configure(machine, |config| alter(config, "troika-next-release"))
    };
    upgrade(&fleet, 0)?;
    let busy_node = fleet.stall_agent(1, Duration::from_secs(7));
    tokio::try_join!(busy_node, fleet.troika("upgrade restart --node 0"))?;
    assert_fails(fleet.troika("upgrade finish").await, "run different releases");

    // The leader changes with each admission.
    let mut leading_levels = BTreeSet::new();
    for round in 0.. {
        let nodes = &fleet.json("status").await?["nodes"];
        leading_levels.extend(
            nodes[0]["leader"]
                .as_u64()
                .and_then(|id| nodes[id as usize]["release"]["level"].as_u64()),
        );
        fleet.put(round % 3, "/mixed", format!("stage 1, round {round}")).await?;
        fleet.expect_page(&ALL, "/mixed", format!("stage 1, round {round}")).await?;
        if leading_levels.len() == 2 {
            break;
        }
        assert!(round < 8);
        fleet.troika("upgrade restart --node 2").await?;
    }
    old.save(&fleet.dir(0))?;
    fleet.troika("upgrade restart --node 0").await?;
    assert_eq!(fleet.json("status").await?["nodes"][0]["release"]["level"], LEVEL);

    ALL.iter().try_for_each(|machine| upgrade(&fleet, *machine))?;
    fleet.troika("upgrade restart").await?;
    fleet.put(0, "/before", "stage 1").await?;
    assert_eq!(fleet.json("upgrade finish").await?["level"], LEVEL + 1);
    fleet.put(0, "/after", "stage 1").await?;
    assert_eq!(fleet.json("status").await?["warnings"], serde_json::json!([]));

    fleet.kill(&[0]).await?;
    assert_fails(fleet.troika("upgrade restart --node 1").await, "node 0 does not vote");
    let new = NodeConfig::load(&fleet.dir(0))?;
    old.save(&fleet.dir(0))?;
    assert!(!Cluster::spawn_node(&fleet.dir(0))?.wait().await?.success());
    assert!(std::fs::read_to_string(fleet.dir(0).join("node.log"))?.contains(&format!(
        "the cluster runs at level {}, and this release only up to {LEVEL}",
        LEVEL + 1
    )));
    new.save(&fleet.dir(0))?;
    fleet.start(&[0]).await?;
    for (path, body) in [("/page", "kept"), ("/before", "stage 1"), ("/after", "stage 2")] {
        fleet.expect_page(&ALL, path, body).await?;
    }
    Ok(())
}
