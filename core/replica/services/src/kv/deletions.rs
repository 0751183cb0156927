//! Deletes a range, or a lease's keys, in one revision and in bounded time.
//!
//! A large deletion is only recorded at first, and reads treat the keys that it covers as deleted.
//! Maintenance then adds the keys to the log, at positions that were reserved for them. No two such
//! deletions cover the same key, so each knows from a count how many keys it deletes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::kv::{HistoryPosition, KeySelector, KvError, LeaseId, key_after};

use super::mvcc::{KeyVersion, MvccStore};
use super::{BLOCKED, Result};
use crate::ensure;
use crate::storage::{Key, KeySpan, WriteBatch};
use crate::txn::TxnManager;

/// Of earlier requests.
const PENDING_MAX: usize = 16;
const KEY_BYTES_AT_ONCE: usize = 1 << 20;
/// One request deletes at most this many times the store's limit for point deletions at once.
const SMALL_DELETIONS_MAX: usize = 8;
/// In one request whose large deletions overlap.
const OVERLAPPING_KEYS_MAX: usize = 20_000;
/// Release 0.1.0 refused to delete more than this, at 128 for each key besides its length.
pub const LEVEL_3_COST_MAX: u64 = 1 << 28;

#[derive(Clone, Serialize, Deserialize)]
pub enum Target {
    Keys(KeySelector),
    Lease(LeaseId),
}

#[derive(Serialize, Deserialize)]
pub struct Deletion {
    target: Target,
    pub position: HistoryPosition,
    /// The position for the next key that is logged.
    pub next_position: HistoryPosition,
    /// The lower keys have been logged.
    next_key: Bytes,
}

/// How a target will be deleted.
pub struct Plan {
    target: Target,
    /// All keys of a small deletion, or else those that are locked.
    pub keys: Vec<Bytes>,
    /// The number of keys of a large deletion.
    large: Option<u64>,
}

impl Target {
    fn span(&self, within: &KeySelector) -> KeySpan {
        match self {
            Self::Lease(id) => KeySpan::of(within, |key| Key::Leased(*id, key)),
            Self::Keys(keys) => {
                let (start, end) = (
                    keys.start().max(within.start()),
                    keys.end().into_iter().chain(within.end()).min(),
                );
                KeySpan::of(&KeySelector::span(start.clone(), end), |key| Key::Latest(key))
            }
        }
    }

    /// They include keys that a large deletion covers.
    pub fn keys<'b>(
        &self,
        batch: &'b WriteBatch,
        within: &KeySelector,
    ) -> impl Iterator<Item = Bytes> + use<'b> {
        let skipped = if let Self::Lease(id) = self { size_of_val(id) } else { 0 };
        batch.range(&self.span(within)).map(move |row| row.key.slice(skipped..))
    }

    /// The first keys, as many as one step may delete, and whether those are all.
    fn first_keys(&self, batch: &WriteBatch, start: Bytes) -> (Vec<Bytes>, bool) {
        let (keys_max, mut bytes) = (batch.transaction.thresholds().point_deletions as usize, 0);
        let mut keys = self.keys(batch, &KeySelector::From(start)).peekable();
        let mut has_room =
            |key: &Bytes| (bytes < KEY_BYTES_AT_ONCE).then(|| bytes += key.len()).is_some();
        let first =
            Vec::from_iter(std::iter::from_fn(|| keys.next_if(&mut has_room)).take(keys_max));
        (first, keys.peek().is_none())
    }

    fn has(&self, key: &[u8], version: &KeyVersion) -> bool {
        match self {
            Self::Keys(keys) => keys.contains(key),
            Self::Lease(id) => version.lease == *id,
        }
    }
}

impl Deletion {
    /// Whether it may still have to log one of these keys.
    pub fn touches(&self, batch: &WriteBatch, keys: &KeySelector) -> bool {
        let rest = KeySelector::span(keys.start().max(&self.next_key).clone(), keys.end());
        self.target.keys(batch, &rest).next().is_some()
    }

    pub fn overlaps(&self, batch: &WriteBatch, other: &Target) -> bool {
        match (&self.target, other) {
            (_, Target::Keys(keys)) => self.touches(batch, keys),
            (Target::Keys(keys), lease) => lease.keys(batch, keys).next().is_some(),
            (Target::Lease(own), Target::Lease(id)) => own == id,
        }
    }
}

impl MvccStore<'_, '_> {
    /// The index of the large deletion that has removed this latest version.
    pub fn deletion_of(&self, key: &[u8], latest: &KeyVersion) -> Option<usize> {
        self.deletions
            .iter()
            .position(|it| latest.position < it.position && it.target.has(key, latest))
    }

    /// If a large deletion has removed this latest version, logs that. Returns whether it did.
    pub fn log_deletion(&mut self, key: &Bytes, latest: &KeyVersion) -> bool {
        let Some(index) = self.deletion_of(key, latest) else { return false };
        let position = self.deletions[index].next_position;
        (self.deletions[index].next_position, self.have_deletions_changed) =
            (position.next_change(), true);
        self.log(
            key.clone(),
            Bytes::new(),
            KeyVersion { position, ..KeyVersion::default() },
            Some(*latest),
        );
        true
    }

    /// Fails if the request must wait for a large deletion of an earlier one.
    pub fn check_settled(&self, target: &Target) -> Result<()> {
        let mut earlier =
            self.deletions.iter().filter(|it| it.position.revision < self.next_position.revision);
        ensure(
            self.batch.is_level_3() || !earlier.any(|it| it.overlaps(&self.batch, target)),
            BLOCKED,
        )
    }

    pub fn plan_deletion(&self, target: Target) -> Result<Plan> {
        let (batch, all) = (&self.batch, KeySelector::From(Bytes::new()));
        let (keys, is_small) = match &target {
            Target::Keys(KeySelector::One(key)) => (vec![key.clone()], true),
            _ => target.first_keys(batch, Bytes::new()),
        };
        let keys_max =
            SMALL_DELETIONS_MAX * batch.transaction.thresholds().point_deletions as usize;
        if is_small && (keys.len() <= 1 || self.written.len() < keys_max) {
            return Ok(self.small_plan(target, keys));
        }
        let count = batch.count(&target.span(&all));
        let is_too_costly = matches!(target, Target::Keys(_))
            && count * (128 + keys[0].len() as u64) > LEVEL_3_COST_MAX;
        ensure(!batch.is_level_3() || !is_too_costly, KvError::TooCostly)?;
        self.check_settled(&target)?;
        if self.deletions.iter().any(|it| it.overlaps(batch, &target)) {
            // This request cannot wait for itself.
            let (room, mut bytes) = (OVERLAPPING_KEYS_MAX.saturating_sub(self.written.len()), 0);
            let fitting = target.keys(batch, &all).enumerate().take_while(|(at, key)| {
                bytes += key.len();
                batch.is_level_3() || (*at < room && bytes <= 4 * KEY_BYTES_AT_ONCE)
            });
            let keys = Vec::from_iter(fitting.map(|(_, key)| key));
            ensure(keys.len() as u64 == count, KvError::TooCostly)?;
            return Ok(self.small_plan(target, keys));
        }
        let earlier =
            self.deletions.iter().filter(|it| it.position.revision < self.next_position.revision);
        ensure(earlier.count() < PENDING_MAX || batch.is_level_3(), BLOCKED)?;
        let range = if let Target::Keys(keys) = &target { keys } else { &all };
        let locked = TxnManager::open(batch).locked_in(batch, range);
        let keys = locked.iter().filter_map(|locked| target.keys(batch, locked).next()).collect();
        Ok(Plan { target, keys, large: Some(count) })
    }

    fn small_plan(&self, target: Target, mut keys: Vec<Bytes>) -> Plan {
        if !self.deletions.is_empty() {
            keys.retain(|key| self.current(key).is_some_and(|version| target.has(key, &version)));
        }
        Plan { target, keys, large: None }
    }

    /// Returns the number of deleted keys.
    pub fn apply_deletion(&mut self, Plan { target, keys, large }: Plan) -> u64 {
        let Some(count) = large else {
            return keys.into_iter().map(|key| u64::from(self.delete(key))).sum();
        };
        let position = self.next_position;
        self.deletions.push(Deletion {
            target,
            position,
            next_position: position,
            next_key: Bytes::new(),
        });
        self.next_position.sub = position.sub.saturating_add(count.try_into().unwrap_or(u32::MAX));
        (self.head.revision, self.have_deletions_changed) = (position.revision, true);
        self.has_unlisted_writes = true;
        self.written.extend(keys);
        count
    }
}

pub fn maintain(mvcc: &mut MvccStore) {
    let end = mvcc.batch.begin_pass();
    while !mvcc.deletions.is_empty() && !mvcc.batch.is_pass_over(end) {
        let Deletion { target, next_key, .. } = &mvcc.deletions[0];
        let (keys, is_last) = target.first_keys(&mvcc.batch, next_key.clone());
        for key in &keys {
            mvcc.latest(key).inspect(|latest| _ = mvcc.log_deletion(key, latest));
        }
        match keys.last().filter(|_| !is_last) {
            Some(last) => mvcc.deletions[0].next_key = key_after(last),
            None => _ = mvcc.deletions.remove(0),
        }
        mvcc.have_deletions_changed = true;
    }
}
