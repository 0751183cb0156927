//! The responses to transaction operations.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{TxnId, TxnMode};
use crate::kv::{self, Revision};

pub type TxnResponse = Result<TxnOutcome, TxnError>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnOutcome {
    /// Has one result for each step, or none if the transaction's state prevented the steps.
    Status(TxnId, TxnState, Vec<TxnStepResult>),
    /// Resend the same request with this id when the reply's continuation fires, and early enough
    /// to keep the transaction from counting as idle.
    Blocked {
        id: TxnId,
        idle_seconds: u32,
    },
    Listing(TxnListing),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnState {
    Open,
    Prepared,
    /// The revision of its writes or, without writes, one at which all of its reads were current.
    Committed(Revision),
    Aborted(AbortReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "AbortReason"))]
#[serde(rename_all = "kebab-case")]
pub enum AbortReason {
    /// The client requested the abort.
    Requested,
    /// An administrator or the owner's token requested the abort.
    Evicted,
    /// Data that the transaction read has been written since.
    Outdated,
    /// An older transaction or write, or an expired lease, needed one of the transaction's locks.
    Preempted,
    /// The transaction's snapshot has been compacted.
    Compacted,
    /// No request came for `idle_seconds`, or the client disconnected while its begin was waiting.
    Idle,
    /// The transaction was open for ten minutes.
    TooOld,
}

impl AbortReason {
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Outdated | Self::Preempted | Self::Compacted | Self::Idle)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnStepResult {
    Value(Option<Bytes>),
    /// `after` is where to continue, unless the range is known to have no more keys.
    Page {
        entries: Vec<(Bytes, Bytes)>,
        after: Option<Bytes>,
    },
    Written,
}

impl TxnStepResult {
    /// The size that counts towards the limit on one request's results.
    pub fn size_bytes(&self) -> u64 {
        const ENTRY_BYTES: usize = 32;
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let bytes = match self {
            Self::Value(value) => ENTRY_BYTES + length(value),
            Self::Page { entries, after } => {
                let sizes =
                    entries.iter().map(|(key, value)| ENTRY_BYTES + key.len() + value.len());
                sizes.sum::<usize>() + length(after)
            }
            Self::Written => 1,
        };
        bytes as u64
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "TransactionListing")
)]
pub struct TxnListing {
    /// The oldest 500 open transactions.
    pub transactions: Vec<TxnSummary>,
    pub open: u32,
    /// Whether any key or range is locked or waited for.
    pub has_locks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "TransactionSummary")
)]
pub struct TxnSummary {
    pub id: TxnId,
    pub mode: TxnMode,
    /// The name of the transaction's token. Null for the owner's token or a revoked one.
    pub token: Option<String>,
    pub is_prepared: bool,
    pub age_seconds: u64,
    /// The time since the transaction's last request.
    pub idle_seconds: u64,
    /// The number of individual keys read or written.
    pub keys: u32,
    pub writes: u32,
    pub blocked: Option<LockWait>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LockWait {
    pub behind: TxnId,
    /// The first 200 bytes of the awaited key, or of the awaited range's start.
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnError {
    Store(kv::KvError),
    /// The transaction never began, belongs to another token, or ended too long ago.
    Unknown,
    LimitExceeded(TxnLimit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnLimit {
    Keys,
    Bytes,
    Ranges,
    Visits,
    ResponseBytes,
    Cost,
    /// This limit and the following ones are shared by all transactions.
    Open,
    AllBytes,
    AllRanges,
    KeptResponses,
}

impl From<kv::KvError> for TxnError {
    fn from(error: kv::KvError) -> Self {
        Self::Store(error)
    }
}
