//! Reads, writes and transactions.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{HistoryPosition, KeySelector, LeaseId, Revision};

/// Runs atomically, and its writes share a revision. It is a flat list, so nested transactions
/// cannot overflow a replica's stack.
pub type KvProgram = Vec<KvStep>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KvStep {
    /// The step runs only if the earlier [`KvAction::Test`] with this number ran and had this result.
    pub guard: Option<(u32, bool)>,
    pub action: KvAction,
}

impl From<KvAction> for KvStep {
    fn from(action: KvAction) -> Self {
        Self { guard: None, action }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KvAction {
    /// Tests whether all comparisons held before the program began.
    Test(Vec<Comparison>),
    Read {
        keys: KeySelector,
        /// Without a revision, the read sees the program's earlier steps.
        revision: Option<Revision>,
        options: ReadOptions,
    },
    /// If the value or lease is omitted, the key must exist and keeps its own. Lease 0 means none.
    Put {
        key: Bytes,
        value: Option<Bytes>,
        lease: Option<LeaseId>,
        with_previous: bool,
    },
    Delete {
        keys: KeySelector,
        with_previous: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadOptions {
    /// The most items to return. Further keys are only counted.
    pub items: u64,
    pub values: bool,
}

impl ReadOptions {
    pub const ALL: Self = Self { items: u64::MAX, values: true };
}

/// Holds if it holds for every selected key. If no key exists, numbers count as 0 and every value
/// comparison fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    pub keys: KeySelector,
    pub relation: Relation,
    pub operand: Operand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relation {
    Equal,
    NotEqual,
    Greater,
    Less,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operand {
    Version(i64),
    Created(i64),
    Modified(i64),
    Lease(LeaseId),
    Value(Bytes),
}

/// Continues a read where a reply stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    pub keys: KeySelector,
    pub rest: ScanCursor,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanCursor {
    pub at: HistoryPosition,
    /// Empty means from the start, since no key is empty.
    pub after: Bytes,
    pub options: ReadOptions,
}

impl ScanCursor {
    pub fn from_start(at: HistoryPosition, options: ReadOptions) -> Self {
        Self { at, after: Bytes::new(), options }
    }
}
