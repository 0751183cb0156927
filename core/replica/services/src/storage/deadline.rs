//! The time after which an upload or a draft counts as abandoned.

use serde::{Deserialize, Serialize};

use super::{WriteBatch, clock};

/// At level 3 a deadline ran in two halves, and a jump of the time could use up only the first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Deadline {
    at: u64,
    half_ms: u64,
    is_final: bool,
}

impl Deadline {
    pub fn after(batch: &mut WriteBatch, milliseconds: u64) -> Self {
        let (half_ms, is_final) = (milliseconds / 2, !batch.is_level_3());
        let at = clock::deadline(batch, if is_final { milliseconds } else { half_ms });
        Self { at, half_ms, is_final }
    }

    /// Starts the second half of a level 3 deadline. Returns whether it did.
    pub fn advance(&mut self, now: u64) -> bool {
        let is_halfway = !self.is_final && now >= self.at;
        if is_halfway {
            (self.at, self.is_final) = (now.saturating_add(self.half_ms), true);
        }
        is_halfway
    }

    pub fn is_over(&self, now: u64) -> bool {
        self.is_final && now >= self.at
    }
}
