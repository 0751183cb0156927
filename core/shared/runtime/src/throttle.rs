//! Rate-limits warnings, so that a flood of bad connections does not flood the log.

use std::cell::Cell;
use std::fmt::Display;
use std::time::{Duration, Instant};

const LINES_PER_PERIOD: u32 = 50;
const PERIOD: Duration = Duration::from_secs(10);

thread_local! {
    static PERIOD_AND_LINES: Cell<Option<(Instant, u32)>> = const { Cell::new(None) };
}

pub fn warn(message: impl Display) {
    let current = PERIOD_AND_LINES.get().filter(|(start, _)| start.elapsed() < PERIOD);
    let (start, lines) = current.unwrap_or((Instant::now(), 0));
    PERIOD_AND_LINES.set(Some((start, lines.saturating_add(1))));
    match lines {
        ..LINES_PER_PERIOD => tracing::warn!("{message}"),
        LINES_PER_PERIOD => {
            tracing::warn!("too many dropped connections; not logging more for a while")
        }
        _ => {}
    }
}
