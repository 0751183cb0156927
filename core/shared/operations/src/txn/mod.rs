//! Interactive transactions over the key-value service, as they travel inside the envelope.

mod answer;
mod id;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::answer::*;
pub use self::id::Id;
use troika_wire::level::Level;

use crate::kv::Keys;
use crate::site::BlobId;

pub const TXN_LEVEL: Level = 3;
pub const AGE_SECONDS_MAX: u32 = 600;
pub const IDLE_SECONDS_MAX: u32 = 300;
pub const STEPS_MAX: usize = 1000;

/// How many transactions had begun at some moment. In a conflict the lower age goes first.
pub type Age = u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Work(Work),
    /// The encoding of work that is too long for one request: full chunks, and its end.
    WorkStaged {
        blob: BlobId,
        chunks: u32,
        tail: Bytes,
    },
    Inspect(Id),
    Abort(Id),
    /// The abort of one whose client has gone before it had the id.
    Desert(Id),
    /// An abort that its client did not ask for. This and `List` are the owner's.
    Evict(Id),
    List,
}

/// It happens whole, or waits for a lock and has not happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub subject: Subject,
    pub steps: Vec<Step>,
    pub then: Then,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    New(Begin),
    Known(Id),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Begin {
    pub mode: Mode,
    pub idle_seconds: u32,
    /// One that was worth a retry, whose age this one takes over.
    pub retry_of: Option<Id>,
    /// Drawn by Troxy. It becomes part of the id.
    pub salt: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "TransactionMode")]
pub enum Mode {
    /// Reads one snapshot, and checks at its commit that nothing of that has changed.
    #[default]
    Optimistic,
    /// Locks what it reads and writes until it ends.
    Pessimistic,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Get { key: Bytes, for_update: bool },
    Range { keys: Keys, limit: u32, for_update: bool },
    Put { key: Bytes, value: Bytes },
    Delete { key: Bytes },
}

/// Room for a page that ends with the longest value.
const FINDINGS_BYTES_MAX: u64 = 1920 << 10;
const SHORT_FINDINGS_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Then {
    GoOn,
    /// Afterwards no conflict can keep it from committing.
    Prepare,
    /// Prepares it if need be, and decides.
    Commit,
    /// The same, unless its findings pass 16 KiB. Troxy has reserved no memory
    /// for a longer answer, and could only refuse it after the commit.
    CommitIfShort,
}

impl Then {
    pub fn commits(self) -> bool {
        matches!(self, Self::Commit | Self::CommitIfShort)
    }

    pub fn findings_bytes_max(self) -> u64 {
        if self == Self::CommitIfShort { SHORT_FINDINGS_BYTES } else { FINDINGS_BYTES_MAX }
    }
}

impl From<Operation> for crate::site::Operation {
    fn from(operation: Operation) -> Self {
        Self::Txn(Box::new(operation))
    }
}
