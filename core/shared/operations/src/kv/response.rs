//! The responses of the key-value service.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;

use super::{ImportProgress, LeaseId, Revision, ScanCursor, WatchEvent};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KvResponse {
    /// The store's revision after the operation.
    pub revision: Revision,
    pub outcome: Result<KvOutcome, KvError>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KvOutcome {
    Done,
    Summary(KvSummary),
    /// One for each step that ran.
    Ran(Vec<KvStepResult>),
    Scanned(RangeResult),
    Events(Vec<WatchEvent>),
    Lease(LeaseState),
    /// The flag says whether there are more leases.
    Leases(Vec<LeaseId>, bool),
    /// The sum of the keys' hashes, and the key to continue after, if there may be more.
    Hashed(u32, Option<Bytes>),
    /// `None` if no import is in progress.
    Import(Option<ImportProgress>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KvStepResult {
    Tested(bool),
    Accessed {
        /// The store's revision after this step.
        revision: Revision,
        deleted: u64,
        /// What was read, or what was there before the write.
        found: RangeResult,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeResult {
    pub items: Vec<KeyValue>,
    pub count: u64,
    pub rest: Option<ScanCursor>,
}

/// One version of a key. A deletion has only `key` and `modified`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyValue {
    pub key: Bytes,
    pub value: Bytes,
    pub created: Revision,
    pub modified: Revision,
    /// The number of writes since the key was created.
    pub version: u64,
    pub lease: LeaseId,
}

impl KeyValue {
    pub fn is_deletion(&self) -> bool {
        self.version == 0
    }

    /// A store's hash is the wrapping sum of these, so it does not depend on where the replies end.
    pub fn hash(&self) -> u32 {
        Digest::of("key", self).0.first_chunk().copied().map_or(0, u32::from_be_bytes)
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct KvSummary {
    pub revision: Revision,
    /// Revisions below this cannot be read.
    pub compacted: Revision,
    /// 0 keeps the history until a client compacts it.
    pub history_seconds: u64,
    /// Includes the history.
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KvError {
    NoToken,
    UnknownToken,
    Forbidden,
    /// Holds the oldest remaining revision.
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
    /// An older transaction holds a lock. Retry with this age when the reply's continuation fires.
    Locked(crate::txn::TxnAge),
    /// This and the next seven are requests that etcd rejects as invalid.
    EmptyKey,
    LongKey,
    ValueProvided,
    LeaseProvided,
    TooManyOperations,
    DuplicateKey,
    InvalidSort,
    InvalidComparison,
    /// An import is in progress.
    Importing,
    /// An import cannot begin, because there are keys, leases or open transactions.
    NotEmpty,
}
