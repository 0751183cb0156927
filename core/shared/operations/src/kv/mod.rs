//! The operations that Troxy's etcd adapter sends to the key-value service.
//!
//! The service keeps every version of a key until it is compacted. So a response that is too long
//! for one reply names a [`HistoryPosition`], and the remainder is read as of that position.

mod import;
mod program;
mod response;
mod watch;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;

pub use self::import::*;
pub use self::program::*;
pub use self::response::*;
pub use self::watch::*;
use crate::blobs::StagedValue;

pub const KEY_BYTES_MAX: usize = 64 * 1024;
/// Of a transaction's operations and comparisons together. Nesting multiplies etcd's limit.
pub const TXN_PARTS_MAX: usize = 8192;
pub const REQUEST_BYTES_MAX: usize = 1536 * 1024;

/// Counts the transactions that wrote. An empty store is at 1.
pub type Revision = u64;
pub type LeaseId = i64;

/// The position of one change in the history. A read at it sees the state just before that change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HistoryPosition {
    pub revision: Revision,
    /// etcd's sub-revision: the number of earlier changes in this revision.
    pub sub: u32,
}

impl HistoryPosition {
    pub fn start_of(revision: Revision) -> Self {
        Self { revision, sub: 0 }
    }

    pub fn end_of(revision: Revision) -> Self {
        Self::start_of(revision.saturating_add(1))
    }

    #[must_use]
    pub fn next_change(self) -> Self {
        Self { sub: self.sub.saturating_add(1), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeySelector {
    One(Bytes),
    /// Includes the first key and excludes the second.
    Between(Bytes, Bytes),
    From(Bytes),
}

/// The smallest key greater than `key`.
pub fn key_after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

impl KeySelector {
    /// From a key and a range end as etcd's API has them.
    pub fn from_etcd(key: &Bytes, end: &Bytes) -> Result<Self, KvError> {
        match &end[..] {
            _ if key.is_empty() => Err(KvError::EmptyKey),
            // Pagination continues at the last key plus one byte, so allow one byte more.
            _ if key.len().max(end.len()) > KEY_BYTES_MAX + 1 => Err(KvError::LongKey),
            [] => Ok(Self::One(key.clone())),
            [0] => Ok(Self::From(key.clone())),
            _ => Ok(Self::Between(key.clone(), end.clone())),
        }
    }

    pub fn start(&self) -> &Bytes {
        let (Self::One(start) | Self::Between(start, _) | Self::From(start)) = self;
        start
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        match self {
            Self::One(one) => one == key,
            Self::Between(start, end) => &start[..] <= key && key < &end[..],
            Self::From(start) => &start[..] <= key,
        }
    }

    pub fn with_prefix(prefix: Bytes) -> Self {
        match prefix.iter().rposition(|byte| *byte < u8::MAX) {
            Some(last) => {
                let end = [&prefix[..last], &[prefix[last] + 1]].concat();
                Self::Between(prefix, end.into())
            }
            None => Self::From(prefix),
        }
    }

    /// The exclusive upper bound, if there is one.
    pub fn end(&self) -> Option<Bytes> {
        match self {
            Self::One(key) => Some(key_after(key)),
            Self::Between(_, end) => Some(end.clone()),
            Self::From(_) => None,
        }
    }

    pub fn span(start: Bytes, end: Option<Bytes>) -> Self {
        match end {
            Some(end) => Self::Between(start, end),
            None => Self::From(start),
        }
    }

    /// Neither range may be empty.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other.start()) || other.contains(self.start())
    }

    /// Extends this range to cover `other` if they overlap or are adjacent, and returns whether it
    /// did.
    pub fn merge(&mut self, other: &Self) -> bool {
        let touches = |lower: &Self, upper: &Self| lower.end().as_ref() == Some(upper.start());
        let joins = self.overlaps(other) || touches(self, other) || touches(other, self);
        if joins {
            let end = self.end().zip(other.end()).map(|(own, other)| own.max(other));
            *self = Self::span(self.start().min(other.start()).clone(), end);
        }
        joins
    }

    pub fn scan(&self, rest: ScanCursor) -> KvOperation {
        KvOperation::Scan(Scan { keys: self.clone(), rest })
    }

    pub fn size_bytes(&self) -> usize {
        self.start().len() + if let Self::Between(_, end) = self { end.len() } else { 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KvOperation {
    /// Returns the revision, size and quota. Any valid token may ask, so it also checks a token.
    Summarize,
    Run(KvProgram),
    /// An encoded program that is too long for one request.
    RunStaged(StagedValue),
    Scan(Scan),
    Watch(KvWatch),
    Compact(Revision),
    /// How long history is kept, in seconds. 0 keeps it until a client compacts.
    KeepHistory(u64),
    /// For an id of 0, the service picks one.
    Grant {
        id: LeaseId,
        ttl_seconds: u64,
    },
    Renew(LeaseId),
    Revoke(LeaseId),
    /// Also lists the lease's keys above `keys_after`, if that is given.
    Inspect {
        id: LeaseId,
        keys_after: Option<Bytes>,
    },
    ListLeases {
        after: Option<LeaseId>,
    },
    /// etcd's `RequestOp` in protobuf. The replicas validate it, and run it as a program.
    Etcd(Bytes),
    EtcdStaged(StagedValue),
    /// Continues etcd's `RangeRequest`, in protobuf, where a reply stopped.
    EtcdScan(Bytes, ScanCursor),
    /// Hashes the next part of all keys as they were at a revision. `after` is empty at first.
    Hash {
        revision: Revision,
        after: Bytes,
    },
    /// An encoded [`ImportStep`]. Only the owner may send it.
    Import(Bytes),
    ImportStaged(StagedValue),
    /// Like `Grant` and `Renew`, with the node's clock at the request's arrival. The lease then
    /// needs a smaller margin for the lag of the agreed time.
    GrantAt {
        id: LeaseId,
        ttl_seconds: u64,
        arrived: UnixMs,
    },
    RenewAt(LeaseId, UnixMs),
}
