//! A clock for deadlines that must not expire during an outage.
//!
//! The agreed time lags behind real time, stops without a quorum, and then jumps. This clock
//! follows it only in short steps, and a lease gets one extra step. Leases and
//! transactions each have their own, which stops while they have no deadline. All else uses [`now`].

use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_wire::bundle::UnixMs;

use super::{Key, WriteBatch};

/// Clocks are read once a second, and a leader can delay a reading for nearly another second.
pub const STEP_MS_MAX: u64 = 2000;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpiryClock {
    last_time: UnixMs,
    pub elapsed_ms: u64,
    has_just_jumped: bool,
}

impl ExpiryClock {
    /// Skips a period in which no deadline was pending.
    pub fn resume(&mut self, now: UnixMs) {
        self.last_time = now;
    }

    /// Returns whether the clock changed.
    pub fn advance(&mut self, now: UnixMs) -> bool {
        if self.last_time == now {
            return false;
        }
        let step_ms = now.saturating_sub(std::mem::replace(&mut self.last_time, now));
        let is_jump = step_ms > STEP_MS_MAX;
        // Consecutive jumps count as steps, or nothing would ever expire in a very slow cluster.
        self.elapsed_ms +=
            if is_jump && !self.has_just_jumped { 0 } else { step_ms.min(STEP_MS_MAX) };
        self.has_just_jumped = is_jump;
        true
    }
}

/// The shared clock. It starts at the agreed time, which the deadlines of level 3 refer to.
fn shared(batch: &mut WriteBatch) -> ExpiryClock {
    let time = batch.time();
    let first = ExpiryClock { last_time: time, elapsed_ms: time, has_just_jumped: false };
    batch.peek_stored(Key::Clock).unwrap_or(first)
}

/// A reply that has read it is not cached.
pub fn now(batch: &mut WriteBatch) -> u64 {
    shared(batch).elapsed_ms
}

pub fn maintain(transaction: &mut Transaction) {
    let mut batch = WriteBatch::new(transaction);
    if !batch.is_level_3() {
        let mut clock = shared(&mut batch);
        clock.advance(batch.time());
        batch.store(Key::Clock, &clock);
        // It is not worth an fsync each second.
        batch.commit_untracked();
    }
}
