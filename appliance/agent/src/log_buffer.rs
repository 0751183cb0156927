//! The latest lines that the agent and its compartments have logged.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

const LINES_MAX: usize = 1000;
const LINE_BYTES_MAX: usize = 2048;

#[derive(Clone, Default)]
pub struct LogBuffer(Arc<Mutex<VecDeque<String>>>);

impl LogBuffer {
    /// Returns a pipe for a compartment's standard error, and a receiver that resolves when the
    /// pipe is drained, with the crash reason if the log has one.
    pub fn pipe(&self) -> io::Result<(PipeWriter, oneshot::Receiver<Option<String>>)> {
        let ((reader, writer), (done, drained)) = (io::pipe()?, oneshot::channel());
        let buffer = self.clone();
        // A separate thread, because the log may be on a stalled disk.
        std::thread::Builder::new().name("log-buffer".into()).spawn(move || {
            done.send(buffer.copy(BufReader::new(reader), io::stderr())).ok();
        })?;
        Ok((writer, drained))
    }

    pub fn add(&self, line: &[u8]) {
        let line = String::from_utf8_lossy(line[..line.len().min(LINE_BYTES_MAX)].trim_ascii_end());
        let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.len() == LINES_MAX {
            lines.pop_front();
        }
        lines.push_back(line.into_owned());
    }

    pub fn lines(&self) -> VecDeque<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn copy(&self, mut source: impl BufRead, mut sink: impl Write) -> Option<String> {
        let (mut line, limit, mut reason) = (Vec::new(), LINE_BYTES_MAX as u64, None);
        while matches!(source.by_ref().take(limit).read_until(b'\n', &mut line), Ok(1..)) {
            self.add(&line);
            sink.write_all(&line).ok();
            reason = reason.or_else(|| crash_reason(&line));
            line.clear();
        }
        reason
    }
}

/// Parses what Rust prints before it aborts. Events are public, so the panic message is omitted.
fn crash_reason(line: &[u8]) -> Option<String> {
    let line = str::from_utf8(line).ok()?.trim_end();
    if line.starts_with("memory allocation of ") {
        return Some(format!("it ran out of memory ({line})"));
    }
    let (_, location) = line.strip_prefix("thread '")?.split_once(" panicked at ")?;
    Some(format!("it panicked at {}", location.trim_end_matches(':')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_output_is_forwarded_and_only_the_latest_lines_are_kept() {
        let written = [b"old\n".repeat(LINES_MAX), vec![b'x'; 3000], b"\xff\n".into()].concat();
        let (buffer, mut sink) = (LogBuffer::default(), Vec::new());
        assert_eq!(buffer.copy(&written[..], &mut sink), None);
        assert_eq!(sink, written);
        assert_eq!(buffer.lines().len(), LINES_MAX);
        assert_eq!(buffer.lines()[LINES_MAX - 1], "x".repeat(3000 - 2048) + "\u{fffd}");
    }

    #[test]
    fn a_panic_is_reported_by_its_location_only() {
        let log = b"INFO well\n\nthread 'troxy' (7) panicked at src/a.rs:1:2:\na user's text\n";
        let reason = LogBuffer::default().copy(&log[..], io::sink());
        assert_eq!(reason.as_deref(), Some("it panicked at src/a.rs:1:2"));
    }
}
