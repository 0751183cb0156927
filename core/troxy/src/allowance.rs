//! How many bytes a Troxy lets into ordering, found as TCP finds its window.
//!
//! What waits inside ordering counts against the leader, and is sent again to everyone. So under
//! overload requests must wait here, where they cost nothing and can still be refused.

use troika_wire::limits::TROXY_BYTES_IN_FLIGHT_MAX;

const BYTES_MIN: usize = 64 * 1024;
const FIRST_BYTES: usize = 256 * 1024;
/// It grows by this part of what is answered in time.
const GROWTH_DIVISOR: usize = 8;

pub struct Allowance {
    bytes: usize,
    in_flight: usize,
    /// Bundles below it left before the last cut, and say nothing about the present allowance.
    heeded_from: u64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { bytes: FIRST_BYTES, in_flight: 0, heeded_from: 0 }
    }
}

impl Allowance {
    pub fn room(&self) -> usize {
        self.bytes.saturating_sub(self.in_flight)
    }

    pub fn launched(&mut self, bytes: usize) {
        self.in_flight += bytes;
    }

    /// Light load shows nothing about what ordering can take, so only a used allowance grows.
    pub fn landed(&mut self, bytes: usize, in_time: bool) {
        if in_time && 2 * self.in_flight >= self.bytes {
            self.bytes = (self.bytes + bytes / GROWTH_DIVISOR).min(TROXY_BYTES_IN_FLIGHT_MAX);
        }
        self.in_flight -= bytes;
    }

    pub fn note_late(&mut self, sequence: u64, next_sequence: u64) {
        if sequence >= self.heeded_from {
            (self.bytes, self.heeded_from) = ((self.bytes / 2).max(BYTES_MIN), next_sequence);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(allowance: &mut Allowance, bytes: usize, in_time: bool) -> usize {
        allowance.launched(bytes);
        allowance.landed(bytes, in_time);
        allowance.room()
    }

    #[test]
    fn it_grows_only_while_it_is_used_and_answered_in_time() {
        let mut allowance = Allowance::default();
        assert_eq!(round(&mut allowance, 1000, true), FIRST_BYTES);
        assert_eq!(round(&mut allowance, FIRST_BYTES, false), FIRST_BYTES);
        let grown = (0..40).fold(FIRST_BYTES, |room, _| round(&mut allowance, room, true));
        assert_eq!(grown, TROXY_BYTES_IN_FLIGHT_MAX);
    }

    #[test]
    fn one_hold_up_halves_it_once_and_it_never_closes() {
        let mut allowance = Allowance::default();
        (0..10).for_each(|sequence| allowance.note_late(sequence, 10));
        assert_eq!(allowance.room(), FIRST_BYTES / 2);
        (10..40).for_each(|sequence| allowance.note_late(sequence, sequence + 1));
        assert_eq!(allowance.room(), BYTES_MIN);
    }
}
