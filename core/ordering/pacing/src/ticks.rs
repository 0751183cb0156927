//! Measures how long the leader has delayed a bundle, excluding local execution time.

use troika_wire::{OrderNumber, Settings};

const DISCOUNTED_TICKS_MAX: u64 = 64;
/// Batches allowed beyond a full pipeline: one formed while the bundle is in transit, and its own.
const EXTRA_BATCHES: u64 = 2;

/// Once this many batches await execution, a leader proposes only full batches.
pub fn pipeline_depth(settings: &Settings) -> u64 {
    u64::from(settings.pillars).max(2)
}

#[derive(Clone, Copy, Default)]
pub struct Ticks {
    pub all: u64,
    /// Ticks that this replica spent executing a batch.
    execution_ticks: u64,
    executed: OrderNumber,
}

impl Ticks {
    pub fn advance(&mut self, executed: OrderNumber, is_executing: bool) {
        self.all += 1;
        self.execution_ticks += u64::from(is_executing);
        self.executed = executed;
    }

    /// Ticks since `start` that count against the leader. Executing batches that were already in
    /// the pipeline does not count. A faulty leader could keep execution busy on purpose, so after
    /// those batches at most half the request timeout is discounted. Unless they were slow, the
    /// next leader can then still answer the request in time.
    pub fn leader_delay_since(self, start: Self, settings: &Settings) -> u64 {
        let is_overtaken =
            self.executed >= start.executed + pipeline_depth(settings) + EXTRA_BATCHES;
        let half_timeout = (settings.request_timeout() / 2).div_duration_f64(settings.tick());
        let discount_max = if is_overtaken { half_timeout as u64 } else { u64::MAX };
        let executing = self.execution_ticks - start.execution_ticks;
        self.all - start.all - executing.min(discount_max).min(DISCOUNTED_TICKS_MAX)
    }
}
