//! How many bytes a Troxy lets into ordering, found as TCP finds its window.
//!
//! What waits inside ordering counts against the leader, and is sent again to everyone. So under
//! overload requests must wait here, where they cost nothing and can still be refused.

use std::time::Duration;

use troika_wire::Settings;
use troika_wire::limits::TROXY_BYTES_IN_FLIGHT_MAX;

const BYTES_MIN: usize = 64 * 1024;
const FIRST_BYTES: usize = 256 * 1024;
/// It grows by this part of what is answered in time.
const GROWTH_DIVISOR: usize = 8;
const PATIENCE_TICKS_MIN: u32 = 2;
/// Followers watch the leader only once a bundle is sent again, so a leader that is slow on purpose
/// must not put that off for long.
const PATIENCES_PER_REQUEST_TIMEOUT: u32 = 4;

pub struct SendWindow {
    bytes: usize,
    in_flight: usize,
    /// Bundles below it left before the last cut, and say nothing about the present allowance.
    heeded_from: u64,
    /// Of a bundle that waits behind none of this Troxy's.
    base_latency: Duration,
}

impl Default for SendWindow {
    fn default() -> Self {
        Self { bytes: FIRST_BYTES, in_flight: 0, heeded_from: 0, base_latency: Duration::ZERO }
    }
}

impl SendWindow {
    pub fn room(&self) -> usize {
        self.bytes.saturating_sub(self.in_flight)
    }

    /// How long until a bundle is late. Distance and slow disks are no overload.
    pub fn patience(&self, settings: &Settings) -> Duration {
        let longest = settings.request_timeout() / PATIENCES_PER_REQUEST_TIMEOUT;
        (2 * self.base_latency).min(longest).max(PATIENCE_TICKS_MIN * settings.tick())
    }

    /// Returns whether so little is ahead of it that it will show the base latency.
    pub fn launched(&mut self, bytes: usize) -> bool {
        self.in_flight += bytes;
        self.in_flight - bytes < BYTES_MIN
    }

    /// It falls at once and rises gradually, so that one hold-up changes little.
    pub fn note_latency(&mut self, latency: Duration, shows_base: bool) {
        if latency < self.base_latency {
            self.base_latency = latency;
        } else if shows_base {
            self.base_latency += (latency - self.base_latency) / 4;
        }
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

    fn round(allowance: &mut SendWindow, bytes: usize, in_time: bool) -> usize {
        allowance.launched(bytes);
        allowance.landed(bytes, in_time);
        allowance.room()
    }

    #[test]
    fn it_grows_only_while_it_is_used_and_answered_in_time() {
        let mut allowance = SendWindow::default();
        assert_eq!(round(&mut allowance, 1000, true), FIRST_BYTES);
        assert_eq!(round(&mut allowance, FIRST_BYTES, false), FIRST_BYTES);
        let grown = (0..40).fold(FIRST_BYTES, |room, _| round(&mut allowance, room, true));
        assert_eq!(grown, TROXY_BYTES_IN_FLIGHT_MAX);
    }

    #[test]
    fn its_patience_follows_the_latency_without_load_up_to_a_limit() {
        let mut allowance = SendWindow::default();
        let mut patience_ms = |latency_ms, shows_base, times| {
            let latency = Duration::from_millis(latency_ms);
            (0..times).for_each(|_| allowance.note_latency(latency, shows_base));
            allowance.patience(&Settings::default()).as_millis()
        };
        assert_eq!(patience_ms(900, false, 99), 200);
        assert_eq!(patience_ms(300, true, 1), 200);
        assert_eq!(patience_ms(300, true, 99), 599);
        assert_eq!(patience_ms(3000, true, 99), 1000);
        assert_eq!(patience_ms(5, false, 1), 200);
    }

    #[test]
    fn one_hold_up_halves_it_once_and_it_never_closes() {
        let mut allowance = SendWindow::default();
        (0..10).for_each(|sequence| allowance.note_late(sequence, 10));
        assert_eq!(allowance.room(), FIRST_BYTES / 2);
        (10..40).for_each(|sequence| allowance.note_late(sequence, sequence + 1));
        assert_eq!(allowance.room(), BYTES_MIN);
    }
}
