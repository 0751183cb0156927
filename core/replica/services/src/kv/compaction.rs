//! Compacts history. Compacted revisions are rejected at once, but are freed a minute later and
//! incrementally, so that long reads and watches in progress can finish.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use troika_operations::kv::{HistoryPosition, KvError, Revision};
use troika_wire::bundle::UnixMs;

use super::Result;
use super::mvcc::{KeyChange, KeyVersion, MvccMetadata, MvccStore, ReplacedVersion};
use crate::ensure;
use crate::storage::{Key, clock, disks};

const GRACE_MS: UnixMs = 60_000;
/// At level 3, samples were in agreed time, and moved along when that jumped by more than this.
const LEVEL_3_JUMP_MS: UnixMs = 30_000;
const LEVEL_3_UPDATE_MS: UnixMs = 10_000;
const SKIPPED_REVISIONS_MIN: Revision = 1_000_000_000;
const SAMPLES_PER_HISTORY: u64 = 10;
/// The grace period while the store is full.
const SHORT_GRACE_MS: UnixMs = 2000;
const SWEPT_CHANGES_AT_ONCE: usize = 256;
const SWEPT_BYTES_AT_ONCE: u32 = 4 << 20;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub history_seconds: u64,
    /// The revision at some past times of the expiry clock, oldest first.
    samples: VecDeque<(UnixMs, Revision)>,
    /// When the pending compaction was noticed, and the next `oldest_revision`.
    pending_compaction: Option<(UnixMs, Revision)>,
    /// Level 3 detected jumps by this recent time. It is 0 otherwise.
    level_3_time: UnixMs,
}

impl Retention {
    pub fn load(mvcc: &MvccStore) -> Self {
        let first = Self { history_seconds: 3600, ..Self::default() };
        mvcc.batch.peek(Key::Retention).unwrap_or(first)
    }

    /// Also moves the times that level 3 left to the expiry clock, once.
    fn follow_level_3_time(&mut self, now: UnixMs, is_level_3: bool) {
        let step_ms = now.saturating_sub(self.level_3_time);
        if step_ms > LEVEL_3_JUMP_MS && (is_level_3 || self.level_3_time > 0) {
            for (since, _) in self.samples.iter_mut().chain(&mut self.pending_compaction) {
                *since = since.saturating_add(step_ms);
            }
        }
        if !is_level_3 || step_ms >= LEVEL_3_UPDATE_MS {
            self.level_3_time = if is_level_3 { now } else { 0 };
        }
    }
}

pub fn check_readable(head: &MvccMetadata, revision: Revision) -> Result<()> {
    match head.compacted {
        _ if revision > head.revision => Err(KvError::FutureRevision),
        Some(compacted) if revision < compacted => Err(KvError::Compacted(compacted)),
        _ => Ok(()),
    }
}

pub fn compact(mvcc: &mut MvccStore, revision: Revision) -> Result<()> {
    check_readable(&mvcc.head, revision)?;
    ensure(mvcc.head.compacted.replace(revision) != Some(revision), KvError::Compacted(revision))?;
    mvcc.batch.mark_written(Key::KvCompaction);
    Ok(())
}

/// After a restore, clients have seen revisions that the backup lacks. The next revision is above
/// all of them, and a watch from any of them is told that it has missed changes.
pub fn skip_revisions(mvcc: &mut MvccStore) {
    // Based on the time, so that it also exceeds the revisions of an earlier restore of this
    // backup.
    let microseconds = mvcc.batch.transaction.time().saturating_mul(1000);
    let revision = mvcc.head.revision.saturating_add(SKIPPED_REVISIONS_MIN).max(microseconds);
    (mvcc.head.revision, mvcc.head.compacted) = (revision, Some(revision));
    mvcc.batch.mark_written(Key::KvCompaction);
}

/// For a store whose revisions begin anew.
pub fn forget_revisions(mvcc: &mut MvccStore) {
    let history_seconds = Retention::load(mvcc).history_seconds;
    mvcc.batch.store(Key::Retention, &Retention { history_seconds, ..Retention::default() });
}

pub fn set_retention(mvcc: &mut MvccStore, history_seconds: u64) {
    let retention = Retention { history_seconds, ..Retention::load(mvcc) };
    mvcc.batch.store(Key::Retention, &retention);
}

pub fn maintain(mvcc: &mut MvccStore) {
    let (now, before) = (clock::now(&mut mvcc.batch), Retention::load(mvcc));
    let mut retention = before.clone();
    retention.follow_level_3_time(now, mvcc.batch.is_level_3());
    compact_by_age(mvcc, &mut retention, now);
    compact_past_deletions(mvcc);
    let pending = &mut retention.pending_compaction;
    let is_urgent = pending.is_some()
        && !mvcc.batch.is_level_3()
        && (is_full(mvcc) || disks::is_nearly_full(&mvcc.batch));
    let grace_ms = if is_urgent { SHORT_GRACE_MS } else { GRACE_MS };
    if let Some((_, oldest)) = pending.take_if(|(since, _)| now.saturating_sub(*since) >= grace_ms)
    {
        mvcc.head.oldest_revision = oldest;
    }
    if pending.is_none() {
        let next = mvcc.head.compacted.filter(|compacted| *compacted > mvcc.head.oldest_revision);
        *pending = next.map(|oldest| (now, oldest));
    }
    if retention.samples.is_empty() && retention.pending_compaction.is_none() {
        retention.level_3_time = 0;
    }
    let history_ms = retention.history_seconds.saturating_mul(1000);
    let last_sample = retention.samples.back().map(|(time, _)| time.saturating_add(history_ms));
    let last_deadline =
        last_sample.max(retention.pending_compaction.map(|(since, _)| since + GRACE_MS));
    clock::deadline(&mut mvcc.batch, last_deadline.unwrap_or(0).saturating_sub(now));
    if retention != before {
        mvcc.batch.store(Key::Retention, &retention);
    }
    sweep(mvcc);
}

/// With a margin, because a write is refused before the last byte is used.
fn is_full(mvcc: &mut MvccStore) -> bool {
    let margin_bytes = mvcc.batch.storage_limit_bytes() / 16;
    !mvcc.has_room_for(margin_bytes.max(1))
}

fn compact_by_age(mvcc: &mut MvccStore, retention: &mut Retention, now: UnixMs) {
    let history_ms = retention.history_seconds.saturating_mul(1000);
    let samples = &mut retention.samples;
    // Until the nodes' clocks first agree there is no time.
    if history_ms == 0 || now == 0 {
        return samples.clear();
    }
    let age_ms = |time: &UnixMs| now.saturating_sub(*time);
    let is_due = match samples.back() {
        Some((time, revision)) => {
            *revision < mvcc.head.revision && age_ms(time) >= history_ms / SAMPLES_PER_HISTORY
        }
        None => mvcc.head.compacted.unwrap_or(1) < mvcc.head.revision,
    };
    samples.extend(is_due.then_some((now, mvcc.head.revision)));
    while let Some((_, revision)) = samples.pop_front_if(|(time, _)| age_ms(time) >= history_ms) {
        // A client may have compacted further.
        compact(mvcc, revision).ok();
    }
}

/// The deletions of the latest revision stay until a later one is compacted. In a full store no
/// write can make that revision, so this makes an empty one if they outnumber the remaining keys.
fn compact_past_deletions(mvcc: &mut MvccStore) {
    let revision = mvcc.head.revision;
    if mvcc.head.previous_freed != HistoryPosition::end_of(revision)
        || mvcc.head.is_importing
        || !is_full(mvcc)
    {
        return;
    }
    let changes = mvcc.batch.count(&Key::Change(HistoryPosition::start_of(revision)).onwards());
    let keys = mvcc.batch.count(&Key::Latest(&[]).as_keyspace());
    if changes.saturating_sub(keys) > keys {
        (mvcc.head.revision, mvcc.head.compacted) = (revision + 1, Some(revision + 1));
        mvcc.batch.mark_written(Key::KvCompaction);
    }
}

/// Frees the versions that were replaced up to `oldest_revision`, and the deletions below it. Its
/// own changes stay, because a watch can start there. Returns whether this pass has done all that.
pub fn sweep(mvcc: &mut MvccStore) -> bool {
    let oldest = mvcc.head.oldest_revision;
    let unlogged = mvcc.deletions.first().map(|deletion| deletion.position);
    let logged = |end: HistoryPosition| unlogged.map_or(end, |unlogged| end.min(unlogged));
    let pass_end = mvcc.batch.begin_pass();

    let end = logged(HistoryPosition::start_of(oldest));
    while mvcc.head.swept < end {
        if mvcc.batch.is_pass_over(pass_end) {
            return false;
        }
        let (due, next) = next_changes(mvcc, mvcc.head.swept, end);
        mvcc.head.swept = next;
        for change in due {
            let KeyVersion { position, bytes, .. } = change.version;
            if position >= mvcc.head.previous_freed || replaces_own_revision(&change) {
                free_previous(mvcc, &change);
            }
            if !change.version.exists() {
                mvcc.free(ReplacedVersion { position, bytes });
            }
        }
    }

    // An import may still add changes to a revision.
    if mvcc.batch.is_level_3() || mvcc.head.is_importing {
        return true;
    }
    let end = logged(HistoryPosition::end_of(oldest));
    while let start = mvcc.head.previous_freed.max(mvcc.head.swept)
        && start < end
    {
        if mvcc.batch.is_pass_over(pass_end) {
            return false;
        }
        let (due, next) = next_changes(mvcc, start, end);
        mvcc.head.previous_freed = next;
        for change in due.iter().filter(|change| !replaces_own_revision(change)) {
            free_previous(mvcc, change);
        }
    }
    true
}

/// Returns a bounded number of the changes before `end`, and where to continue.
fn next_changes(
    mvcc: &MvccStore,
    start: HistoryPosition,
    end: HistoryPosition,
) -> (Vec<KeyChange>, HistoryPosition) {
    let mut bytes = 0;
    let due = mvcc.changes(start).take(SWEPT_CHANGES_AT_ONCE).take_while(|change| {
        change.version.position < end
            && (bytes < SWEPT_BYTES_AT_ONCE).then(|| bytes += change.version.bytes).is_some()
    });
    let due = Vec::from_iter(due);
    let next = due.last().map_or(end, |last| last.version.position.next_change());
    (due, next)
}

fn replaces_own_revision(change: &KeyChange) -> bool {
    change.previous.is_some_and(|it| it.position.revision == change.version.position.revision)
}

fn free_previous(mvcc: &mut MvccStore, change: &KeyChange) {
    if let Some(previous) = change.previous {
        mvcc.batch
            .delete_present(Key::Replaced(&change.key, change.version.position), size_of::<u32>());
        mvcc.free(previous);
    }
}
