//! A replica's identity and its cluster's configuration.

use crate::epoch::MemberKeys;
use crate::{Incarnation, Membership, NodeId, Protocol, Settings};

/// What every stage is started with.
#[derive(Clone, Debug)]
pub struct ReplicaContext {
    pub me: NodeId,
    pub incarnation: Incarnation,
    /// A stage starts with the members of the term's genesis epoch.
    pub members: Membership,
    pub settings: Settings,
    pub protocol: Protocol,
}

impl ReplicaContext {
    /// The context at the start of the term of `member_keys`.
    pub fn new(
        me: NodeId,
        incarnation: Incarnation,
        member_keys: &MemberKeys,
        settings: Settings,
    ) -> Self {
        let (members, protocol) = (member_keys.genesis().members().clone(), member_keys.protocol());
        Self { me, incarnation, members, settings, protocol }
    }

    /// See [`Protocol::quorum`].
    pub fn quorum(&self) -> usize {
        self.protocol.quorum(self.members.size())
    }

    /// See [`Protocol::ordering_quorum`].
    pub fn ordering_quorum(&self) -> usize {
        self.protocol.ordering_quorum(self.members.size())
    }

    /// See [`Protocol::all_but_faulty`].
    pub fn all_but_faulty(&self) -> usize {
        self.protocol.all_but_faulty(self.members.size())
    }

    pub fn is_member(&self) -> bool {
        self.members.includes(self.me, self.incarnation)
    }

    pub fn others(&self) -> impl Iterator<Item = NodeId> + use<> {
        let me = self.me;
        self.members.nodes().filter(move |node| *node != me)
    }

    /// The next of the other nodes, in round-robin order.
    pub fn other_after(&self, node: NodeId) -> NodeId {
        self.others().find(|other| *other > node).or(self.others().next()).unwrap_or(node)
    }
}
