//! How one epoch follows another.
//!
//! An epoch ends when an admission executes, and f+1 of its members sign the next one's start. If
//! no quorum of it is left, all n nodes sign a cold start. Signatures are Ed25519 by the node
//! keys, so that a holder of no MAC key can check them.

use serde::{Deserialize, Serialize};

use crate::codec::byte_array;
pub use crate::member_keys::{MemberKeys, NodeKey};
use crate::term::Successor;
use crate::{Digest, Epoch, Membership, NodeId, OrderNumber};

/// A point in history. Order numbers run on from one epoch into the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub epoch: Epoch,
    pub order: OrderNumber,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochStart {
    pub members: Membership,
    /// The epoch whose members sign it. A cold start has none.
    pub follows: Option<Epoch>,
    /// With one it is a *handover*: the term ends at its base, and nobody enters it.
    pub successor: Option<Box<Successor>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Signature(
    #[serde(with = "byte_array")]
    #[schemars(with = "String")]
    pub [u8; 64],
);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochCertificate {
    pub start: EpochStart,
    /// By ascending node.
    pub signatures: Vec<(NodeId, Signature)>,
}

/// An administrator's order to start cold without some nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForcedStart {
    pub absent: Vec<NodeId>,
    /// Until it is known, the other nodes only stop and agree on one.
    pub state_hash: Option<Digest>,
}

impl ForcedStart {
    /// A start that seats every node needs none.
    pub fn allows(&self, start: &EpochStart) -> bool {
        start.members.seated().count() == start.members.size()
            || self.state_hash == Some(start.state_hash())
    }
}

impl EpochStart {
    pub fn is_cold(&self) -> bool {
        self.follows.is_none()
    }

    /// What an administrator's order names: all but the epoch's number, which may yet rise.
    pub fn state_hash(&self) -> Digest {
        let seats: Vec<_> =
            self.members.nodes().map(|node| self.members.incarnation(node)).collect();
        Digest::of("start-state", &(seats, self.members.base(), &self.successor))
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
