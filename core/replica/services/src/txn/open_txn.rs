//! An open transaction: its stored record, and the keys and ranges that it has read, written or
//! locked.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::kv::{KeySelector, Revision};
use troika_operations::txn::{AGE_SECONDS_MAX, AbortReason, TxnId, TxnLimit, TxnMode, TxnState};
use troika_wire::envelope::Credential;

use super::locks::Priority;
use super::{Result, check_limit};
use crate::storage::clock::STEP_MS_MAX;
use crate::storage::{Key, KeySpan, WriteBatch};

const KEYS_MAX: u64 = 10_000;
const BYTES_MAX: u64 = 16 << 20;
const KEY_OVERHEAD_BYTES: usize = 64;
const RANGE_BYTES_MAX: u64 = 256 << 10;

pub struct Txn {
    pub record: TxnRecord,
    /// The transaction's size when the operation began.
    pub stored_bytes: u64,
    /// It commits within this operation. Nothing can intervene, so it takes no more locks.
    pub is_committing: bool,
}

/// Times are on the transaction manager's clock.
#[derive(Serialize, Deserialize)]
pub struct TxnRecord {
    pub id: TxnId,
    pub owner: Credential,
    pub mode: TxnMode,
    pub priority: Priority,
    pub is_prepared: bool,
    pub idle_seconds: u32,
    pub began_ms: u64,
    pub active_ms: u64,
    /// When the manager next checks whether the transaction has expired.
    pub due_ms: u64,
    /// The revision at which all reads of an optimistic transaction are valid.
    pub snapshot: Option<Revision>,
    /// A key that it read is known to have changed, so it can no longer write.
    pub is_outdated: bool,
    pub usage: TxnUsage,
    /// The transaction that it waits for, and the start of the key.
    pub wait: Option<(u64, Bytes)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TxnUsage {
    pub keys: u32,
    pub writes: u32,
    pub bytes: u64,
    /// The index entries that its range reads have visited.
    pub visits: u64,
    pub has_read_ranges: bool,
    pub has_locked_ranges: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeyAccess {
    /// Identifies the state key of the pending value.
    ordinal: u32,
    /// The key was read from the snapshot, so it must be validated.
    pub is_read: bool,
    pub has_lock_request: bool,
    pub write: Option<PendingWrite>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PendingWrite {
    Put { bytes: u64 },
    Delete,
}

/// The size that a list of ranges is charged.
pub fn range_bytes<'a>(ranges: impl Iterator<Item = &'a KeySelector>) -> u64 {
    ranges.map(|keys| (KEY_OVERHEAD_BYTES + keys.size_bytes()) as u64).sum()
}

pub fn check_own_ranges<'a>(ranges: impl Iterator<Item = &'a KeySelector>) -> Result<()> {
    check_limit(range_bytes(ranges), RANGE_BYTES_MAX, TxnLimit::Ranges)
}

impl Txn {
    pub fn from_record(record: TxnRecord) -> Self {
        Self { stored_bytes: record.usage.bytes, record, is_committing: false }
    }

    pub fn access(&self, batch: &WriteBatch, key: &[u8]) -> Option<KeyAccess> {
        batch.peek(Key::TxnAccess(self.record.id.number, key))
    }

    pub fn accesses_in<'b>(
        &self,
        batch: &'b WriteBatch,
        keys: &KeySelector,
    ) -> impl Iterator<Item = (Bytes, KeyAccess)> + use<'b> {
        let number = self.record.id.number;
        batch.entries(&KeySpan::of(keys, |key| Key::TxnAccess(number, key)), size_of_val(&number))
    }

    pub fn accesses(&self, batch: &WriteBatch) -> Vec<(Bytes, KeyAccess)> {
        self.accesses_in(batch, &KeySelector::From(Bytes::new())).collect()
    }

    pub fn record_access(
        &mut self,
        batch: &mut WriteBatch,
        key: &Bytes,
        change: impl FnOnce(&mut KeyAccess),
    ) -> Result<KeyAccess> {
        let (known, usage) = (self.access(batch, key), &mut self.record.usage);
        let mut access = known.unwrap_or_else(|| {
            usage.keys += 1;
            usage.bytes += (KEY_OVERHEAD_BYTES + key.len()) as u64;
            KeyAccess { ordinal: usage.keys, is_read: false, has_lock_request: false, write: None }
        });
        let before = access;
        change(&mut access);
        usage.writes += u32::from(before.write.is_none() && access.write.is_some());
        usage.bytes = usage.bytes + access.value_bytes() - before.value_bytes();
        batch.store(Key::TxnAccess(self.record.id.number, key), &access);
        check_limit(usage.keys.into(), KEYS_MAX, TxnLimit::Keys)?;
        check_limit(usage.bytes, BYTES_MAX, TxnLimit::Bytes).map(|()| access)
    }

    /// `None` deletes the key.
    pub fn write(
        &mut self,
        batch: &mut WriteBatch,
        key: &Bytes,
        value: Option<&Bytes>,
    ) -> Result<()> {
        let write = value
            .map_or(PendingWrite::Delete, |value| PendingWrite::Put { bytes: value.len() as u64 });
        let access = self.record_access(batch, key, |access| access.write = Some(write))?;
        batch.set(self.value_key(access), value.cloned());
        Ok(())
    }

    /// The key's pending value, if the transaction has written it.
    pub fn written(&self, batch: &WriteBatch, access: KeyAccess) -> Option<Option<Bytes>> {
        match access.write? {
            PendingWrite::Put { .. } => Some(batch.peek_bytes(self.value_key(access))),
            PendingWrite::Delete => Some(None),
        }
    }

    pub fn ranges_read(&self, batch: &WriteBatch) -> Vec<KeySelector> {
        let stored = || batch.peek(Key::TxnRanges(self.record.id.number));
        self.record.usage.has_read_ranges.then(stored).flatten().unwrap_or_default()
    }

    pub fn record_range_read(&mut self, batch: &mut WriteBatch, keys: KeySelector) -> Result<()> {
        let mut ranges = self.ranges_read(batch);
        self.record.usage.bytes -= range_bytes(ranges.iter());
        if !ranges.iter_mut().any(|range| range.merge(&keys)) {
            ranges.push(keys);
        }
        self.record.usage.bytes += range_bytes(ranges.iter());
        self.record.usage.has_read_ranges = true;
        batch.store(Key::TxnRanges(self.record.id.number), &ranges);
        check_own_ranges(ranges.iter())?;
        check_limit(self.record.usage.bytes, BYTES_MAX, TxnLimit::Bytes)
    }

    pub fn store(&self, batch: &mut WriteBatch) {
        batch.store(Key::Txn(self.record.id.number), &self.record);
    }

    /// Deletes the transaction's data. Returns the keys that it has locked or is waiting for.
    pub fn erase(&mut self, batch: &mut WriteBatch) -> Vec<Bytes> {
        let (number, mut locked_keys) = (self.record.id.number, Vec::new());
        for (key, access) in self.accesses(batch) {
            if let Some(PendingWrite::Put { .. }) = access.write {
                batch.delete(self.value_key(access));
            }
            batch.delete(Key::TxnAccess(number, &key));
            locked_keys.extend(access.has_lock_request.then_some(key));
        }
        if self.record.usage.has_read_ranges {
            batch.delete(Key::TxnRanges(number));
        }
        batch.delete(Key::Txn(number));
        locked_keys
    }

    fn value_key(&self, access: KeyAccess) -> Key<'static> {
        Key::TxnValue(self.record.id.number, access.ordinal)
    }
}

impl TxnRecord {
    pub fn load(batch: &WriteBatch, number: u64) -> Option<Self> {
        batch.peek(Key::Txn(number))
    }

    pub fn state(&self) -> TxnState {
        if self.is_prepared { TxnState::Prepared } else { TxnState::Open }
    }

    pub fn deadline(&self) -> (u64, AbortReason) {
        let after =
            |since_ms: u64, seconds: u32| since_ms + 1000 * u64::from(seconds) + STEP_MS_MAX;
        let (idle, old) =
            (after(self.active_ms, self.idle_seconds), after(self.began_ms, AGE_SECONDS_MAX));
        if idle < old { (idle, AbortReason::Idle) } else { (old, AbortReason::TooOld) }
    }
}

impl KeyAccess {
    fn value_bytes(&self) -> u64 {
        if let Some(PendingWrite::Put { bytes }) = self.write { bytes } else { 0 }
    }
}
