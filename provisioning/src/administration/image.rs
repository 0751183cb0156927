//! `troika upgrade image`.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};
use troika_agent::client::Body;
use troika_agent::installer::Machine;
use troika_api::{Action, CommandResult};
use troika_machine::Manifest;

use super::patience::outlast;
use super::upgrade::{admit, everyone};
use crate::NodeEntry;
use crate::admin_client::{AdminClient, Sighting};
use crate::agent::Agent;
use crate::commands::{next_chunk, remark};

/// For two boots and a failed trial between them.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(1800);
const PAUSE: Duration = Duration::from_secs(1);

/// Returns the release's name. Nodes that run it are passed over, so this can be run again.
pub async fn update(steward: &mut AdminClient, path: &Path, ids: &[u8]) -> anyhow::Result<String> {
    let read = || Manifest::read_unverified(&mut BufReader::new(File::open(path)?));
    let manifest = read().with_context(|| format!("cannot use {}", path.display()))?;
    let Sighting { node, cluster, .. } = steward.await_quorum().await?;
    let (wanted, mode) = (manifest.mode, node.mode);
    ensure!(wanted == mode, "the update is for {wanted} mode, and the cluster runs in {mode}");

    for &id in ids {
        let entry = steward.file.nodes.get(usize::from(id)).cloned();
        let entry = entry.with_context(|| format!("there is no node {id}"))?;
        let update = async {
            if machine(steward, &entry).await?.release != manifest.release {
                let ticket = stage(steward, &entry, path, &manifest).await?;
                admit(steward, &manifest.all_enclaves(), vec![]).await?;
                everyone(steward, Some(id.into())).await?;
                reach(steward, &entry).await?.try_update(&ticket).await?;
                remark(format_args!("Node {id} reboots."));
            }
            await_verdict(steward, &entry, &manifest.release).await
        };
        update.await.with_context(|| format!("node {id} is not updated"))?;
        steward.settle(cluster.term).await?;
        remark(format_args!("Node {id} votes, as release {}.", manifest.release));
    }
    Ok(manifest.release)
}

async fn reach(steward: &AdminClient, entry: &NodeEntry) -> anyhow::Result<Agent> {
    outlast(async || steward.reach(entry).await).await
}

async fn machine(steward: &AdminClient, entry: &NodeEntry) -> anyhow::Result<Machine> {
    let machine = reach(steward, entry).await?.machine().await?;
    machine.context("it is no appliance; `troika upgrade restart` is for such a node")
}

/// Returns the ticket.
async fn stage(
    steward: &AdminClient,
    entry: &NodeEntry,
    path: &Path,
    manifest: &Manifest,
) -> anyhow::Result<String> {
    let Sighting { mut agent, cluster, .. } =
        steward.look(reach(steward, entry).await?, true).await?;
    let action = Action::Update { root: manifest.root_sha256 };
    let signed = steward.sign(cluster.serial.saturating_add(1), action)?;
    let CommandResult::Update { ticket } = agent.send(&signed).await? else {
        bail!("it gives no ticket")
    };

    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let progress = ProgressBar::new(length >> 10);
    let sent = agent.send_update(&ticket, length, body_of(file, progress.clone())).await;
    progress.finish_and_clear();
    sent.map(|()| ticket)
}

fn body_of(mut file: File, progress_kib: ProgressBar) -> Body {
    let chunks = std::iter::from_fn(move || {
        let chunk =
            next_chunk(&mut file).inspect(|chunk| progress_kib.inc(chunk.len() as u64 >> 10));
        chunk.map(|chunk| (!chunk.is_empty()).then(|| Frame::data(chunk.into()))).transpose()
    });
    StreamBody::new(stream::iter(chunks)).boxed_unsync()
}

async fn await_verdict(
    steward: &AdminClient,
    entry: &NodeEntry,
    release: &str,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + VERDICT_TIMEOUT;
    while Instant::now() < deadline {
        match machine(steward, entry).await {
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
