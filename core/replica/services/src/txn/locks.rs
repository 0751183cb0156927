//! The lock table, for keys and ranges, and the rule that decides conflicts.
//!
//! Wound-wait: a transaction waits only for older ones, and for prepared ones, which never wait. So
//! there is no cycle, and the oldest always makes progress. It overtakes a younger holder, and
//! aborts that holder only to write a key that the holder has read. So two transactions can hold
//! one key, and then the younger one's commit waits.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::kv::KeySelector;
use troika_operations::txn::{TxnAge, TxnLimit};

use super::open_txn::{check_own_ranges, range_bytes};
use super::{Result, check_limit};
use crate::storage::{Key, KeySpan, WriteBatch};

/// Bounded because every write scans all range locks.
const ALL_RANGE_BYTES_MAX: u64 = 1 << 20;
const RANGE_LOCK_WORK: u64 = 16;

/// A lower value is older, and wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Priority {
    pub age: TxnAge,
    pub number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// What a lock is taken for.
#[derive(Clone, Copy)]
pub enum LockPurpose {
    Read(LockMode),
    Write,
}

/// A held or queued lock, kept until its transaction ends. Younger transactions wait behind a
/// queued one, so that a release wakes only the next waiter.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LockRequest {
    pub priority: Priority,
    pub wanted: LockMode,
    pub held: Option<LockMode>,
    pub has_read: bool,
}

pub struct LockTable {
    /// Loaded when first needed.
    ranges: Option<Vec<(KeySelector, LockRequest)>>,
    have_ranges_changed: bool,
}

/// Returns the indexes of the younger holders that conflict. The error is the index of the older
/// request to wait behind.
pub fn decide(
    priority: Priority,
    mode: LockMode,
    requests: &[LockRequest],
) -> Result<Vec<usize>, usize> {
    let conflicts = |other: LockMode| other.max(mode) == LockMode::Exclusive;
    let indexed = requests.iter().enumerate();
    let older = indexed.clone().filter(|(_, it)| it.priority < priority && conflicts(it.wanted));
    if let Some((ahead, _)) = older.max_by_key(|(_, it)| it.priority) {
        return Err(ahead);
    }
    let younger =
        indexed.filter(|(_, it)| it.priority > priority && it.held.is_some_and(conflicts));
    Ok(younger.map(|(at, _)| at).collect())
}

impl LockTable {
    pub fn new() -> Self {
        Self { ranges: None, have_ranges_changed: false }
    }

    pub fn flush(&self, batch: &mut WriteBatch) {
        if let Some(ranges) = self.ranges.as_ref().filter(|_| self.have_ranges_changed) {
            batch.store_list(Key::RangeLocks, ranges);
        }
    }

    pub fn is_empty(&mut self, batch: &WriteBatch) -> bool {
        self.ranges(batch).is_empty() && batch.count(&Key::PointLocks(&[]).onwards()) == 0
    }

    pub fn requests_on(&mut self, batch: &WriteBatch, keys: &KeySelector) -> Vec<LockRequest> {
        let mut requests = Vec::new();
        if let KeySelector::One(key) = keys {
            requests = requests_on_key(batch, key);
        } else {
            let rows = batch
                .entries::<Vec<LockRequest>>(&KeySpan::of(keys, |key| Key::PointLocks(key)), 0);
            requests.extend(rows.flat_map(|(_, more)| more));
        }
        let ranges = self.ranges(batch);
        batch.transaction.add_work(RANGE_LOCK_WORK * ranges.len() as u64);
        requests.extend(ranges.iter().filter(|(range, _)| range.overlaps(keys)).map(|(_, it)| *it));
        requests
    }

    /// The locked keys in a range, and all locked ranges.
    pub fn locked_in(&mut self, batch: &WriteBatch, keys: &KeySelector) -> Vec<KeySelector> {
        let rows = batch.range(&KeySpan::of(keys, |key| Key::PointLocks(key)));
        let ranges = self.ranges(batch).iter().map(|(range, _)| range.clone());
        rows.map(|row| KeySelector::One(row.key)).chain(ranges).collect()
    }

    /// The locks held on any of these sorted keys, with one affected key for each lock.
    pub fn held_among(
        &mut self,
        batch: &WriteBatch,
        keys: &[Bytes],
    ) -> (Vec<LockRequest>, Vec<Bytes>) {
        let mut found = Vec::new();
        for key in keys {
            let requests = requests_on_key(batch, key);
            found.extend(requests.into_iter().map(|request| (request, key.clone())));
        }
        for (range, request) in self.ranges(batch) {
            let first = keys.get(keys.partition_point(|key| key < range.start()));
            found
                .extend(first.filter(|key| range.contains(key)).map(|key| (*request, key.clone())));
        }
        let held = |(request, key): (LockRequest, Bytes)| {
            Some((LockRequest { wanted: request.held?, ..request }, key))
        };
        found.into_iter().filter_map(held).unzip()
    }

    pub fn add(
        &mut self,
        batch: &mut WriteBatch,
        keys: &KeySelector,
        new: LockRequest,
    ) -> Result<()> {
        let KeySelector::One(key) = keys else { return self.add_range(batch, keys, new) };
        let mut requests = requests_on_key(batch, key);
        match requests.iter_mut().find(|request| request.priority == new.priority) {
            Some(own) => {
                (own.wanted, own.held) = (own.wanted.max(new.wanted), own.held.max(new.held));
                own.has_read |= new.has_read;
            }
            None => requests.push(new),
        }
        batch.store(Key::PointLocks(key), &requests);
        Ok(())
    }

    pub fn release_key(&mut self, batch: &mut WriteBatch, priority: Priority, key: Bytes) {
        let mut requests = requests_on_key(batch, &key);
        requests.retain(|request| request.priority != priority);
        batch.store_list(Key::PointLocks(&key), &requests);
    }

    pub fn release_ranges(&mut self, batch: &WriteBatch, priority: Priority) {
        self.ranges(batch).retain(|(_, request)| request.priority != priority);
        self.have_ranges_changed = true;
    }

    fn add_range(
        &mut self,
        batch: &WriteBatch,
        keys: &KeySelector,
        new: LockRequest,
    ) -> Result<()> {
        self.have_ranges_changed = true;
        let ranges = self.ranges(batch);
        let is_alike = |own: &LockRequest| {
            (own.priority, own.wanted, own.held) == (new.priority, new.wanted, new.held)
        };
        if !ranges.iter_mut().any(|(range, request)| is_alike(request) && range.merge(keys)) {
            ranges.push((keys.clone(), new));
        }
        // A range that was queued and then granted counts once.
        let own = ranges.iter().filter(|(_, request)| {
            request.priority == new.priority && request.held.is_some() == new.held.is_some()
        });
        check_own_ranges(own.map(|(range, _)| range))?;
        let all_bytes = range_bytes(ranges.iter().map(|(range, _)| range));
        check_limit(all_bytes, ALL_RANGE_BYTES_MAX, TxnLimit::AllRanges)
    }

    fn ranges(&mut self, batch: &WriteBatch) -> &mut Vec<(KeySelector, LockRequest)> {
        self.ranges.get_or_insert_with(|| batch.peek(Key::RangeLocks).unwrap_or_default())
    }
}

fn requests_on_key(batch: &WriteBatch, key: &[u8]) -> Vec<LockRequest> {
    batch.peek(Key::PointLocks(key)).unwrap_or_default()
}
