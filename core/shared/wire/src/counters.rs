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

/// The advance of one counter. A continuing certificate names the previous value, and an
/// independent one does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterStep {
    pub counter: u8,
    pub from: Option<CounterValue>,
    pub to: CounterValue,
}

/// Several steps make a multi-counter certificate. No steps make a trusted MAC.
pub type CounterSteps = SmallVec<[CounterStep; 1]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StatementKind {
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
pub struct CounterStatement {
    pub kind: StatementKind,
    pub steps: CounterSteps,
    pub message: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    pub issuer: NodeId,
    pub pillar: u8,
    pub statement: CounterStatement,
    pub tag: Tag,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CounterRequest {
    /// Answered with `Verified` if this incarnation now has counters in that epoch.
    Enter(Box<EpochCertificate>),
    Certify(CounterStatement),
    Verify(Vec<Certificate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CounterResponse {
    Certified(Tag),
    /// Every certificate in the request is valid.
    Verified,
    Refused,
}
