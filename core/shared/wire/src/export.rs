//! Reading a consistent copy of the state, for a backup.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// How many exports can run at once: one for each node's schedule, and one for an administrator.
pub const EXPORT_SLOTS: u8 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportCursor {
    pub slot: u8,
    /// Distinguishes this export from a later one in the same slot.
    pub id: u64,
    /// The key to go on from.
    pub next_key: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportEntry {
    pub key: Bytes,
    pub value: Bytes,
    /// The value continues that of the previous entry.
    pub continues: bool,
}
