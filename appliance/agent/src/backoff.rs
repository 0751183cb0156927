//! Exponential backoff for restarting a crashed node.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_MAX: Duration = Duration::from_secs(30);
/// After this much uptime, the backoff resets to the first pause.
const STABLE_AFTER: Duration = Duration::from_secs(60);

pub fn next_pause(previous: Duration, uptime: Duration) -> Duration {
    let doubled = if uptime < STABLE_AFTER { 2 * previous } else { Duration::ZERO };
    doubled.clamp(FIRST_PAUSE, PAUSE_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pause_doubles_with_consecutive_crashes() {
        let mut pause = Duration::ZERO;
        let pauses = [1, 1, 1, 1, 1, 1, 1, 59, 60, 1].map(|uptime| {
            pause = next_pause(pause, Duration::from_secs(uptime));
            pause.as_millis()
        });
        assert_eq!(pauses, [500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000, 500, 1000]);
    }
}
