//! A clock for what must not expire through an outage.
//!
//! The agreed time lags behind the true one, stands still without a quorum, and then leaps. This
//! one follows it by short steps only, and a deadline on it gets one such step on top.

use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;

/// Clocks are read once a second, and a leader can hold a reading back for nearly another.
pub const STEP_MS_MAX: u64 = 2000;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    followed: UnixMs,
    pub elapsed_ms: u64,
    has_just_leapt: bool,
}

impl Clock {
    /// After a time in which nothing needed it.
    pub fn resume(&mut self, now: UnixMs) {
        self.followed = now;
    }

    /// Returns whether it has changed.
    pub fn follow(&mut self, now: UnixMs) -> bool {
        if self.followed == now {
            return false;
        }
        let step_ms = now.saturating_sub(std::mem::replace(&mut self.followed, now));
        let is_leap = step_ms > STEP_MS_MAX;
        // Leaps in a row count as steps, or nothing would ever end in a very slow cluster.
        self.elapsed_ms +=
            if is_leap && !self.has_just_leapt { 0 } else { step_ms.min(STEP_MS_MAX) };
        self.has_just_leapt = is_leap;
        true
    }
}
