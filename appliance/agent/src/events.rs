//! A node's latest events. The agent stores them, so that they can be read even when the node is
//! down.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{SystemTime, UNIX_EPOCH};

use troika_api::{EventKind, NodeEvent};

use crate::files;

const FILE: &str = "events.jsonl";
const EVENTS_MAX: usize = 1000;
const EVENT_BYTES_MAX: usize = 2048;

pub struct EventLog {
    events: RefCell<VecDeque<NodeEvent>>,
    lines_in_file: Cell<usize>,
    /// Writes go to a separate thread, because the most important events are about a stalled disk.
    writes: SyncSender<Job>,
}

enum Job {
    Append(String),
    Replace(String),
}

impl EventLog {
    /// Skips lines that cannot be parsed.
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join(FILE);
        let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap_or_default()).into_owned();
        let mut events: VecDeque<NodeEvent> =
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        events.drain(..events.len().saturating_sub(EVENTS_MAX));
        let (writes, jobs) = sync_channel(EVENTS_MAX);
        std::thread::Builder::new()
            .name("events".into())
            .spawn(move || jobs.into_iter().for_each(|job: Job| _ = job.run(&path)))?;
        // After a torn line the file is rewritten, because appending would corrupt the next line
        // too.
        let lines =
            if text.is_empty() || text.ends_with('\n') { text.lines().count() } else { usize::MAX };
        Ok(Self { events: RefCell::new(events), lines_in_file: Cell::new(lines), writes })
    }

    pub fn record(&self, kind: EventKind) {
        let event = NodeEvent { time: troika_attest::date(SystemTime::now()), kind };
        let (line, mut events) = (line_of(&event), self.events.borrow_mut());
        if line.len() > EVENT_BYTES_MAX {
            return;
        }
        if events.len() == EVENTS_MAX {
            events.pop_front();
        }
        events.push_back(event);
        let (job, lines) = match self.lines_in_file.get() {
            lines if lines < 2 * EVENTS_MAX => (Job::Append(line), lines + 1),
            _ => (Job::Replace(events.iter().map(line_of).collect()), events.len()),
        };
        self.lines_in_file.set(if self.writes.try_send(job).is_ok() { lines } else { usize::MAX });
    }

    pub fn events(&self) -> VecDeque<NodeEvent> {
        self.events.borrow().clone()
    }

    /// The time of the last scheduled backup, in seconds since 1970.
    pub fn last_backup(&self) -> Option<u64> {
        let events = self.events.borrow();
        let last = events.iter().rfind(|event| matches!(event.kind, EventKind::Backup { .. }))?;
        Some(humantime::parse_rfc3339(&last.time).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs())
    }
}

impl Job {
    fn run(self, path: &Path) -> anyhow::Result<()> {
        match self {
            Self::Append(line) => {
                let mut file = File::options().append(true).create(true).open(path)?;
                Ok(file.write_all(line.as_bytes())?)
            }
            Self::Replace(all) => files::write_atomically(path, all.as_bytes(), files::PUBLIC),
        }
    }
}

fn line_of(event: &NodeEvent) -> String {
    serde_json::to_string(event).unwrap_or_default() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latest_events_survive_a_restart_and_a_torn_line_and_the_file_is_bounded() {
        let dir = tempfile::tempdir().unwrap();
        let (path, event) =
            (dir.path().join(FILE), |number: usize| EventKind::Backup { file: number.to_string() });
        std::fs::write(&path, "{\"time\": \"20").unwrap();
        let event_log = EventLog::open(dir.path()).unwrap();
        for number in 0..2500 {
            event_log.record(event(number));
            let line = line_of(event_log.events.borrow().back().unwrap());
            while !std::fs::read_to_string(&path).unwrap().ends_with(&line) {
                std::thread::yield_now();
            }
        }
        assert!(std::fs::read_to_string(&path).unwrap().lines().count() <= 2 * EVENTS_MAX);
        let kept = EventLog::open(dir.path()).unwrap().events().into_iter().map(|one| one.kind);
        assert!(kept.eq((1500..2500).map(event)));
    }
}
