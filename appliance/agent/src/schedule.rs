//! Scheduled backups. The node encrypts them, and the agent keeps the latest in its folder.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use troika_api::{EventKind, Schedule};
use troika_wire::health::Phase;

use crate::events::History;
use crate::node::Node;

const INTERVAL: Duration = Duration::from_secs(1);
const RETRY_MAX: Duration = Duration::from_secs(600);
const EXTENSION: &str = "troika-backup";

pub async fn keep_on(node: Rc<Node>, dir: PathBuf, history: &History) -> ! {
    let mut last = None;
    loop {
        sleep(INTERVAL).await;
        let figures =
            node.figures().await.ok().filter(|figures| figures.status.phase == Phase::Voting);
        let Some(Schedule { every_seconds, keep }) = figures.and_then(|figures| figures.schedule)
        else {
            continue;
        };
        if last.is_none() {
            last = Some(kept(&dir).await.pop().map_or(UNIX_EPOCH, |(time, _)| time));
        }
        let (now, every) = (SystemTime::now(), Duration::from_secs(every_seconds));
        // A clock that was set back must not end the backups.
        if last.is_some_and(|last| now.duration_since(last).is_ok_and(|since| since < every)) {
            continue;
        }
        match write(&node, &dir, now, keep.into()).await {
            Ok(file) => {
                last = Some(now);
                history.record(EventKind::Backup { file });
            }
            Err(error) => {
                let failure = EventKind::BackupFailed { error: format!("{error:#}") };
                tracing::warn!("{failure}");
                history.record(failure);
                sleep(every.min(RETRY_MAX)).await;
            }
        }
    }
}

/// Returns the file's name.
async fn write(
    node: &Rc<Node>,
    dir: &Path,
    now: SystemTime,
    keep: usize,
) -> anyhow::Result<String> {
    let name = format!("{}.{EXTENSION}", troika_attest::date(now).replace(':', "_"));
    let (draft, path) = (dir.join("unfinished"), dir.join(&name));
    let fill = async {
        tokio::fs::create_dir_all(dir).await?;
        let mut file = tokio::fs::File::create(&draft).await?;
        let mut pieces = pin!(node.clone().backup(node.begin_scheduled_backup().await?));
        while let Some(bytes) = pieces.try_next().await? {
            file.write_all(&bytes).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        tokio::fs::rename(&draft, &path).await?;
        anyhow::Ok(tokio::fs::File::open(dir).await?.sync_all().await?)
    };
    let filled = fill.await;
    tokio::fs::remove_file(&draft).await.ok();
    filled.with_context(|| format!("cannot write {name}"))?;
    let others = kept(dir).await.into_iter().rev().filter(|(_, other)| *other != path);
    for (_, old) in others.skip(keep.saturating_sub(1)) {
        tokio::fs::remove_file(old).await.ok();
    }
    Ok(name)
}

/// The oldest first. A file of any other name is left alone.
async fn kept(dir: &Path) -> Vec<(SystemTime, PathBuf)> {
    let (mut all, Ok(mut entries)) = (Vec::new(), tokio::fs::read_dir(dir).await) else {
        return Vec::new();
    };
    while let Ok(Some(entry)) = entries.next_entry().await {
        let name = entry.file_name().to_string_lossy().replace('_', ":");
        let time = name
            .strip_suffix(EXTENSION)
            .and_then(|stem| humantime::parse_rfc3339(stem.strip_suffix('.')?).ok());
        all.extend(time.map(|time| (time, entry.path())));
    }
    all.sort();
    all
}
