//! The time that counts against the leader.

use troika_wire::{OrderNumber, Settings};

const EXCUSED_TICKS_MAX: u64 = 64;
/// Besides a full pipeline: the batch that is made while a bundle is on its way, and its own.
const MORE_BATCHES: u64 = 2;

/// With so many batches on their way to execution, a leader proposes only full ones.
pub fn pipeline_depth(settings: &Settings) -> u64 {
    u64::from(settings.pillars).max(2)
}

#[derive(Clone, Copy, Default)]
pub struct Ticks {
    pub all: u64,
    /// Those that this replica's execution has spent on a batch.
    excused: u64,
    executed: OrderNumber,
}

impl Ticks {
    pub fn advance(&mut self, executed: OrderNumber, is_excused: bool) {
        self.all += 1;
        self.excused += u64::from(is_excused);
        self.executed = executed;
    }

    /// No leader could spare a bundle the batches that are in the pipeline already. But one can go
    /// on to keep execution busy on purpose. So after those batches only half of a request's timeout
    /// is excused. Unless they were long, the next leader is then in time for the request.
    pub fn unexcused_since(self, start: Self, settings: &Settings) -> u64 {
        let is_passed_over =
            self.executed >= start.executed + pipeline_depth(settings) + MORE_BATCHES;
        let half_timeout = (settings.request_timeout() / 2).div_duration_f64(settings.tick());
        let excused_max = if is_passed_over { half_timeout as u64 } else { u64::MAX };
        self.all
            - start.all
            - (self.excused - start.excused).min(excused_max).min(EXCUSED_TICKS_MAX)
    }
}
