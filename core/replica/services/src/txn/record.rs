//! The stored metadata of an open transaction.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::kv::Revision;
use troika_operations::txn::{AGE_SECONDS_MAX, AbortReason, TxnId, TxnMode, TxnState};
use troika_wire::envelope::Credential;

use super::locks::Priority;
use crate::storage::clock::STEP_MS_MAX;
use crate::storage::{KvKey, WriteBatch};

/// Times are on the transaction manager's clock.
#[derive(Serialize, Deserialize)]
pub struct TxnMetadata {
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

impl TxnMetadata {
    pub fn load(batch: &WriteBatch, number: u64) -> Option<Self> {
        batch.peek(KvKey::Txn(number))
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
