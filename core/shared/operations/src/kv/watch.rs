//! A watch is a run of ordinary requests, each the continuation of the one before.

use serde::{Deserialize, Serialize};
use troika_wire::codec::decode;
use troika_wire::envelope::Continuation;

use super::{Item, Keys, Operation, Position, Revision};
use crate::site;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub keys: Keys,
    /// Without one it begins with the next write.
    pub from: Option<Position>,
    /// The last revision that the reply may hold.
    pub until: Revision,
    pub puts: bool,
    pub deletions: bool,
    pub with_previous: bool,
    /// One that is under way may finish history that has just been compacted.
    pub is_under_way: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub item: Item,
    pub previous: Previous,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Previous {
    None,
    Here(Item),
    /// Both would not fit in a reply. It can be scanned at the start of the event's revision.
    LeftOut,
}

/// Where one watcher stands. A client resumes after the last revision that it has seen, so this
/// lets only whole revisions out.
#[derive(Debug)]
pub struct Watcher {
    watch: Watch,
    unfinished: Vec<Event>,
}

impl Event {
    pub fn size_bytes(&self) -> usize {
        let previous =
            if let Previous::Here(item) = &self.previous { item.size_bytes() } else { 0 };
        self.item.size_bytes() + previous
    }
}

impl Watch {
    pub fn new(keys: Keys, from: Option<Revision>) -> Self {
        Self {
            keys,
            from: from.map(Position::start_of),
            until: Revision::MAX,
            puts: true,
            deletions: true,
            with_previous: false,
            is_under_way: false,
        }
    }
}

impl Watcher {
    pub fn new(watch: Watch) -> Self {
        Self { watch, unfinished: Vec::new() }
    }

    pub fn ask(&self, until: Revision) -> Operation {
        Operation::Watch(Watch { until, ..self.watch.clone() })
    }

    /// Takes a voted reply. Returns nothing if that does not continue a watch.
    pub fn take(&mut self, events: Vec<Event>, next: &Continuation) -> Option<Vec<Event>> {
        let site::Operation::Kv(next) = decode(next.operation()).ok()? else { return None };
        let Operation::Watch(next) = *next else { return None };
        self.watch = next;
        self.unfinished.extend(events);
        let through = self.through();
        let whole = self.unfinished.partition_point(|event| event.item.modified <= through);
        Some(self.unfinished.drain(..whole).collect())
    }

    /// For when voted receipts have shown that nothing up to `revision` wrote its keys.
    pub fn skip_through(&mut self, revision: Revision) {
        self.watch.from = self.watch.from.max(Some(Position::end_of(revision)));
    }

    /// Every event up to this revision has been let out, and no later one.
    pub fn through(&self) -> Revision {
        self.watch.from.map_or(0, |from| from.revision.saturating_sub(1))
    }
}
