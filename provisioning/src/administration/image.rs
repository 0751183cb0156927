//! `troika upgrade image`: updates appliances one at a time.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper::Method;
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};
use troika_agent::installer::Machine;
use troika_api::{AdminAction, CommandResult, routes};
use troika_machine::UpdateManifest;

use super::retry::retry_while_busy;
use super::upgrade::{allow_enclaves, await_ready};
use crate::commands::file_body;
use crate::{AdminClient, AgentClient, MemberStatus, NodeEntry, print_note};

/// Long enough for two boots with a failed trial between them.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(1800);
const PAUSE: Duration = Duration::from_secs(1);

/// Returns the release's name. Nodes that already run it are skipped, so this can be repeated.
pub async fn update(admin: &mut AdminClient, path: &Path, ids: &[u8]) -> Result<String> {
    let read = || UpdateManifest::read_unverified(&mut BufReader::new(File::open(path)?));
    let manifest = read().with_context(|| format!("cannot use {}", path.display()))?;
    let MemberStatus { node, cluster, .. } = admin.await_quorum().await?;
    let (wanted, mode) = (manifest.mode, node.mode);
    ensure!(wanted == mode, "the update is for {wanted} mode, and the cluster runs in {mode}");

    for &id in ids {
        let entry = admin.file.nodes.get(usize::from(id)).cloned();
        let entry = entry.with_context(|| format!("there is no node {id}"))?;
        let update = async {
            if machine(admin, &entry).await?.release != manifest.release {
                let route = stage(admin, &entry, path, &manifest).await?;
                allow_enclaves(admin, &manifest.all_enclaves(), vec![]).await?;
                await_ready(admin, Some(id)).await?;
                connect(admin, &entry).await?.call::<Machine>(Method::POST, &route).await?;
                print_note(format_args!("Node {id} reboots."));
            }
            await_trial(admin, &entry, &manifest.release).await
        };
        update.await.with_context(|| format!("node {id} is not updated"))?;
        admin.await_all_voting(cluster.term).await?;
        print_note(format_args!("Node {id} votes, as release {}.", manifest.release));
    }
    Ok(manifest.release)
}

async fn connect(admin: &AdminClient, entry: &NodeEntry) -> Result<AgentClient> {
    retry_while_busy(async || admin.connect(entry).await).await
}

async fn machine(admin: &AdminClient, entry: &NodeEntry) -> Result<Machine> {
    let machine: Option<_> =
        connect(admin, entry).await?.call(Method::GET, routes::MACHINE).await?;
    machine.context("it is not an appliance; use `troika upgrade restart` for it")
}

/// Uploads the update to the node's spare partition, and returns the route that boots it.
async fn stage(
    admin: &AdminClient,
    entry: &NodeEntry,
    path: &Path,
    manifest: &UpdateManifest,
) -> Result<String> {
    let MemberStatus { mut agent, cluster, .. } =
        admin.fetch_status(connect(admin, entry).await?, true).await?;
    let signed = admin.sign_next(&cluster, AdminAction::Update { root: manifest.root_sha256 })?;
    let CommandResult::Update { ticket } = agent.send(&signed).await? else {
        bail!("the node did not return a ticket")
    };

    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let progress = ProgressBar::new(length >> 10);
    let kib = progress.clone();
    let body = file_body(file, move |bytes| kib.inc(bytes >> 10));
    let route = format!("{}{ticket}", routes::UPDATES);
    let sent = agent.upload(&route, length, body).await;
    progress.finish_and_clear();
    sent.map(|()| route)
}

async fn await_trial(admin: &AdminClient, entry: &NodeEntry, release: &str) -> Result<()> {
    let deadline = Instant::now() + TRIAL_TIMEOUT;
    while Instant::now() < deadline {
        match machine(admin, entry).await {
            Ok(machine) if machine.release == release && !machine.is_on_trial => return Ok(()),
            Ok(Machine { failed_release: Some(_), release: old, .. }) => {
                let old = old.escape_debug();
                bail!("{release} did not come up, so it has fallen back to {old}")
            }
            _ => sleep(PAUSE).await,
        }
    }
    bail!("it has not come back in 30 minutes; its screen says why")
}
