//! Which replica leads a view, and which pillar owns an order number or a checkpoint.

use troika_wire::{NodeId, OrderNumber, ReplicaContext, View};

pub trait RoleAssignment {
    fn leader(&self, view: View) -> NodeId;

    fn pillar_of(&self, order: OrderNumber) -> u8;

    /// Checkpoints are assigned to pillars round-robin.
    fn pillar_of_checkpoint(&self, order: OrderNumber) -> u8;

    /// The first order number above `order` that `pillar` owns.
    fn next_order(&self, pillar: u8, order: OrderNumber) -> OrderNumber;

    /// All order numbers above `order` that `pillar` owns.
    fn orders_after(
        &self,
        pillar: u8,
        order: OrderNumber,
    ) -> impl Iterator<Item = OrderNumber> + use<Self>;
}

impl RoleAssignment for ReplicaContext {
    fn leader(&self, view: View) -> NodeId {
        self.members.leader(view)
    }

    fn pillar_of(&self, order: OrderNumber) -> u8 {
        (order % u64::from(self.settings.pillars)) as u8
    }

    fn pillar_of_checkpoint(&self, order: OrderNumber) -> u8 {
        self.pillar_of(order / self.settings.checkpoint_interval)
    }

    fn next_order(&self, pillar: u8, order: OrderNumber) -> OrderNumber {
        let pillars = self.settings.pillars;
        order + 1 + u64::from((pillar + pillars - self.pillar_of(order + 1)) % pillars)
    }

    fn orders_after(
        &self,
        pillar: u8,
        order: OrderNumber,
    ) -> impl Iterator<Item = OrderNumber> + use<> {
        (self.next_order(pillar, order)..).step_by(self.settings.pillars.into())
    }
}
