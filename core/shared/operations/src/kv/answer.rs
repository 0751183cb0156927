//! What the key-value service replies.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, LeaseId, Rest, Revision};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// The store's, after the operation.
    pub revision: Revision,
    pub outcome: Result<Outcome, Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Summary(Summary),
    /// One for each step that ran.
    Ran(Vec<Effect>),
    Scanned(Found),
    Events(Vec<Event>),
    Lease(LeaseState),
    /// With whether there are more.
    Leases(Vec<LeaseId>, bool),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    Tested(bool),
    Accessed {
        /// The store's, after this step.
        revision: Revision,
        deleted: u64,
        /// What was read, or what was there before the write.
        found: Found,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    pub items: Vec<Item>,
    pub count: u64,
    pub rest: Option<Rest>,
}

/// One version of a key. That of a deletion has only `key` and `modified`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub key: Bytes,
    pub value: Bytes,
    pub created: Revision,
    pub modified: Revision,
    /// Counts the writes since it was created.
    pub version: u64,
    pub lease: LeaseId,
}

impl Item {
    pub fn is_deletion(&self) -> bool {
        self.version == 0
    }

    pub fn size_bytes(&self) -> usize {
        self.key.len() + self.value.len() + 64
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseState {
    pub id: LeaseId,
    pub ttl_seconds: u64,
    pub remaining_seconds: u64,
    pub keys: Vec<Bytes>,
    pub has_more_keys: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub revision: Revision,
    /// Nothing below it can be read.
    pub compacted: Revision,
    /// 0 keeps the history until a client compacts it.
    pub history_seconds: u64,
    /// With the history.
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NoToken,
    UnknownToken,
    Forbidden,
    /// With the earliest revision that is left.
    Compacted(Revision),
    FutureRevision,
    NoSuchKey,
    NoSuchLease,
    LeaseExists,
    Full,
    TooCostly,
    /// The chunks of a staged program have been dropped.
    Expired,
    Malformed,
    /// By an older transaction. It is to be sent again with this age, when the reply's
    /// continuation says so.
    Locked(crate::txn::Age),
}
