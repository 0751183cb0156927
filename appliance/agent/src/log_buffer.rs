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
    /// A way to the standard error for a compartment, and word of when all has gone through. That
    /// has the reason that the compartment gave for a crash.
    pub fn pipe(&self) -> io::Result<(PipeWriter, oneshot::Receiver<Option<String>>)> {
        let ((reader, writer), (done, drained)) = (io::pipe()?, oneshot::channel());
        let book = self.clone();
        // A thread of its own, because the log may be on a disk that hangs.
        std::thread::Builder::new().name("logbook".into()).spawn(move || {
            done.send(book.copy(BufReader::new(reader), io::stderr())).ok();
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

    fn copy(&self, mut source: impl BufRead, mut onward: impl Write) -> Option<String> {
        let (mut line, limit, mut reason) = (Vec::new(), LINE_BYTES_MAX as u64, None);
        while matches!(source.by_ref().take(limit).read_until(b'\n', &mut line), Ok(1..)) {
            self.add(&line);
            onward.write_all(&line).ok();
            reason = reason.or_else(|| crash_reason(&line));
            line.clear();
        }
        reason
    }
}

/// From what Rust prints before it aborts. Events are public, so a panic's own text is left out.
fn crash_reason(line: &[u8]) -> Option<String> {
    let line = str::from_utf8(line).ok()?.trim_end();
    if line.starts_with("memory allocation of ") {
        return Some(format!("it ran out of memory ({line})"));
    }
    let (_, place) = line.strip_prefix("thread '")?.split_once(" panicked at ")?;
    Some(format!("it panicked at {}", place.trim_end_matches(':')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_goes_on_and_only_the_latest_lines_stay() {
        let written = [b"old\n".repeat(LINES_MAX), vec![b'x'; 3000], b"\xff\n".into()].concat();
        let (book, mut onward) = (LogBuffer::default(), Vec::new());
        assert_eq!(book.copy(&written[..], &mut onward), None);
        assert_eq!(onward, written);
        assert_eq!(book.lines().len(), LINES_MAX);
        assert_eq!(book.lines()[LINES_MAX - 1], "x".repeat(3000 - 2048) + "\u{fffd}");
    }

    #[test]
    fn a_panic_is_told_by_its_place_alone() {
        let log = b"INFO well\n\nthread 'troxy' (7) panicked at src/a.rs:1:2:\na user's text\n";
        let reason = LogBuffer::default().copy(&log[..], io::sink());
        assert_eq!(reason.as_deref(), Some("it panicked at src/a.rs:1:2"));
    }
}
