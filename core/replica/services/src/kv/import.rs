//! Imports another etcd's keys, with their revisions, versions and leases.

use bytes::Bytes;
use troika_operations::kv::{
    HistoryPosition, IMPORT_ITEMS_MAX, ImportProgress, ImportStep, KEY_BYTES_MAX, KeyValue,
    KvError, LeaseId, Revision,
};
use troika_wire::codec::decode;

use super::mvcc::{KeyVersion, MvccMetadata, MvccStore};
use super::{BLOCKED, Result, check_quota, compaction, leases};
use crate::storage::Key;
use crate::{ensure, txn};

pub fn run(mvcc: &mut MvccStore, step: &Bytes) -> Result<Option<ImportProgress>> {
    let step = decode(step).or(Err(KvError::Malformed))?;
    let before: Option<ImportProgress> = mvcc.batch.peek(Key::KvImport);
    let after = match (before.clone(), step) {
        (None, ImportStep::Begin { source, revision }) => Some(begin(mvcc, source, revision)?),
        (Some(progress), ImportStep::Copy { after, items, is_last })
            if progress.next.is_none() && progress.last_key == after =>
        {
            Some(copy(mvcc, progress, items, is_last)?)
        }
        (Some(progress), ImportStep::Apply { from, changes, is_whole })
            if progress.next == Some(from) =>
        {
            let next = Some(apply(mvcc, from, changes, is_whole)?);
            // A watch from the base would miss that revision's deletions.
            mvcc.head.compacted =
                mvcc.head.compacted.max(Some(mvcc.head.revision.min(progress.base + 1)));
            Some(ImportProgress { next, ..progress })
        }
        (Some(progress), ImportStep::Leases(all)) => grant(mvcc, all).map(|()| Some(progress))?,
        (Some(progress), ImportStep::Finish(revision))
            if progress.next == Some(HistoryPosition::end_of(revision)) =>
        {
            None
        }
        (Some(_), ImportStep::Abort) => {
            clear(mvcc);
            None
        }
        (progress, _) => progress,
    };
    match &after {
        _ if after == before => {}
        Some(progress) => mvcc.batch.store(Key::KvImport, progress),
        None => mvcc.batch.delete(Key::KvImport),
    }
    // Every cached reply is outdated when an import begins or ends.
    mvcc.has_unlisted_writes |= mvcc.head.is_importing != after.is_some();
    mvcc.head.is_importing = after.is_some();
    Ok(after)
}

fn begin(mvcc: &mut MvccStore, source: u64, base: Revision) -> Result<ImportProgress> {
    ensure((1..i64::MAX.cast_unsigned()).contains(&base), KvError::Malformed)?;
    ensure(mvcc.deletions.is_empty(), BLOCKED)?;
    let is_empty =
        [Key::Latest(&[]), Key::Lease(0)].iter().all(|it| mvcc.batch.count(&it.as_keyspace()) == 0);
    ensure(is_empty && txn::open_numbers(&mvcc.batch).next().is_none(), KvError::NotEmpty)?;
    clear(mvcc);
    mvcc.head = MvccMetadata {
        revision: base,
        compacted: Some(base),
        oldest_revision: base,
        swept: HistoryPosition::end_of(base),
        ..MvccMetadata::FIRST
    };
    Ok(ImportProgress { source, base, copied_keys: 0, last_key: Bytes::new(), next: None })
}

fn copy(
    mvcc: &mut MvccStore,
    mut progress: ImportProgress,
    items: Vec<KeyValue>,
    is_last: bool,
) -> Result<ImportProgress> {
    ensure(items.len() <= IMPORT_ITEMS_MAX, KvError::TooCostly)?;
    for item in items {
        let is_next = item.key > progress.last_key && item.modified <= progress.base;
        ensure(is_next && !item.is_deletion(), KvError::Malformed)?;
        // The order within a revision is unknown. A running number keeps the positions distinct.
        let position = HistoryPosition { revision: item.modified, sub: progress.copied_keys };
        progress.copied_keys = progress.copied_keys.checked_add(1).ok_or(KvError::Full)?;
        progress.last_key = item.key.clone();
        log(mvcc, position, item, None)?;
    }
    check_quota(mvcc)?;
    Ok(ImportProgress { next: is_last.then(|| HistoryPosition::end_of(progress.base)), ..progress })
}

/// Returns the position of the next change.
fn apply(
    mvcc: &mut MvccStore,
    mut next: HistoryPosition,
    changes: Vec<KeyValue>,
    is_whole: bool,
) -> Result<HistoryPosition> {
    ensure(changes.len() <= IMPORT_ITEMS_MAX, KvError::TooCostly)?;
    for change in changes {
        ensure(
            (next.revision..i64::MAX.cast_unsigned()).contains(&change.modified),
            KvError::Malformed,
        )?;
        let (position, old) =
            (next.max(HistoryPosition::start_of(change.modified)), mvcc.latest(&change.key));
        log(mvcc, position, change, old)?;
        (mvcc.head.revision, next) = (position.revision, position.next_change());
    }
    check_quota(mvcc)?;
    Ok(if is_whole { HistoryPosition::end_of(mvcc.head.revision) } else { next })
}

fn log(
    mvcc: &mut MvccStore,
    position: HistoryPosition,
    item: KeyValue,
    old: Option<KeyVersion>,
) -> Result<()> {
    let KeyValue { key, value, created, version: number, lease, .. } = item;
    ensure(!key.is_empty(), KvError::EmptyKey)?;
    ensure(key.len() <= KEY_BYTES_MAX, KvError::LongKey)?;
    mvcc.log(key, value, KeyVersion { position, created, number, lease, bytes: 0 }, old);
    Ok(())
}

fn grant(mvcc: &mut MvccStore, all: Vec<(LeaseId, u64)>) -> Result<()> {
    ensure(all.len() <= IMPORT_ITEMS_MAX, KvError::TooCostly)?;
    for (id, ttl_seconds) in all.into_iter().filter(|(id, _)| *id != 0) {
        match leases::grant(mvcc, id, ttl_seconds, 0) {
            Ok(_) | Err(KvError::LeaseExists) => {}
            Err(error) => return Err(error),
        }
    }
    check_quota(mvcc)
}

/// Deletes the history too, whose revisions the source may also have.
fn clear(mvcc: &mut MvccStore) {
    let start = HistoryPosition::default();
    for keyspace in [
        Key::Latest(&[]),
        Key::Change(start),
        Key::Replaced(&[], start),
        Key::Lease(0),
        Key::Leased(0, &[]),
        Key::LeaseDeadline(0, 0),
    ] {
        mvcc.batch.delete_range(&keyspace.as_keyspace());
    }
    compaction::forget_revisions(mvcc);
    mvcc.head = MvccMetadata { is_importing: mvcc.head.is_importing, ..MvccMetadata::FIRST };
}
