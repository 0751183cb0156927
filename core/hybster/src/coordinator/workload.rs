//! Notices when this replica's own execution is what bundles wait for. An app can take long over
//! a batch, and that is no fault of the leader.

use troika_wire::{Order, Seat};

use crate::roles::Roles;

pub struct Workload {
    /// For each pillar, the lowest order number that it has not handed to execution.
    undecided: Vec<Order>,
    executed_at_last_tick: Order,
}

impl Workload {
    pub fn new(seat: &Seat) -> Self {
        Self { undecided: vec![0; seat.settings.pillars.into()], executed_at_last_tick: 0 }
    }

    pub fn decided_below(&mut self, pillar: u8, order: Order) {
        self.undecided[usize::from(pillar)] = order;
    }

    /// Whether execution has its next batch, and has finished none since the last tick.
    pub fn tick(&mut self, seat: &Seat, executed: Order) -> bool {
        let (before, next) =
            (std::mem::replace(&mut self.executed_at_last_tick, executed), executed + 1);
        before == executed && next < self.undecided[usize::from(seat.pillar_of(next))]
    }
}
