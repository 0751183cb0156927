//! What apps logged in the requests that came through this node. It stays in Troxy's memory,
//! because the host must not see it.

use std::collections::VecDeque;
use std::time::SystemTime;

use troika_api::AppLogLine;
use troika_operations::app::{Place, Ran};

use crate::context::RequestContext;

const BYTES_MAX: usize = 4 * 1024 * 1024;
const LINE_OVERHEAD_BYTES: usize = 256;
const REQUEST_BYTES_SHOWN: usize = 200;
/// The latest, in one answer.
const LINES_MAX: usize = 1000;

#[derive(Default)]
pub struct Log {
    lines: VecDeque<AppLogLine>,
    bytes: usize,
    count: u64,
}

fn size_bytes(AppLogLine { place, request, text, .. }: &AppLogLine) -> usize {
    LINE_OVERHEAD_BYTES + place.host.len() + place.at.len() + request.len() + text.len()
}

impl Log {
    pub fn add(&mut self, visit: &RequestContext, Ran { place, log, .. }: &Ran) {
        for (severity, text) in log {
            let mut request = format!("{} {}", visit.head.method, visit.head.uri.path());
            request.truncate(request.floor_char_boundary(REQUEST_BYTES_SHOWN));
            let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
            self.count += 1;
            let line = AppLogLine {
                number: self.count,
                time: humantime::format_rfc3339_millis(now).to_string(),
                place: place.clone(),
                request,
                severity: *severity,
                text: text.clone(),
            };
            self.bytes += size_bytes(&line);
            self.lines.push_back(line);
        }
        while self.bytes > BYTES_MAX
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= size_bytes(&oldest);
        }
    }

    /// A number that has not been reached is from before a restart, and gets them all.
    pub fn after(&self, number: u64, place: Option<&Place>) -> Vec<AppLogLine> {
        let is_wanted = |line: &&AppLogLine| {
            (line.number > number || number > self.count)
                && place.is_none_or(|it| *it == line.place)
        };
        let mut lines: Vec<_> =
            self.lines.iter().rev().filter(is_wanted).take(LINES_MAX).cloned().collect();
        lines.reverse();
        lines
    }
}
