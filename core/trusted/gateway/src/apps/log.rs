//! What apps logged in the requests that came through this node. It stays in Troxy's memory,
//! because the host must not see it.

use std::collections::VecDeque;
use std::time::SystemTime;

use troika_api::AppLogLine;
use troika_operations::app::{AppRun, MountPoint};

use crate::request::RequestContext;

const BYTES_MAX: usize = 4 * 1024 * 1024;
const LINE_OVERHEAD_BYTES: usize = 256;
const REQUEST_BYTES_SHOWN: usize = 200;
/// The most lines in one response. The latest are returned.
const LINES_MAX: usize = 1000;

#[derive(Default)]
pub struct AppLog {
    lines: VecDeque<AppLogLine>,
    bytes: usize,
    count: u64,
}

fn size_bytes(AppLogLine { place, request, text, .. }: &AppLogLine) -> usize {
    LINE_OVERHEAD_BYTES + place.host.len() + place.at.len() + request.len() + text.len()
}

impl AppLog {
    pub fn add(&mut self, context: &RequestContext, AppRun { mount_point, log, .. }: &AppRun) {
        for (severity, text) in log {
            let mut request = format!("{} {}", context.head.method, context.head.uri.path());
            request.truncate(request.floor_char_boundary(REQUEST_BYTES_SHOWN));
            let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
            self.count += 1;
            let line = AppLogLine {
                number: self.count,
                time: humantime::format_rfc3339_millis(now).to_string(),
                place: mount_point.clone(),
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

    /// A `number` beyond the last line is from before a restart, so all lines are returned.
    pub fn after(&self, number: u64, place: Option<&MountPoint>) -> Vec<AppLogLine> {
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
