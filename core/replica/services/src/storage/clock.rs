//! A clock for deadlines that must not expire during an outage.
//!
//! The agreed time lags behind real time, stops without a quorum, and then jumps. This clock
//! follows it only in short steps, and a deadline gets up to one extra step. Leases and
//! transactions each have their own, which stops while they have no deadline. All else uses
//! [`deadline`] and [`now`].

use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_wire::bundle::UnixMs;

use super::{Key, WriteBatch};

/// Clocks are read once a second, and a leader can delay a reading for nearly another second.
pub const STEP_MS_MAX: u64 = 2000;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpiryClock {
    pub last_time: UnixMs,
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

/// With no deadline pending it follows the agreed time, so that an idle cluster writes nothing.
#[derive(Default, Serialize, Deserialize)]
struct SharedClock {
    clock: ExpiryClock,
    last_deadline: u64,
}

impl SharedClock {
    fn load(batch: &mut WriteBatch) -> Self {
        let (time, mut shared) = (batch.time(), batch.peek::<Self>(Key::Clock).unwrap_or_default());
        if shared.is_idle() {
            let elapsed_ms = shared.clock.elapsed_ms + time.saturating_sub(shared.clock.last_time);
            shared.clock = ExpiryClock { last_time: time, elapsed_ms, has_just_jumped: false };
        }
        shared
    }

    fn is_idle(&self) -> bool {
        self.clock.elapsed_ms >= self.last_deadline
    }
}

/// A reply that has read it is not cached.
pub fn now(batch: &mut WriteBatch) -> u64 {
    SharedClock::load(batch).clock.elapsed_ms
}

/// The value of [`now`] after this many milliseconds outside outages.
pub fn deadline(batch: &mut WriteBatch, milliseconds: u64) -> u64 {
    let mut shared = SharedClock::load(batch);
    let deadline = shared.clock.elapsed_ms.saturating_add(milliseconds);
    if milliseconds > 0 && deadline > shared.last_deadline && !batch.is_level_3() {
        shared.last_deadline = deadline;
        batch.store(Key::Clock, &shared);
    }
    deadline
}

pub fn maintain(transaction: &mut Transaction) {
    let mut batch = WriteBatch::new(transaction);
    let mut shared = SharedClock::load(&mut batch);
    if shared.clock.advance(batch.time()) {
        batch.store(Key::Clock, &shared);
        // It is not worth an fsync each second.
        batch.commit_untracked();
    }
}

/// The time after which an upload or a draft counts as abandoned.
///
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
        let at = deadline(batch, if is_final { milliseconds } else { half_ms });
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
