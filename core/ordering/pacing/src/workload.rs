//! Notices when this replica's own execution is what bundles wait for. An app can take long over
//! a batch, and that is no fault of the leader.

use troika_wire::OrderNumber;

pub struct Workload {
    /// For each lane, the lowest order number that it has not handed to execution. The lanes own
    /// the order numbers in turn.
    undecided: Vec<OrderNumber>,
    executed_at_last_tick: OrderNumber,
}

impl Workload {
    pub fn new(lanes: u8) -> Self {
        Self { undecided: vec![0; lanes.into()], executed_at_last_tick: 0 }
    }

    pub fn decided_below(&mut self, lane: u8, order: OrderNumber) {
        self.undecided[usize::from(lane)] = order;
    }

    /// Whether execution has its next batch, and has finished none since the last tick.
    pub fn tick(&mut self, executed: OrderNumber) -> bool {
        let (before, next) =
            (std::mem::replace(&mut self.executed_at_last_tick, executed), executed + 1);
        before == executed && next < self.undecided[(next % self.undecided.len() as u64) as usize]
    }
}
