//! Reads, writes and transactions.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Keys, LeaseId, Position, Revision};

/// Runs whole or not at all, and its writes share a revision. It is flat, so that no depth of
/// nesting reaches a replica's stack.
pub type Program = Vec<Step>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// It runs only if the earlier [`Action::Test`] of this number ran, and came out so.
    pub guard: Option<(u32, bool)>,
    pub action: Action,
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self { guard: None, action }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Whether all of them held before the program began.
    Test(Vec<Comparison>),
    Read {
        keys: Keys,
        /// Without one it sees the program's earlier steps.
        revision: Option<Revision>,
        wanted: Wanted,
    },
    /// Without a value or a lease, the key must exist and keeps its own. Lease 0 is none.
    Put {
        key: Bytes,
        value: Option<Bytes>,
        lease: Option<LeaseId>,
        with_previous: bool,
    },
    Delete {
        keys: Keys,
        with_previous: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    /// Any further keys are only counted.
    pub items: u64,
    pub values: bool,
}

impl Wanted {
    pub const ALL: Self = Self { items: u64::MAX, values: true };
}

/// It holds if it does for each of the keys. Where there is none, numbers count as 0, and no
/// comparison of values holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    pub keys: Keys,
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

/// Reads on where a reply stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    pub keys: Keys,
    pub rest: Rest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rest {
    pub at: Position,
    /// No key is empty, so that stands for the start.
    pub after: Bytes,
    pub wanted: Wanted,
}

impl Rest {
    pub fn from_start(at: Position, wanted: Wanted) -> Self {
        Self { at, after: Bytes::new(), wanted }
    }
}
