//! Iterates over a keyspace in order, by merging its memtable and its runs.

use std::cell::Cell;
use std::collections::btree_map;
use std::iter::Peekable;
use std::ops::Bound;

use bytes::Bytes;

use crate::Store;
use crate::block::{BlockId, Node, Value};
use crate::cursor::Cursor;
use crate::store::Caching;
use crate::tree::{Tree, Write};

/// A count takes about as long as visiting this many entries.
const VISITS_PER_COUNT: u64 = 256;

pub struct Range<'a> {
    tree: &'a Tree,
    writes: Peekable<btree_map::Range<'a, Bytes, Write>>,
    /// Newest first.
    cursors: Vec<Cursor<'a>>,
    end: Option<Bytes>,
    store: &'a Store,
    visits: &'a Cell<u64>,
}

/// A key and its value. A long value is read only on demand.
pub struct Row<'a> {
    pub key: Bytes,
    value: StoredValue,
    store: &'a Store,
}

pub enum StoredValue {
    Loaded(Bytes),
    External(BlockId, u32),
}

impl StoredValue {
    /// Returns `None` for a deletion.
    pub fn in_leaf(leaf: &Node, value: Option<Value>) -> Option<Self> {
        Some(match value? {
            Value::Inline(bytes) => Self::Loaded(leaf.slice(bytes)),
            Value::External(id, bytes) => Self::External(id, bytes),
        })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Loaded(bytes) => bytes.len(),
            Self::External(_, bytes) => *bytes as usize,
        }
    }

    pub fn load(&self, store: &Store) -> Bytes {
        match self {
            Self::Loaded(bytes) => bytes.clone(),
            Self::External(id, _) => store.load(id, Caching::Keep),
        }
    }
}

impl Row<'_> {
    pub fn value(&self) -> Bytes {
        self.value.load(self.store)
    }

    pub fn value_bytes(&self) -> usize {
        self.value.len()
    }
}

impl<'a> Range<'a> {
    pub(crate) fn new(
        tree: &'a Tree,
        start: &[u8],
        end: Option<Bytes>,
        store: &'a Store,
        visits: &'a Cell<u64>,
    ) -> Self {
        let cursors =
            tree.runs.iter().rev().map(|run| Cursor::new(run, store, Caching::Keep)).collect();
        let writes = btree_map::Range::default().peekable();
        let mut range = Self { tree, writes, cursors, end, store, visits };
        range.seek(start);
        range
    }

    /// Skips the keys below `start`, which must be above every key that was returned.
    pub fn seek(&mut self, start: &[u8]) {
        let from_start = (Bound::Included(start), Bound::Unbounded);
        self.writes = self.tree.memtable.range::<[u8], _>(from_start).peekable();
        self.cursors.iter_mut().for_each(|cursor| cursor.seek(start));
        self.visits.update(|visits| visits + self.cursors.len() as u64);
    }

    /// The lowest key's newest entry, which may be a deletion. Its older entries are skipped.
    fn next_entry(&mut self) -> Option<(Bytes, Option<StoredValue>)> {
        let keys = self.cursors.iter().enumerate().filter_map(|(at, it)| Some((it.key()?, at)));
        let lowest =
            keys.min().filter(|(key, _)| self.end.as_ref().is_none_or(|end| *key < &end[..]));
        let is_lower = |key: &Bytes| match lowest {
            Some((lowest, _)) => &key[..] <= lowest,
            None => self.end.as_ref().is_none_or(|end| key < end),
        };
        let (key, value) = match self.writes.next_if(|(key, _)| is_lower(key)) {
            Some((key, write)) => (key.clone(), write.value.clone().map(StoredValue::Loaded)),
            None => {
                let newest = lowest?.1;
                let cursor = &mut self.cursors[newest];
                cursor.open_to_entry();
                let (leaf, entry) = cursor.node().zip(cursor.entry())?;
                (leaf.slice(entry.key), StoredValue::in_leaf(leaf, entry.value))
            }
        };
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.key() == Some(&key)) {
            cursor.open_to_entry();
            cursor.advance();
        }
        self.visits.update(|visits| visits + 1);
        Some((key, value))
    }

    /// Skips as far from a deleted key as counts show that no key exists. This reads few blocks,
    /// however many deletions await a merge.
    fn skip_deleted(&mut self, deleted: &[u8]) {
        let mut stops = Vec::from_iter(self.cursors.iter().flat_map(Cursor::later_keys));
        stops.sort_unstable();
        let empty = stops.partition_point(|stop| {
            self.visits.update(|visits| visits + VISITS_PER_COUNT);
            self.tree.count(deleted, Some(stop), self.store) == 0
        });
        if let Some(stop) = stops[..empty].last().map(|stop| stop.to_vec()) {
            self.seek(&stop);
        }
    }
}

impl<'a> Iterator for Range<'a> {
    type Item = Row<'a>;

    fn next(&mut self) -> Option<Row<'a>> {
        let mut deletions = 0u64;
        loop {
            let (key, value) = self.next_entry()?;
            if let Some(value) = value {
                return Some(Row { key, value, store: self.store });
            }
            deletions += 1;
            if deletions.is_multiple_of(self.store.thresholds().point_deletions) {
                self.skip_deleted(&key);
            }
        }
    }
}
