//! Limits the bytes that a Troxy has in ordering, like TCP's congestion window.
//!
//! A bundle that waits in ordering makes the leader look slow, and is resent to every node. So
//! under overload requests must wait here, where they cost nothing and can still be rejected.

use std::time::Duration;

use troika_wire::Settings;
use troika_wire::limits::TROXY_BYTES_IN_FLIGHT_MAX;

const BYTES_MIN: usize = 64 * 1024;
const FIRST_BYTES: usize = 256 * 1024;
/// The window grows by this fraction of the bytes that are answered in time.
const GROWTH_DIVISOR: usize = 8;
const TIMEOUT_TICKS_MIN: u32 = 2;
/// Followers monitor the leader only once a bundle is resent, so a deliberately slow leader must
/// not be able to delay the resend for long.
const RESENDS_PER_REQUEST_TIMEOUT: u32 = 4;

pub struct SendWindow {
    bytes: usize,
    in_flight: usize,
    /// Bundles below this sequence number were sent before the window was last halved, so their
    /// timeouts do not halve it again.
    recovery_sequence: u64,
    /// The latency of a bundle that is not queued behind this Troxy's other bundles.
    base_latency: Duration,
}

impl Default for SendWindow {
    fn default() -> Self {
        Self {
            bytes: FIRST_BYTES,
            in_flight: 0,
            recovery_sequence: 0,
            base_latency: Duration::ZERO,
        }
    }
}

impl SendWindow {
    pub fn room(&self) -> usize {
        self.bytes.saturating_sub(self.in_flight)
    }

    /// Scales with the base latency, so that distance and slow disks are not mistaken for overload.
    pub fn resend_timeout(&self, settings: &Settings) -> Duration {
        let longest = settings.request_timeout() / RESENDS_PER_REQUEST_TIMEOUT;
        (2 * self.base_latency).min(longest).max(TIMEOUT_TICKS_MIN * settings.tick())
    }

    /// Returns whether so little is in flight that this bundle will measure the base latency.
    pub fn on_sent(&mut self, bytes: usize) -> bool {
        self.in_flight += bytes;
        self.in_flight - bytes < BYTES_MIN
    }

    /// The base latency falls at once and rises gradually, so that one stall changes little.
    pub fn record_latency(&mut self, latency: Duration, shows_base: bool) {
        if latency < self.base_latency {
            self.base_latency = latency;
        } else if shows_base {
            self.base_latency += (latency - self.base_latency) / 4;
        }
    }

    /// Light load says nothing about capacity, so the window grows only while it is half full or
    /// more.
    pub fn on_completed(&mut self, bytes: usize, in_time: bool) {
        if in_time && 2 * self.in_flight >= self.bytes {
            self.bytes = (self.bytes + bytes / GROWTH_DIVISOR).min(TROXY_BYTES_IN_FLIGHT_MAX);
        }
        self.in_flight -= bytes;
    }

    pub fn on_timeout(&mut self, sequence: u64, next_sequence: u64) {
        if sequence >= self.recovery_sequence {
            (self.bytes, self.recovery_sequence) = ((self.bytes / 2).max(BYTES_MIN), next_sequence);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(send_window: &mut SendWindow, bytes: usize, in_time: bool) -> usize {
        send_window.on_sent(bytes);
        send_window.on_completed(bytes, in_time);
        send_window.room()
    }

    #[test]
    fn it_grows_only_while_it_is_used_and_answered_in_time() {
        let mut send_window = SendWindow::default();
        assert_eq!(round(&mut send_window, 1000, true), FIRST_BYTES);
        assert_eq!(round(&mut send_window, FIRST_BYTES, false), FIRST_BYTES);
        let grown = (0..40).fold(FIRST_BYTES, |room, _| round(&mut send_window, room, true));
        assert_eq!(grown, TROXY_BYTES_IN_FLIGHT_MAX);
    }

    #[test]
    fn the_resend_timeout_follows_the_base_latency_up_to_a_limit() {
        let mut send_window = SendWindow::default();
        let mut timeout_ms = |latency_ms, shows_base, times| {
            let latency = Duration::from_millis(latency_ms);
            (0..times).for_each(|_| send_window.record_latency(latency, shows_base));
            send_window.resend_timeout(&Settings::default()).as_millis()
        };
        assert_eq!(timeout_ms(900, false, 99), 200);
        assert_eq!(timeout_ms(300, true, 1), 200);
        assert_eq!(timeout_ms(300, true, 99), 599);
        assert_eq!(timeout_ms(3000, true, 99), 1000);
        assert_eq!(timeout_ms(5, false, 1), 200);
    }

    #[test]
    fn one_stall_halves_the_window_once_and_it_never_reaches_zero() {
        let mut send_window = SendWindow::default();
        (0..10).for_each(|sequence| send_window.on_timeout(sequence, 10));
        assert_eq!(send_window.room(), FIRST_BYTES / 2);
        (10..40).for_each(|sequence| send_window.on_timeout(sequence, sequence + 1));
        assert_eq!(send_window.room(), BYTES_MIN);
    }
}
