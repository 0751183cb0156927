//! Node identities, epoch membership, and the numbers that identify log positions.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ordering::Checkpoint;
use crate::{MembershipError, Protocol, codec};

/// A period with a fixed membership.
pub type Epoch = u64;
/// A period within an epoch that has one leader.
pub type View = u64;
/// A batch's position in the total order, from 1.
pub type OrderNumber = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NodeId(pub u8);

impl NodeId {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A random id for one run of a node's trusted part. Counters are never stored, so a vote belongs
/// to an incarnation and not to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Incarnation(
    #[serde(with = "codec::byte_array")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub [u8; 16],
);

impl Incarnation {
    /// Marks a node that is absent from an epoch.
    pub const ABSENT: Self = Self([0; 16]);
}

/// The incarnations that vote in an epoch, one for each node, and the checkpoint they start from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    epoch: Epoch,
    incarnations: Vec<Incarnation>,
    base: Checkpoint,
    first_leader: NodeId,
}

impl Membership {
    pub fn new(
        epoch: Epoch,
        incarnations: Vec<Incarnation>,
        base: Checkpoint,
        first_leader: NodeId,
    ) -> Result<Self, MembershipError> {
        let nodes = incarnations.len();
        Protocol::SplitBft.check_size(nodes).or_else(|_| Protocol::Hybster.check_size(nodes))?;
        Ok(Self { epoch, incarnations, base, first_leader })
    }

    /// Replaces one node's incarnation. The first leader rotates, and is never the node just
    /// admitted.
    #[must_use]
    pub fn admitting(
        &self,
        node: NodeId,
        incarnation: Incarnation,
        epoch: Epoch,
        base: Checkpoint,
    ) -> Self {
        let keep = |(other, old)| if other == node { incarnation } else { old };
        let incarnations = self.nodes().zip(self.incarnations.iter().copied()).map(keep).collect();
        let first_leader = if self.leader(1) == node { self.leader(2) } else { self.leader(1) };
        Self { epoch, incarnations, base, first_leader }
    }

    #[must_use]
    pub fn moved_to(&self, epoch: Epoch, base: Checkpoint) -> Self {
        Self { epoch, base, ..self.clone() }
    }

    /// The checkpoint that the epoch starts from.
    pub fn base(&self) -> Checkpoint {
        self.base
    }

    pub fn leader(&self, view: View) -> NodeId {
        let size = self.size() as u64;
        NodeId(((view % size + u64::from(self.first_leader.0)) % size) as u8)
    }

    pub fn includes(&self, node: NodeId, incarnation: Incarnation) -> bool {
        self.incarnation(node) == Some(incarnation)
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn size(&self) -> usize {
        self.incarnations.len()
    }

    pub fn incarnation(&self, node: NodeId) -> Option<Incarnation> {
        self.incarnations.get(node.index()).copied()
    }

    /// The nodes in this epoch: all of them, unless it began with some absent.
    pub fn present(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|node| !self.includes(*node, Incarnation::ABSENT))
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.size() as u8).map(NodeId)
    }
}
