//! Reads a range at a fixed revision, in pages of bounded size.

use bytes::Bytes;
use troika_operations::auth::Access;
use troika_operations::kv::{
    HistoryPosition, KeySelector, KeyValue, KvError, KvOutcome, RangeResult, ReadOptions, Revision,
    ScanCursor, key_after,
};

use super::Result;
use super::compaction::check_readable;
use super::mvcc::MvccStore;
use super::permissions::KeyPermissions;
use super::versions::Versions;
use crate::ensure;
use crate::storage::{Key, KeySpan};

/// The cost limit of one reply, in bytes. The last item may exceed it.
pub const REPLY_BUDGET: usize = 256 * 1024;
const HASH_BUDGET: usize = 4 << 20;
const VISIT_COST: usize = 16;
/// A count at an earlier revision undoes up to this many changes. Beyond that it visits the keys.
const UNDONE_CHANGES_MAX: u64 = 100_000;
const UNDOING_WORK_MAX: u64 = 1 << 25;

/// Continues a read where a reply stopped.
pub(super) fn resume(
    mvcc: &MvccStore,
    permissions: &KeyPermissions,
    keys: &KeySelector,
    rest: ScanCursor,
) -> Result<RangeResult> {
    permissions.require(Access::Read, keys)?;
    let oldest = mvcc.head.oldest_revision;
    // Level 3 keeps what `oldest` replaced, and its log must replay with the same replies.
    let earliest = oldest + u64::from(!mvcc.batch.is_level_3());
    ensure(rest.at.revision >= earliest, KvError::Compacted(oldest))?;
    Ok(scan(mvcc, keys, rest, &mut { REPLY_BUDGET }))
}

pub(super) fn hash(mvcc: &MvccStore, revision: Revision, after: Bytes) -> Result<KvOutcome> {
    check_readable(&mvcc.head, revision)?;
    let rest =
        ScanCursor { at: HistoryPosition::end_of(revision), after, options: ReadOptions::ALL };
    let found = scan(mvcc, &KeySelector::From(Bytes::new()), rest, &mut { HASH_BUDGET });
    let sum = found.items.iter().map(KeyValue::hash).fold(0, u32::wrapping_add);
    Ok(KvOutcome::Hashed(sum, found.rest.map(|rest| rest.after)))
}

pub fn scan(
    mvcc: &MvccStore,
    keys: &KeySelector,
    mut rest: ScanCursor,
    budget: &mut usize,
) -> RangeResult {
    if !mvcc.batch.transaction.has_budget() {
        return RangeResult { rest: Some(rest), ..RangeResult::default() };
    }
    let from = |start| KeySelector::span(start, keys.end());
    let unread = if rest.after.is_empty() { keys.clone() } else { from(key_after(&rest.after)) };
    let (mut found, mut may_count) = (RangeResult::default(), !matches!(keys, KeySelector::One(_)));
    for key in Versions::new(mvcc, &unread, rest.at) {
        if *budget == 0 || !mvcc.batch.transaction.has_budget() {
            return RangeResult { rest: Some(rest), ..found };
        }
        if rest.options.items == 0
            && std::mem::take(&mut may_count)
            && let Some(count) = count(mvcc, &from(key.key.clone()), rest.at)
        {
            return RangeResult { count: found.count + count, ..found };
        }
        let mut cost = VISIT_COST + key.key.len() / VISIT_COST;
        found.count += u64::from(key.position.is_some());
        if rest.options.items > 0
            && let Some(item) = key.item(mvcc, rest.options.values)
        {
            rest.options.items -= 1;
            cost += item.size_bytes();
            found.items.push(item);
        }
        (*budget, rest.after) = (budget.saturating_sub(cost), key.key);
    }
    found
}

/// Returns `None` if visiting the keys is necessary, or cheaper.
fn count(mvcc: &MvccStore, keys: &KeySelector, at: HistoryPosition) -> Option<u64> {
    (!mvcc.deletions.iter().any(|it| it.touches(&mvcc.batch, keys))).then_some(())?;
    let mut count = mvcc.batch.count(&KeySpan::of(keys, |key| Key::Latest(key))).cast_signed();
    if at < mvcc.next_position {
        let changes = mvcc.batch.count(&Key::Change(at).onwards());
        (changes <= UNDONE_CHANGES_MAX.min(count.cast_unsigned())).then_some(())?;
        let work_max = mvcc.batch.transaction.work() + UNDOING_WORK_MAX;
        for change in mvcc.changes(at) {
            (mvcc.batch.transaction.work() < work_max).then_some(())?;
            if keys.contains(&change.key) {
                count += i64::from(change.previous.is_some()) - i64::from(change.version.exists());
            }
        }
    }
    count.try_into().ok()
}
