//! What the service replies about a transaction.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Id, Mode};
use crate::kv::{self, Revision};

pub type Answer = Result<Outcome, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// With one finding for each step, or none if its state has kept them from being taken.
    Is(Id, State, Vec<Finding>),
    /// The same work is to be sent again, for this id: when the reply's continuation says so, and
    /// early enough to keep the transaction from counting as idle.
    Blocked {
        id: Id,
        idle_seconds: u32,
    },
    Listing(Listing),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Open,
    Prepared,
    /// That of its writes. If it changed nothing, one at which all that it read was true.
    Committed(Revision),
    Aborted(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "AbortReason")]
pub enum Cause {
    /// Its client asked for it.
    Requested,
    /// An administrator or the owner's token asked for it.
    Evicted,
    /// Something that it read has been written since.
    Outdated,
    /// An older transaction or write, or a lease that ended, needed one of its locks.
    Preempted,
    /// Its snapshot is no longer in the history.
    Compacted,
    /// No request came for `idle_seconds`, or its client hung up on a beginning that waited.
    Idle,
    /// It was open for ten minutes.
    TooOld,
}

impl Cause {
    pub fn is_worth_a_retry(self) -> bool {
        matches!(self, Self::Outdated | Self::Preempted | Self::Compacted | Self::Idle)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    Value(Option<Bytes>),
    /// `after` is where to go on, unless the range is known to have no more.
    Page {
        entries: Vec<(Bytes, Bytes)>,
        after: Option<Bytes>,
    },
    Written,
}

impl Finding {
    /// What it counts for in the limit on one request's findings.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TransactionListing")]
pub struct Listing {
    /// The oldest 500.
    pub transactions: Vec<Summary>,
    pub open: u32,
    /// Whether any key or range is locked or waited for.
    pub has_locks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TransactionSummary")]
pub struct Summary {
    pub id: Id,
    pub mode: Mode,
    /// The name of its token. Null for the owner's, and for one that is revoked.
    pub token: Option<String>,
    pub is_prepared: bool,
    pub age_seconds: u64,
    /// Since its last request.
    pub idle_seconds: u64,
    /// Read or written one by one.
    pub keys: u32,
    pub writes: u32,
    pub blocked: Option<Blockage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blockage {
    pub behind: Id,
    /// The first 200 bytes of the key that it waits for, or of the range's start.
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    Store(kv::Refusal),
    /// It never began, is another token's, or ended too long ago.
    Unknown,
    Over(Limit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Keys,
    Bytes,
    Ranges,
    Visits,
    AnswerBytes,
    Effort,
    /// This and the rest are shared with other transactions.
    Open,
    AllBytes,
    AllRanges,
    KeptAnswers,
}

impl From<kv::Refusal> for Refusal {
    fn from(refusal: kv::Refusal) -> Self {
        Self::Store(refusal)
    }
}
