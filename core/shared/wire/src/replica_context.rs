//! A replica's identity and its cluster's configuration.

use std::iter::StepBy;
use std::ops::RangeFrom;

use crate::epoch::MemberKeys;
use crate::{Epoch, Incarnation, Membership, NodeId, OrderNumber, Protocol, Settings, View};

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

    pub fn epoch(&self) -> Epoch {
        self.members.epoch()
    }

    pub fn leader(&self, view: View) -> NodeId {
        self.members.leader(view)
    }

    /// Whether this incarnation has been admitted to the epoch, and so may vote.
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

    pub fn pillar_of(&self, order: OrderNumber) -> u8 {
        (order % u64::from(self.settings.pillars)) as u8
    }

    /// Checkpoints are assigned to pillars round-robin.
    pub fn pillar_of_checkpoint(&self, order: OrderNumber) -> u8 {
        self.pillar_of(order / self.settings.checkpoint_interval)
    }

    /// The first order number above `order` that `pillar` owns.
    pub fn next_order(&self, pillar: u8, order: OrderNumber) -> OrderNumber {
        let pillars = self.settings.pillars;
        order + 1 + u64::from((pillar + pillars - self.pillar_of(order + 1)) % pillars)
    }

    /// All order numbers above `order` that `pillar` owns.
    pub fn orders_after(&self, pillar: u8, order: OrderNumber) -> StepBy<RangeFrom<OrderNumber>> {
        (self.next_order(pillar, order)..).step_by(self.settings.pillars.into())
    }
}
