//! Reading a consistent copy of the state, for a backup.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Digest;

/// Backups that can be under way at once: one for each node's schedule, and an administrator's.
pub const EXPORT_SLOTS: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub slot: u8,
    /// Tells the export from a later one in its slot.
    pub id: u64,
    pub stage: ExportStage,
    pub after: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExportStage {
    /// The keys that nothing has written since the export began.
    Untouched,
    /// The others, with the values that they had then.
    Overwritten,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
    /// The value goes on from the last entry's.
    pub continues: bool,
}
