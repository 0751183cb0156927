//! Detects when bundles are waiting for this replica's own execution. An app can take a long time
//! to execute a batch, and that must not count against the leader.

use troika_wire::OrderNumber;

pub struct ExecutionMonitor {
    /// For each lane, the lowest order number not yet passed to execution. Order numbers are
    /// assigned to lanes round-robin.
    undecided: Vec<OrderNumber>,
    executed_at_last_tick: OrderNumber,
}

impl ExecutionMonitor {
    pub fn new(lanes: u8) -> Self {
        Self { undecided: vec![0; lanes.into()], executed_at_last_tick: 0 }
    }

    pub fn record_decided_below(&mut self, lane: u8, order: OrderNumber) {
        self.undecided[usize::from(lane)] = order;
    }

    /// Returns whether execution has its next batch but has finished none since the last tick.
    pub fn tick(&mut self, executed: OrderNumber) -> bool {
        let (before, next) =
            (std::mem::replace(&mut self.executed_at_last_tick, executed), executed + 1);
        before == executed && next < self.undecided[(next % self.undecided.len() as u64) as usize]
    }
}
