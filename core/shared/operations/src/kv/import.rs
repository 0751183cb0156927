//! The steps of an import from another etcd, which keeps its revisions, versions and leases.
//!
//! A step that does not continue where the import stands changes nothing, so any step can be
//! repeated. Each is answered with the import's progress.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{HistoryPosition, KEY_BYTES_MAX, KeyValue, LeaseId, REQUEST_BYTES_MAX, Revision};

/// The most keys, changes or leases in one step.
pub const IMPORT_ITEMS_MAX: usize = 2048;
/// Has room for the longest key and value that a put could write, and for the key before them.
pub const IMPORT_STEP_BYTES_MAX: usize = REQUEST_BYTES_MAX + KEY_BYTES_MAX + 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportStep {
    Inspect,
    /// The store must have no keys, leases or transactions. It serves no client until `Finish`.
    Begin {
        source: u64,
        revision: Revision,
    },
    /// The next keys, in order, as they were at that revision.
    Copy {
        after: Bytes,
        items: Vec<KeyValue>,
        is_last: bool,
    },
    /// The source's changes from `from` on, in order. `is_whole` says that they end a revision.
    Apply {
        from: HistoryPosition,
        changes: Vec<KeyValue>,
        is_whole: bool,
    },
    /// With their TTLs in seconds, which count from `Finish`.
    Leases(Vec<(LeaseId, u64)>),
    /// Ends the import, if it has reached exactly this revision.
    Finish(Revision),
    /// Ends the import, and deletes all that it has stored.
    Abort,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportProgress {
    /// The source's cluster id.
    pub source: u64,
    /// The revision at which its keys are copied.
    pub base: Revision,
    pub copied_keys: u32,
    pub last_key: Bytes,
    /// The next change to apply. `None` until all keys are copied.
    pub next: Option<HistoryPosition>,
}
