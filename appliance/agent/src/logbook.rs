//! The latest lines that the agent and its compartments have logged.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

const LINES_MAX: usize = 1000;
const LINE_BYTES_MAX: usize = 2048;

#[derive(Clone, Default)]
pub struct Logbook(Arc<Mutex<VecDeque<String>>>);

impl Logbook {
    /// A way to the standard error for a compartment, and word of when all has gone through.
    pub fn pipe(&self) -> io::Result<(PipeWriter, oneshot::Receiver<()>)> {
        let ((reader, writer), (done, drained)) = (io::pipe()?, oneshot::channel());
        let book = self.clone();
        // A thread of its own, because the log may be on a disk that hangs.
        std::thread::Builder::new().name("logbook".into()).spawn(move || {
            book.copy(BufReader::new(reader), io::stderr());
            done.send(()).ok();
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

    fn copy(&self, mut source: impl BufRead, mut onward: impl Write) {
        let (mut line, limit) = (Vec::new(), LINE_BYTES_MAX as u64);
        while matches!(source.by_ref().take(limit).read_until(b'\n', &mut line), Ok(1..)) {
            self.add(&line);
            onward.write_all(&line).ok();
            line.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_goes_on_and_only_the_latest_lines_stay() {
        let written = [b"old\n".repeat(LINES_MAX), vec![b'x'; 3000], b"\xff\n".into()].concat();
        let (book, mut onward) = (Logbook::default(), Vec::new());
        book.copy(&written[..], &mut onward);
        assert_eq!(onward, written);
        assert_eq!(book.lines().len(), LINES_MAX);
        assert_eq!(book.lines()[LINES_MAX - 1], "x".repeat(3000 - 2048) + "\u{fffd}");
    }
}
