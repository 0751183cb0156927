//! What is known of an open transaction, besides its keys.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::kv::Revision;
use troika_operations::txn::{AGE_SECONDS_MAX, Cause, Id, Mode, State};
use troika_wire::envelope::Credential;

use super::locks::Rank;
use crate::kv::clock::STEP_MS_MAX;
use crate::kv::shelf::{Shelf, Slot};

/// Its times are by the desk's clock.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub id: Id,
    pub owner: Credential,
    pub mode: Mode,
    pub rank: Rank,
    pub is_prepared: bool,
    pub idle_seconds: u32,
    pub began_ms: u64,
    pub active_ms: u64,
    /// When the desk next looks whether it has expired.
    pub due_ms: u64,
    /// All that an optimistic one has read was true then.
    pub snapshot: Option<Revision>,
    /// Some of that is known to have changed, so it can only go on reading.
    pub is_outdated: bool,
    pub usage: Usage,
    /// The transaction that it waits for, and the start of the key.
    pub wait: Option<(u64, Bytes)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub keys: u32,
    pub writes: u32,
    pub bytes: u64,
    /// Of the index's entries, by its ranges.
    pub visits: u64,
    pub has_read_ranges: bool,
    pub has_locked_ranges: bool,
}

impl Record {
    pub fn load(shelf: &Shelf, number: u64) -> Option<Self> {
        shelf.load(Slot::Txn(number))
    }

    pub fn state(&self) -> State {
        if self.is_prepared { State::Prepared } else { State::Open }
    }

    pub fn deadline(&self) -> (u64, Cause) {
        let after =
            |since_ms: u64, seconds: u32| since_ms + 1000 * u64::from(seconds) + STEP_MS_MAX;
        let (idle, old) =
            (after(self.active_ms, self.idle_seconds), after(self.began_ms, AGE_SECONDS_MAX));
        if idle < old { (idle, Cause::Idle) } else { (old, Cause::TooOld) }
    }
}
