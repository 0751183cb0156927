//! Rate-limits warnings, so that a flood of bad connections does not flood the log.

use std::cell::RefCell;
use std::fmt::Display;
use std::time::{Duration, Instant};

const LINES_PER_PERIOD: usize = 50;
const PERIOD: Duration = Duration::from_secs(10);

thread_local! {
    static PERIOD_AND_LINES: RefCell<(Instant, Vec<String>)> = (Instant::now(), Vec::new()).into();
}

/// Logs no line twice in one period.
pub fn warn(message: impl Display) {
    PERIOD_AND_LINES.with_borrow_mut(|(start, lines)| {
        if start.elapsed() > PERIOD {
            (*start, *lines) = (Instant::now(), Vec::new());
        }
        let line = (lines.len() < LINES_PER_PERIOD).then(|| message.to_string());
        if let Some(line) = line.filter(|line| !lines.contains(line)) {
            tracing::warn!("{line}");
            lines.push(line);
            if lines.len() == LINES_PER_PERIOD {
                tracing::warn!("too many dropped connections; not logging more for a while");
            }
        }
    });
}
