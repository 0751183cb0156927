//! Scheduled backups. The node encrypts them, and the agent keeps the latest in its folder.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use troika_api::{EventKind, Schedule};
use troika_control::messages::AgentRequest;
use troika_wire::health::Phase;

use crate::disk_space::check_backup_fits;
use crate::folder::NodeFolder;
use crate::node::NodeHandle;

const INTERVAL: Duration = Duration::from_secs(1);
const RETRY_MAX: Duration = Duration::from_secs(600);
const EXTENSION: &str = "troika-backup";

pub async fn run(node: NodeHandle, dir: PathBuf, folder: &NodeFolder) -> ! {
    let (event_log, mut last) = (&folder.event_log, None);
    loop {
        sleep(INTERVAL).await;
        let metrics =
            node.metrics().await.ok().filter(|metrics| metrics.status.phase == Phase::Voting);
        let stored_bytes = metrics.as_ref().and_then(|one| one.status.storage.stored_bytes);
        // The size is unknown only just after a start, or while an older release's data is migrated.
        let stored_bytes = stored_bytes.unwrap_or(0);
        let Some(Schedule { every_seconds, keep }) = metrics.and_then(|metrics| metrics.schedule)
        else {
            continue;
        };
        if last.is_none() {
            last = Some(list_backups(&dir).await.pop().map_or(UNIX_EPOCH, |(time, _)| time));
        }
        let (now, every) = (SystemTime::now(), Duration::from_secs(every_seconds));
        // If the clock was set back, a backup is due, so that backups do not stop.
        if last.is_some_and(|last| now.duration_since(last).is_ok_and(|since| since < every)) {
            continue;
        }
        let check_fits =
            async |bytes| check_backup_fits(&folder.dir, &dir, stored_bytes, bytes).await;
        match write(&node, &dir, now, keep.into(), stored_bytes, check_fits).await {
            Ok(file) => {
                last = Some(now);
                event_log.record(EventKind::Backup { file });
            }
            Err(error) => {
                let failure = EventKind::BackupFailed { error: format!("{error:#}") };
                tracing::warn!("{failure}");
                event_log.record(failure);
                sleep(every.min(RETRY_MAX)).await;
            }
        }
    }
}

/// Returns the file's name.
async fn write(
    node: &NodeHandle,
    dir: &Path,
    now: SystemTime,
    keep: usize,
    expected_bytes: u64,
    check_fits: impl AsyncFn(u64) -> Result<()>,
) -> Result<String> {
    let name = format!("{}.{EXTENSION}", troika_attest::date(now).replace(':', "_"));
    let (temporary, path) = (dir.join("unfinished"), dir.join(&name));
    let fill = async {
        tokio::fs::create_dir_all(dir).await?;
        // Free what a crash or a lowered `keep` has left behind, before the space is measured.
        let mut file = tokio::fs::File::create(&temporary).await?;
        remove_oldest(dir, &path, keep.max(1)).await;
        check_fits(expected_bytes).await?;
        let ticket = node.request_text(AgentRequest::ScheduledBackup).await?;
        let mut chunks = pin!(node.clone().backup(ticket));
        while let Some(bytes) = chunks.try_next().await? {
            check_fits(bytes.len() as u64).await?;
            file.write_all(&bytes).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        tokio::fs::rename(&temporary, &path).await?;
        anyhow::Ok(tokio::fs::File::open(dir).await?.sync_all().await?)
    };
    let filled = fill.await;
    tokio::fs::remove_file(&temporary).await.ok();
    filled.with_context(|| format!("cannot write {name}"))?;
    remove_oldest(dir, &path, keep.saturating_sub(1)).await;
    Ok(name)
}

/// Leaves `new`, and the latest `keep` of the other backups.
async fn remove_oldest(dir: &Path, new: &Path, keep: usize) {
    let others = list_backups(dir).await.into_iter().rev().filter(|(_, other)| other != new);
    for (_, old) in others.skip(keep) {
        tokio::fs::remove_file(old).await.ok();
    }
}

/// Lists the scheduled backups, oldest first. Files with other names are ignored.
async fn list_backups(dir: &Path) -> Vec<(SystemTime, PathBuf)> {
    let Ok(mut entries) = tokio::fs::read_dir(dir).await else { return Vec::new() };
    let mut all = Vec::new();
    while let Ok(Some(entry)) = entries.next_entry().await {
        let name = entry.file_name().to_string_lossy().replace('_', ":");
        let stem = name.strip_suffix(EXTENSION);
        let time = stem.and_then(|stem| humantime::parse_rfc3339(stem.strip_suffix('.')?).ok());
        all.extend(time.map(|time| (time, entry.path())));
    }
    all.sort();
    all
}
