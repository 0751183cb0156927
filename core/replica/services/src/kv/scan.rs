//! Reads a range at a fixed revision, in pages of bounded size.

use std::ops::Bound;

use bytes::Bytes;
use troika_operations::kv::{KeySelector, RangeResult, ScanCursor};

use super::mvcc::{KeyVersion, MvccStore};
use crate::storage::tree::TreeCursor;

/// The cost limit of one reply, in bytes. The last item may exceed it.
pub const REPLY_BUDGET: usize = 256 * 1024;
const VISIT_COST: usize = 16;
const LOOKUP_COST: usize = 128;

/// Iterates over the index's entries in a range, including those of deleted keys.
pub struct IndexIter<'a> {
    keys: &'a KeySelector,
    cursor: TreeCursor<KeyVersion>,
    is_at_start: bool,
}

impl<'a> IndexIter<'a> {
    pub fn new(keys: &'a KeySelector, after: &Bytes) -> Self {
        let from = match after.is_empty() {
            true => Bound::Included(keys.start().clone()),
            false => Bound::Excluded(after.clone()),
        };
        Self { keys, cursor: TreeCursor::new(from), is_at_start: after.is_empty() }
    }

    pub fn next(&mut self, mvcc: &mut MvccStore) -> Option<(Bytes, KeyVersion)> {
        if let KeySelector::One(key) = self.keys {
            std::mem::take(&mut self.is_at_start).then_some(())?;
            return Some((key.clone(), mvcc.index.get(&mvcc.batch, key)?));
        }
        self.cursor.next(&mut mvcc.index, &mvcc.batch).filter(|(key, _)| self.keys.contains(key))
    }
}

pub fn scan(
    mvcc: &mut MvccStore,
    keys: &KeySelector,
    mut rest: ScanCursor,
    budget: &mut usize,
) -> RangeResult {
    let (mut found, mut walk) = (RangeResult::default(), IndexIter::new(keys, &rest.after));
    while let Some((key, latest)) = walk.next(mvcc) {
        if *budget == 0 {
            return RangeResult { rest: Some(rest), ..found };
        }
        let mut cost = VISIT_COST + key.len() / VISIT_COST;
        cost += if latest.position >= rest.at { LOOKUP_COST } else { 0 };
        if let Some(version) = mvcc.version_at(latest, rest.at) {
            found.count += 1;
            if rest.options.items > 0 {
                rest.options.items -= 1;
                let value = if rest.options.values { mvcc.value(&version) } else { Bytes::new() };
                let item = version.item(key.clone(), value);
                cost += item.size_bytes();
                found.items.push(item);
            }
        }
        (*budget, rest.after) = (budget.saturating_sub(cost), key);
    }
    found
}
