//! Tests disks that are inspected, rolled back, cloned and corrupted.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use tokio::process::Command;
use troika_agent::NodeConfig;
use troika_cluster_tests::{Cluster, eventually};
use troika_wire::NodeId;
use troika_wire::health::{Alarm, AlarmKind};

use crate::history::HistoryRecorder;
use crate::{TestResult, random_bytes};

const VICTIM: usize = 1;
const ONLY_VICTIM: std::ops::Range<usize> = VICTIM..VICTIM + 1;

fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn named(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let has_prefix =
        |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with(prefix);
    files(dir).into_iter().filter(has_prefix).collect()
}

async fn copy(from: &Path, to: &Path) -> TestResult {
    fs::remove_dir_all(to).ok();
    ensure!(Command::new("cp").arg("-a").arg(from).arg(to).status().await?.success());
    Ok(())
}

async fn await_alarm(cluster: &Cluster, kind: AlarmKind) -> TestResult {
    for node in [0, VICTIM] {
        eventually(async || {
            let status = cluster.status(node).await?;
            ensure!(
                status.alarms.contains(&Alarm { node: NodeId(VICTIM as u8), kind }),
                "{status:?}"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Stops f other nodes, so that every quorum needs the victim's replica.
async fn assert_repaired(cluster: &mut Cluster, history: &HistoryRecorder) -> TestResult {
    cluster.await_voting(VICTIM).await?;
    let others = cluster.nodes().len() - cluster.faults_tolerated()..cluster.nodes().len();
    cluster.kill(others.clone()).await?;
    history.await_service([VICTIM]).await?;
    cluster.restart(others)?;
    history.await_service(cluster.nodes()).await
}

/// Waits until the victim's database holds at least `bytes`.
async fn await_saved(cluster: &Cluster, bytes: u64) -> TestResult {
    eventually(async || {
        let blocks = named(&cluster.file.nodes[VICTIM].dir.join("data"), "blocks-");
        let sizes = blocks.iter().filter_map(|path| Some(path.metadata().ok()?.len()));
        ensure!(sizes.sum::<u64>() > bytes, "nothing is saved");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_page_name_or_token_can_be_read_in_a_nodes_folder() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let history = HistoryRecorder::record(&cluster);
    cluster.put(0, "/secret-name", "secret-text ".repeat(500_000)).await?;
    await_saved(&cluster, 5_000_000).await?;
    cluster.put(0, "/secret-name-2", "secret-text").await?;
    history.verify(&cluster).await?;
    cluster.kill(cluster.nodes()).await?;
    for path in files(&cluster.file.nodes[VICTIM].dir) {
        let text = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
        for secret in ["secret-", "/history/", &cluster.file.token] {
            assert!(!text.contains(secret), "{path:?} shows {secret}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_rolled_back_or_cloned_node_loses_no_writes() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let mut history = HistoryRecorder::record(&cluster);
    let (dir, old) =
        (cluster.file.nodes[VICTIM].dir.clone(), cluster.sandbox.dir.path().join("old"));
    history.await_service(cluster.nodes()).await?;
    cluster.kill(ONLY_VICTIM).await?;
    copy(&dir, &old).await?;
    cluster.restart(ONLY_VICTIM)?;
    assert_repaired(&mut cluster, &history).await?;

    cluster.kill(ONLY_VICTIM).await?;
    copy(&old, &dir).await?;
    cluster.restart(ONLY_VICTIM)?;
    await_alarm(&cluster, AlarmKind::RolledBack).await?;
    assert_repaired(&mut cluster, &history).await?;

    let mut config = NodeConfig::load(&old)?;
    config.etcd = None;
    for (offset, address) in (90..).zip([&mut config.https, &mut config.console, &mut config.peer])
    {
        address.set_port(cluster.sandbox.base_port + offset);
    }
    config.save(&old)?;
    history.add_clients(&cluster, 99, &format!("https://localhost:{}", config.https.port()));
    let starts =
        || anyhow::Ok(fs::read_to_string(old.join("node.log"))?.matches("recovered").count());
    let (starts_before, mut clone) = (starts()?, Cluster::spawn_node(&old)?);
    eventually(async || {
        ensure!(starts()? > starts_before, "the clone has not read its files");
        Ok(())
    })
    .await?;
    for _ in 0..20 {
        history.await_service([0, 2]).await?;
    }
    assert!(clone.try_wait()?.is_none());
    clone.kill().await?;
    history.verify(&cluster).await
}

#[tokio::test]
async fn a_node_with_corrupt_files_raises_an_alarm_and_is_repaired_or_refuses_to_start()
-> TestResult {
    let mut cluster = Cluster::start().await?;
    let (history, dir) =
        (HistoryRecorder::record(&cluster), cluster.file.nodes[VICTIM].dir.clone());
    let flip = |path: &Path| {
        let mut bytes = fs::read(path).unwrap();
        bytes.iter_mut().skip(20).step_by(3001).for_each(|byte| *byte ^= 1);
        fs::write(path, bytes).unwrap();
    };
    cluster.put(0, "/large", random_bytes(0, 6_000_000)).await?;

    for kind in ["log-", "state.db", "blocks-"] {
        await_saved(&cluster, 5_000_000).await?;
        cluster.kill(ONLY_VICTIM).await?;
        named(&dir, kind).iter().for_each(|path| flip(path));
        cluster.restart(ONLY_VICTIM)?;
        // Corruption in the database is detected only when it is read.
        eventually(async || {
            ensure!(*cluster.get(VICTIM, "/large").await?.body() == random_bytes(0, 6_000_000));
            Ok(())
        })
        .await?;
        await_alarm(&cluster, AlarmKind::Damaged).await?;
        assert_repaired(&mut cluster, &history).await?;
        assert!(!dir.join("damaged").exists());
    }

    cluster.kill(ONLY_VICTIM).await?;
    let small = ["identity.sealed", "replica.sealed", "host-secret"];
    for name in small.into_iter().filter(|name| *name == small[0] || dir.join(name).exists()) {
        flip(&dir.join(name));
        assert!(!Cluster::spawn_node(&dir)?.wait().await?.success());
        let error_text = match name {
            "host-secret" => "host-secret is damaged, or of a newer format",
            _ => "the sealed state is damaged",
        };
        assert!(cluster.log(VICTIM)?.trim_end().ends_with(error_text));
        flip(&dir.join(name));
    }
    cluster.restart(ONLY_VICTIM)?;
    history.verify(&cluster).await
}

#[tokio::test]
async fn a_replica_whose_state_diverges_is_outvoted_named_and_repaired() -> TestResult {
    let mut cluster = Cluster::start().await?;
    cluster.swap_program(VICTIM, "troika-diverging-replica").await?;
    let history = HistoryRecorder::record(&cluster);
    assert_eq!(cluster.put(0, "/page", "diverge").await?, 201);
    // The victim restarts when it detects the divergence, which may be during this read.
    let page = eventually(async || {
        let page = cluster.get(VICTIM, "/page").await?;
        ensure!(page.status() != 503, "it has not rejoined");
        Ok(page)
    });
    assert_eq!(page.await?.body(), "diverge");
    await_alarm(&cluster, AlarmKind::Diverged).await?;
    assert_repaired(&mut cluster, &history).await?;
    cluster.kill(0..1).await?;
    assert_eq!(cluster.get(VICTIM, "/page").await?.body(), "diverge");
    cluster.restart(0..1)?;
    history.verify(&cluster).await
}
