//! Tests that data stored by an earlier release opens intact. The samples are in
//! tests/fixtures/format-1.

mod items;
mod sample;
mod session;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;
use troika_agent::{DATA, NodeConfig, REPLICA_SEALED, SEALED};
use troika_cluster_tests::fleet::{ALL, Fleet};
use troika_cluster_tests::{Cluster, Sandbox, binary_path, eventually};

use self::items::OldRevisions;
use self::sample::{DevFolder, ExpectedData, recovery};
use self::session::ClusterClient;
use crate::TestResult;

/// Longer than a node waits before it saves its state.
const SETTLING_TIME: Duration = Duration::from_secs(4);

async fn assert_opens_intact(name: &str) -> TestResult {
    let sandbox = Sandbox::new()?;
    let DevFolder { options, nodes, expected } = DevFolder::unpack(name, &sandbox).await?;
    let mut cluster = Cluster::start_program("troika", options.clone(), sandbox).await?;
    for (dir, node) in nodes.iter().zip(&expected.nodes) {
        assert!(node.saved.epoch < node.recovered.epoch && node.recovered.replayed > 0);
        assert_eq!(recovery(dir).await?, node.recovered, "{}", dir.display());
    }
    let session = ClusterClient::open(&options.dir.join("cluster.json"))?;
    items::check_stored(&session, &expected, OldRevisions::Kept).await?;
    items::change(&session, &expected).await?;
    assert_no_repair(&session, &nodes).await?;

    cluster.kill(cluster.nodes()).await?;
    let (_, sandbox) = cluster.stop(Signal::SIGTERM).await?;
    let _cluster = Cluster::start_program("troika", options, sandbox).await?;
    items::check_changed(&session, &expected).await?;
    assert_no_repair(&session, &nodes).await
}

/// A node that has moved bad data aside raises an alarm, which remains after the files are gone.
async fn assert_no_repair(session: &ClusterClient, nodes: &[PathBuf]) -> TestResult {
    for (node, dir) in nodes.iter().enumerate() {
        let status = session.status(node).await?;
        assert!(status.alarms.is_empty() && status.disk_error.is_none(), "{status:?}");
        assert!(!dir.join("damaged").exists() && !dir.join("diverged").exists());
    }
    let events = session.json(&["events", "--last", "1000"]).await?;
    let kinds: Vec<_> = events.as_array().unwrap().iter().map(|event| &event["kind"]).collect();
    assert!(!kinds.is_empty() && kinds.iter().all(|kind| *kind != "alarm"), "{events}");
    Ok(())
}

#[tokio::test]
async fn a_killed_hybster_cluster_opens_intact() -> TestResult {
    assert_opens_intact("hybster").await
}

#[tokio::test]
async fn a_killed_splitbft_cluster_opens_intact() -> TestResult {
    assert_opens_intact("splitbft").await
}

#[tokio::test]
async fn the_old_data_is_kept_while_a_replay_differs_in_one_byte() -> TestResult {
    let sandbox = Sandbox::new()?;
    let DevFolder { options, nodes, expected } = DevFolder::unpack("hybster", &sandbox).await?;
    let (correct, program) =
        (NodeConfig::load(&nodes[2])?, binary_path("troika-diverging-replica")?);
    NodeConfig { program: Some(program), ..correct.clone() }.save(&nodes[2])?;
    let mut running: Vec<_> = nodes.iter().map(|dir| Cluster::spawn_node(dir).unwrap()).collect();
    for (dir, node) in nodes.iter().zip(&expected.nodes) {
        assert_eq!(recovery(dir).await?.order, node.recovered.order);
    }
    sleep(2 * SETTLING_TIME).await;
    // A cluster that had started would have deleted the old databases by now.
    assert!(nodes.iter().all(|dir| dir.join(DATA).join("state.db").exists()));

    for node in &mut running {
        node.kill().await?;
    }
    correct.save(&nodes[2])?;
    let _cluster = Cluster::start_program("troika", options.clone(), sandbox).await?;
    let session = ClusterClient::open(&options.dir.join("cluster.json"))?;
    let is_deleted = |dir: &PathBuf| !dir.join(DATA).join("state.db").exists();
    eventually(async || nodes.iter().all(is_deleted).then_some(()).context("old data remains"))
        .await?;
    items::check_stored(&session, &expected, OldRevisions::Kept).await
}

#[tokio::test]
async fn a_backup_restores_intact() -> TestResult {
    let mut fleet = Fleet::blank(ALL.len()).await?;
    let expected = ExpectedData::unpack("backup", &fleet.path("")).await?;
    let shares = std::fs::read_dir(fleet.path("shares"))?.take(2);
    let shares = shares.map(|it| format!("--share shares/{}", it.unwrap().file_name().display()));
    let shares = shares.collect::<Vec<_>>().join(" ");
    let verified = fleet.troika(&format!("backup verify backup {shares}")).await?;
    assert!(verified.contains("entries decrypt"), "{verified}");
    fleet.write_spec("cluster.toml", &ALL, "")?;
    fleet.troika(&format!("restore backup --into cluster.toml {shares}")).await?;

    fleet.expect_page(&ALL, "/", "saved live").await?;
    let session = ClusterClient::open(&fleet.path(".troika/cluster.json"))?;
    items::check_stored(&session, &expected, OldRevisions::Compacted).await?;
    items::change(&session, &expected).await?;
    let nodes: Vec<_> = ALL.iter().map(|machine| fleet.dir(*machine)).collect();
    assert_no_repair(&session, &nodes).await?;

    fleet.kill(&ALL).await?;
    fleet.start(&ALL).await?;
    fleet.expect_page(&ALL, "/", "saved previous").await?;
    items::check_changed(&session, &expected).await?;
    assert_no_repair(&session, &nodes).await
}

fn stored_files(node: &Path) -> anyhow::Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut paths = vec![node.join(SEALED), node.join(REPLICA_SEALED), node.join("host-secret")];
    paths.retain(|path| path.exists());
    for entry in std::fs::read_dir(node.join(DATA))? {
        paths.push(entry?.path());
    }
    paths.into_iter().map(|path| Ok((path.clone(), std::fs::read(path)?))).collect()
}

/// The files must not change, so that the old release can still open them if the upgrade is
/// cancelled.
async fn assert_files_unchanged(name: &str, has_older_peers: bool) -> TestResult {
    let sandbox = Sandbox::new()?;
    let dir = DevFolder::unpack(name, &sandbox).await?.nodes.remove(1);
    let (before, peer) = (stored_files(&dir)?, NodeConfig::load(&dir)?.peer);
    let mut node = Cluster::spawn_node(&dir)?;
    let log = || std::fs::read_to_string(dir.join("node.log"));
    eventually(async || {
        let mut call = TcpStream::connect(peer).await?;
        if has_older_peers {
            call.write_all(b"TROIKA\x00\x01\x00").await?;
            ensure!(log()?.contains("older release"), "{}", log()?);
        }
        Ok(())
    })
    .await?;
    sleep(SETTLING_TIME).await;
    assert!(node.try_wait()?.is_none(), "{}", log()?);
    assert_eq!(log()?.contains("older release"), has_older_peers, "{}", log()?);
    let after = stored_files(&dir)?;
    let paths = before.keys().chain(after.keys());
    let changed: Vec<_> = paths.filter(|path| before.get(*path) != after.get(*path)).collect();
    assert!(changed.is_empty(), "{changed:?}");
    Ok(())
}

#[tokio::test]
async fn a_node_without_peers_does_not_change_its_files() -> TestResult {
    assert_files_unchanged("hybster", false).await?;
    assert_files_unchanged("splitbft", false).await
}

#[tokio::test]
async fn a_node_with_older_peers_logs_it_and_does_not_change_its_files() -> TestResult {
    assert_files_unchanged("hybster", true).await?;
    assert_files_unchanged("splitbft", true).await
}
