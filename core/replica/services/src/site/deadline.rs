//! Deadlines after which an upload or a draft counts as abandoned.

use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;

/// The agreed time stops while a cluster is down, and jumps when it starts. So a deadline runs in
/// two halves, and a jump can use up only the first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Deadline {
    at: UnixMs,
    half_ms: UnixMs,
    is_in_second_half: bool,
}

impl Deadline {
    pub fn after(now: UnixMs, milliseconds: UnixMs) -> Self {
        let half_ms = milliseconds / 2;
        Self { at: now.saturating_add(half_ms), half_ms, is_in_second_half: false }
    }

    /// Returns whether the deadline changed, and so must be stored.
    pub fn advance(&mut self, now: UnixMs) -> bool {
        let is_halfway = !self.is_in_second_half && now >= self.at;
        if is_halfway {
            (self.at, self.is_in_second_half) = (now.saturating_add(self.half_ms), true);
        }
        is_halfway
    }

    pub fn is_over(&self, now: UnixMs) -> bool {
        self.is_in_second_half && now >= self.at
    }
}
