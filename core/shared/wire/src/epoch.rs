//! The signed statements that start an epoch.
//!
//! An epoch ends when an admission executes, and f+1 of its members sign the start of the next. If
//! no quorum of its members is left, all n nodes sign a cold start. Signatures are Ed25519 by the
//! node keys, so they can be verified without a MAC key.

use serde::{Deserialize, Serialize};

use crate::codec::byte_array;
pub use crate::member_keys::{MemberKeys, NodeKey};
use crate::term::Successor;
use crate::{Digest, Epoch, Membership, NodeId, OrderNumber};

/// A log position. Order numbers continue from one epoch into the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub epoch: Epoch,
    pub order: OrderNumber,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochStart {
    pub members: Membership,
    /// The epoch whose members sign this start. `None` for a cold start.
    pub follows: Option<Epoch>,
    /// If set, this is a *handover*: the term ends at the base, and no node enters this epoch.
    pub successor: Option<Box<Successor>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Signature(
    #[serde(with = "byte_array")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub [u8; 64],
);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochCertificate {
    pub start: EpochStart,
    /// Sorted by node id.
    pub signatures: Vec<(NodeId, Signature)>,
}

/// An administrator's command to cold-start without some nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForcedStart {
    pub absent: Vec<NodeId>,
    /// While this is `None`, the other nodes only stop and agree on a state.
    pub state_hash: Option<Digest>,
}

impl ForcedStart {
    /// A start that includes every node is always allowed.
    pub fn allows(&self, start: &EpochStart) -> bool {
        start.members.present().count() == start.members.size()
            || self.state_hash == Some(start.state_hash())
    }
}

impl EpochStart {
    pub fn is_cold(&self) -> bool {
        self.follows.is_none()
    }

    /// The hash that a forced start names. It omits the epoch number, which may still rise.
    pub fn state_hash(&self) -> Digest {
        let incarnations: Vec<_> =
            self.members.nodes().map(|node| self.members.incarnation(node)).collect();
        Digest::of("start-state", &(incarnations, self.members.base(), &self.successor))
    }
}

impl EpochCertificate {
    pub fn members(&self) -> &Membership {
        &self.start.members
    }

    pub fn epoch(&self) -> Epoch {
        self.members().epoch()
    }
}
