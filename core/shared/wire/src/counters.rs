//! The calls that a pillar makes to its trusted counters.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::epoch::EpochCertificate;
use crate::{Digest, Epoch, NodeId, OrderNumber, Tag, View};

/// Counters in one TrInX instance.
pub const COUNTERS: usize = 2;

/// Compared field by field, so every value of a later view is above all of an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CounterValue {
    pub epoch: Epoch,
    pub view: View,
    pub order: OrderNumber,
}

/// One counter's move. A continuing certificate names where it came from, an independent one
/// does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub counter: u8,
    pub from: Option<CounterValue>,
    pub to: CounterValue,
}

/// Several steps make a multi-counter certificate, and none a trusted MAC.
pub type Steps = SmallVec<[Step; 1]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Prepare,
    Commit,
    Checkpoint,
    Suspicion,
    ViewChange,
    NewView,
    NewViewAck,
}

/// What a certificate says, apart from who issued it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub kind: Kind,
    pub steps: Steps,
    pub message: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    pub issuer: NodeId,
    pub pillar: u8,
    pub statement: Statement,
    pub tag: Tag,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// Answered with `Verified` if this incarnation now has counters in that epoch.
    Enter(Box<EpochCertificate>),
    Certify(Statement),
    Verify(Vec<Certificate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Certified(Tag),
    /// Every certificate of the call is genuine.
    Verified,
    Refused,
}
