//! `troika etcd import`: copies the keys at one revision, applies the changes since, verifies the
//! result, and adds the leases. The cluster keeps the progress, so any machine can resume.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use troika_operations::kv::{IMPORT_ITEMS_MAX, ImportStep, LeaseId, Revision};

use super::source::{Compacted, Page, Source, SourceFlags};
use super::target::Target;
use crate::{print_line, print_note};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
const LEASE_CALLS_AT_ONCE: usize = 32;
/// For a lease that has ended at the source since the last imported revision.
const ENDED_TTL_SECONDS: u64 = 2;
const OTHER_SOURCE: &str =
    "an import from another etcd is unfinished; `troika etcd abort-import` ends it";

#[derive(Debug, thiserror::Error)]
#[error("cannot read from the source")]
struct SourceFailed;

pub async fn run(flags: &SourceFlags, mut target: Target, follows: bool) -> Result<()> {
    let source = Source::connect(flags).await?;
    begin(&source, &mut target).await?;
    copy(&source, &mut target).await?;
    let revision = catch_up(&source, &mut target).await?;
    if follows {
        print_note(format_args!(
            "Following the source from revision {revision}. To finish, stop its clients, press Ctrl-C, and run this again without --follow."
        ));
        return follow(flags, source, target).await;
    }
    let (keys, used_leases) = verify(&source, &mut target, revision).await?;
    let leases = add_leases(&source, &mut target, used_leases).await?;
    let newer = current_revision(&source).await?.saturating_sub(revision);
    target.finish(revision).await?;
    if newer > 0 {
        print_note(format_args!(
            "The source was still being written. Its last {newer} revisions are not imported."
        ));
    }
    print_line(format_args!(
        "Imported and verified {keys} keys and {leases} leases, up to revision {revision}."
    ))
}

/// Outlasts a restart of the source, and moves to another of its URLs if one stays down.
async fn follow(flags: &SourceFlags, mut source: Source, mut target: Target) -> Result<()> {
    loop {
        tokio::time::sleep(FOLLOW_INTERVAL).await;
        let Err(error) = catch_up(&source, &mut target).await else { continue };
        if !error.is::<SourceFailed>() || error.is::<Compacted>() {
            return Err(error);
        }
        print_note("Lost the source. Reconnecting.");
        let mut last_failure = String::new();
        source = loop {
            tokio::time::sleep(RECONNECT_INTERVAL).await;
            let connect = async {
                let source = Source::connect(flags).await?;
                source.header().await.map(|header| (source, header.cluster_id))
            };
            match connect.await.map_err(|error| format!("{error:#}")) {
                Ok((source, id)) if id == target.progress()?.source => break source,
                Ok(_) => bail!(OTHER_SOURCE),
                Err(why) if why == last_failure => {}
                Err(why) => {
                    print_note(format_args!("Still trying: {why}"));
                    last_failure = why;
                }
            }
        };
        print_note("Following the source again.");
    }
}

async fn begin(source: &Source, target: &mut Target) -> Result<()> {
    let header = source.header().await.context(SourceFailed)?;
    if target.progress.is_some() {
        print_note("Resuming the unfinished import.");
    } else {
        // The latest revision arrives as changes, so that a watch from it gets its deletions too.
        let latest = header.revision.cast_unsigned();
        let has_previous =
            latest > 1 && source.has_revision(latest - 1).await.context(SourceFailed)?;
        target
            .send(&ImportStep::Begin {
                source: header.cluster_id,
                revision: latest - u64::from(has_previous),
            })
            .await?;
    }
    ensure!(target.progress()?.source == header.cluster_id, OTHER_SOURCE);
    Ok(())
}

async fn copy(source: &Source, target: &mut Target) -> Result<()> {
    let progress = target.progress()?.clone();
    if progress.next.is_some() {
        return Ok(());
    }
    print_note(format_args!(
        "Copying the keys of revision {}. After an interruption, run this again.",
        progress.base
    ));
    let store = async |page: Page| target.copy(page.items, page.remaining == 0).await;
    for_each_page(source, progress.last_key, progress.base, store).await
}

/// Applies the changes up to the source's current revision, and returns the last that is applied.
async fn catch_up(source: &Source, target: &mut Target) -> Result<Revision> {
    let (mut next, latest) = (target.next()?, current_revision(source).await?);
    ensure!(
        next.revision <= latest + 1,
        "the source has gone back to revision {latest}. Run `troika etcd abort-import`, and import again"
    );
    if next.revision <= latest {
        let mut changes = source.changes(next.revision).await.context(SourceFailed)?;
        // An interrupted import may have applied a part of this revision.
        let mut applied = next.sub as usize;
        while next.revision <= latest || next.sub > 0 {
            let (mut items, is_whole) = changes.next().await.context(SourceFailed)?;
            applied -= items.drain(..applied.min(items.len())).len();
            next = target.apply(next, items, is_whole).await?;
        }
    }
    Ok(next.revision - 1)
}

/// Reads the source again. Returns the number of its keys, and the leases that they have.
async fn verify(
    source: &Source,
    target: &mut Target,
    revision: Revision,
) -> Result<(usize, BTreeSet<LeaseId>)> {
    print_note(format_args!("Verifying the keys of revision {revision}."));
    let (mut keys, mut hash, mut leases) = (0, 0u32, BTreeSet::new());
    let read = for_each_page(source, Bytes::new(), revision, async |Page { items, .. }| {
        keys += items.len();
        hash = items.iter().fold(hash, |sum, item| sum.wrapping_add(item.hash()));
        leases.extend(items.iter().map(|item| item.lease).filter(|lease| *lease != 0));
        Ok(())
    });
    let ((), imported) = tokio::try_join!(read, target.hash(revision))?;
    ensure!(
        imported == hash,
        "the imported keys differ from the source's. Run `troika etcd abort-import`, and import again"
    );
    Ok((keys, leases))
}

/// Each lease gets its whole TTL again, as after a change of etcd's leader.
async fn add_leases(
    source: &Source,
    target: &mut Target,
    mut ids: BTreeSet<LeaseId>,
) -> Result<usize> {
    ids.extend(source.leases().await.context(SourceFailed)?);
    for ids in Vec::from_iter(&ids).chunks(IMPORT_ITEMS_MAX) {
        let read = async |id: &&LeaseId| {
            anyhow::Ok((**id, source.ttl_seconds(**id).await?.max(ENDED_TTL_SECONDS)))
        };
        let leases = stream::iter(ids).map(read).buffered(LEASE_CALLS_AT_ONCE).try_collect();
        target.send(&ImportStep::Leases(leases.await.context(SourceFailed)?)).await?;
    }
    Ok(ids.len())
}

async fn current_revision(source: &Source) -> Result<Revision> {
    Ok(source.header().await.context(SourceFailed)?.revision.cast_unsigned())
}

/// Reads the next page while `handle` has the last one, under a progress bar.
async fn for_each_page(
    source: &Source,
    after: Bytes,
    revision: Revision,
    mut handle: impl AsyncFnMut(Page) -> Result<()>,
) -> Result<()> {
    let read = async |after: Option<Bytes>| match after {
        Some(after) => source.page(&after, revision).await.map(Some).context(SourceFailed),
        None => Ok(None),
    };
    let (mut next, bar) = (read(Some(after)).await?, ProgressBar::no_length());
    while let Some(page) = next {
        let keys = page.items.len() as u64;
        bar.set_length(bar.position() + keys + page.remaining);
        let after = page.items.last().filter(|_| page.remaining > 0).map(|item| item.key.clone());
        (next, ()) = tokio::try_join!(read(after), handle(page))?;
        bar.inc(keys);
    }
    bar.finish_and_clear();
    Ok(())
}
