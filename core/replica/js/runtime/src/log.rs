//! Collects an app's log lines for one request. They are sent in the reply, so logging is not a
//! write.

use troika_operations::app::Severity;

const BYTES_MAX: usize = 16 * 1024;
const LINE_OVERHEAD_BYTES: usize = 16;

#[derive(Default)]
pub struct RequestLog {
    pub lines: Vec<(Severity, String)>,
    bytes: usize,
}

impl RequestLog {
    pub fn add(&mut self, severity: Severity, text: &str) {
        let Some(bytes_left) = BYTES_MAX.checked_sub(self.bytes) else { return };
        self.lines.push((severity, truncate(text, bytes_left).to_owned()));
        self.bytes += text.len() + LINE_OVERHEAD_BYTES;
        if self.bytes > BYTES_MAX {
            let note = "A request can log 16 KiB. The rest is dropped.";
            self.lines.push((Severity::Warning, note.into()));
        }
    }
}

pub fn truncate(text: &str, bytes_max: usize) -> &str {
    &text[..text.floor_char_boundary(bytes_max)]
}
