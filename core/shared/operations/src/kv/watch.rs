//! Watches. A watch is a series of ordinary requests, each the continuation of the previous one.

use serde::{Deserialize, Serialize};
use troika_wire::envelope::Continuation;

use super::{HistoryPosition, KeySelector, KeyValue, KvOperation, Revision};
use crate::Operation;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KvWatch {
    pub keys: KeySelector,
    /// If `None`, the watch begins with the next write.
    pub from: Option<HistoryPosition>,
    /// The last revision that the reply may hold.
    pub until: Revision,
    pub puts: bool,
    pub deletions: bool,
    pub with_previous: bool,
    /// A watch that has started may finish reading history that was just compacted.
    pub is_started: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchEvent {
    pub item: KeyValue,
    pub previous: Previous,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Previous {
    None,
    Included(KeyValue),
    /// It would not fit in the reply. It can be scanned at the start of the event's revision.
    Omitted,
}

/// The progress of one watch. A client resumes after the last revision that it has seen, so only
/// complete revisions are delivered.
#[derive(Debug)]
pub struct Watcher {
    watch: KvWatch,
    unfinished: Vec<WatchEvent>,
    /// The last reply did not reach its own revision, so it may wait for something but a write.
    is_behind: bool,
}

impl WatchEvent {
    pub fn size_bytes(&self) -> usize {
        let previous =
            if let Previous::Included(item) = &self.previous { item.size_bytes() } else { 0 };
        self.item.size_bytes() + previous
    }
}

impl KvWatch {
    pub fn new(keys: KeySelector, from: Option<Revision>) -> Self {
        Self {
            keys,
            from: from.map(HistoryPosition::start_of),
            until: Revision::MAX,
            puts: true,
            deletions: true,
            with_previous: false,
            is_started: false,
        }
    }
}

impl Watcher {
    pub fn new(watch: KvWatch) -> Self {
        Self { watch, unfinished: Vec::new(), is_behind: false }
    }

    pub fn next_operation(&self, until: Revision) -> KvOperation {
        KvOperation::Watch(KvWatch { until, ..self.watch.clone() })
    }

    /// Returns the events of a voted reply that can be delivered, or `None` if `next` is not a
    /// watch.
    pub fn handle_reply(
        &mut self,
        revision: Revision,
        events: Vec<WatchEvent>,
        next: &Continuation,
    ) -> Option<Vec<WatchEvent>> {
        let Operation::Kv(next, _) = Operation::decode(next.operation())? else { return None };
        let KvOperation::Watch(next) = *next else { return None };
        self.watch = next;
        self.unfinished.extend(events);
        let delivered_revision = self.delivered_revision();
        self.is_behind = delivered_revision < revision;
        let whole =
            self.unfinished.partition_point(|event| event.item.modified <= delivered_revision);
        Some(self.unfinished.drain(..whole).collect())
    }

    /// Call when voted receipts show that no write up to `revision` touched the watched keys.
    pub fn skip_through(&mut self, revision: Revision) {
        if !self.is_behind {
            self.watch.from = self.watch.from.max(Some(HistoryPosition::end_of(revision)));
        }
    }

    /// Every event up to this revision has been delivered, and no later one.
    pub fn delivered_revision(&self) -> Revision {
        self.watch.from.map_or(0, |from| from.revision.saturating_sub(1))
    }
}
