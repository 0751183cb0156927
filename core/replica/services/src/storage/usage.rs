//! The space that sites and apps use, and the source of ids.

use serde::{Deserialize, Serialize};

/// The space in use, and the bounds of the queues of discarded folders and retired blobs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpaceUsage {
    pub used_bytes: u64,
    pub(super) last_id: u64,
    pub discarded: Queue,
    pub retired: Queue,
    pub retired_bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    first: u64,
    end: u64,
}

impl Queue {
    pub fn push(&mut self) -> u64 {
        self.end += 1;
        self.end - 1
    }

    pub fn front(&self) -> Option<u64> {
        (self.first < self.end).then_some(self.first)
    }

    pub fn pop(&mut self) {
        self.first += 1;
    }
}
