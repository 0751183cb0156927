//! One node's place in a cluster.

use crate::{Membership, NodeId, Settings};

/// What every stage is started with.
#[derive(Clone, Debug)]
pub struct Seat {
    pub me: NodeId,
    pub members: Membership,
    pub settings: Settings,
}

impl Seat {
    pub fn quorum(&self) -> usize {
        self.members.quorum()
    }

    pub fn others(&self) -> impl Iterator<Item = NodeId> + use<> {
        let me = self.me;
        self.members.nodes().filter(move |node| *node != me)
    }

    /// The next node in a round through all the others.
    pub fn other_after(&self, node: NodeId) -> NodeId {
        self.others().find(|other| *other > node).or(self.others().next()).unwrap_or(node)
    }
}
