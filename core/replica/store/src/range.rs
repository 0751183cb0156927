//! Iterates over a keyspace in order, by merging its memtable and its runs.

use std::cell::Cell;
use std::collections::btree_map;
use std::iter::Peekable;
use std::ops::Bound;

use bytes::Bytes;

use crate::Store;
use crate::block::{BlockId, Entry, Node, Value};
use crate::cursor::Cursor;
use crate::store::Caching;
use crate::tree::{Tree, Write};

/// A count takes about as long as visiting this many entries.
const VISITS_PER_COUNT: u64 = 256;

pub struct Range<'a> {
    tree: &'a Tree,
    writes: Peekable<btree_map::Range<'a, Bytes, Write>>,
    /// Each with its run's age. Sorted by key and then by age, and none is at its run's end.
    cursors: Vec<(Cursor<'a>, usize)>,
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

/// A key's newest entry, which may be a deletion.
#[derive(Clone, Copy)]
enum Newest<'a> {
    InMemtable(&'a Bytes, &'a Write),
    InLeaf(&'a Node, Entry<'a>),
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
        let cursors = tree.runs.iter().rev().map(|run| Cursor::new(run, store, Caching::Keep));
        let cursors = cursors.zip(0..).collect();
        let writes = btree_map::Range::default().peekable();
        let mut range = Self { tree, writes, cursors, end, store, visits };
        range.seek(start);
        range
    }

    /// Skips the keys below `start`, which must be above every key that was returned.
    pub fn seek(&mut self, start: &[u8]) {
        let from_start = (Bound::Included(start), Bound::Unbounded);
        self.writes = self.tree.memtable.range::<[u8], _>(from_start).peekable();
        self.cursors.iter_mut().for_each(|(cursor, _)| cursor.seek(start));
        self.cursors.retain(|(cursor, _)| cursor.key().is_some());
        self.cursors.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)));
        self.visits.update(|visits| visits + self.tree.runs.len() as u64);
    }

    /// Lends the next key and its value to `read`, which is faster than making a [`Row`].
    pub fn next_with<T>(&mut self, mut read: impl FnMut(&[u8], &[u8]) -> T) -> Option<T> {
        let store = self.store;
        self.next_existing(|newest| match newest {
            Newest::InMemtable(key, write) => Some(read(key, write.value.as_ref()?)),
            Newest::InLeaf(_, Entry { key, value, .. }) => Some(match value? {
                Value::Inline(value) => read(key, value),
                Value::External(id, _) => read(key, &store.load(&id, Caching::Keep)),
            }),
        })
    }

    /// `read` returns `None` for a deletion.
    fn next_existing<T>(&mut self, mut read: impl FnMut(Newest) -> Option<T>) -> Option<T> {
        let (mut deletions, skip_every) = (0u64, self.store.thresholds().point_deletions);
        loop {
            let found = self.next_entry(|key, newest| {
                read(newest).ok_or_else(|| {
                    deletions += 1;
                    deletions.is_multiple_of(skip_every).then(|| key.to_vec())
                })
            });
            match found? {
                Ok(existing) => return Some(existing),
                Err(Some(deleted)) => self.skip_deleted(&deleted),
                Err(None) => {}
            }
        }
    }

    /// Reads the lowest key, and moves past all its entries.
    fn next_entry<T>(&mut self, read: impl FnOnce(&[u8], Newest) -> T) -> Option<T> {
        let lowest = self.cursors.first().and_then(|(cursor, _)| cursor.key());
        let lowest = lowest.filter(|key| self.end.as_ref().is_none_or(|end| *key < &end[..]));
        let is_lower = |key: &Bytes| match lowest {
            Some(lowest) => &key[..] <= lowest,
            None => self.end.as_ref().is_none_or(|end| key < end),
        };
        let found = if let Some((key, write)) = self.writes.next_if(|(key, _)| is_lower(key)) {
            while self.key_of(0) == Some(key) {
                self.advance(0);
            }
            read(key, Newest::InMemtable(key, write))
        } else {
            lowest?;
            while self.key_of(1) == self.key_of(0) {
                self.advance(1);
            }
            let (cursor, _) = &mut self.cursors[0];
            cursor.open_to_entry();
            let (leaf, entry) = cursor.node().zip(cursor.entry())?;
            let found = read(entry.key, Newest::InLeaf(leaf, entry));
            self.advance(0);
            found
        };
        self.visits.update(|visits| visits + 1);
        Some(found)
    }

    #[inline]
    fn key_of(&self, index: usize) -> Option<&[u8]> {
        self.cursors.get(index)?.0.key()
    }

    /// Moves a cursor past its entry, and to its new place among the others.
    fn advance(&mut self, mut index: usize) {
        let (cursor, _) = &mut self.cursors[index];
        cursor.open_to_entry();
        cursor.advance();
        if cursor.key().is_none() {
            self.cursors.remove(index);
        }
        while let Some([own, next, ..]) = self.cursors.get_mut(index..)
            && rank(next) < rank(own)
        {
            std::mem::swap(own, next);
            index += 1;
        }
    }

    /// Skips as far from a deleted key as counts show that no key exists. This reads few blocks,
    /// however many deletions await a merge.
    fn skip_deleted(&mut self, deleted: &[u8]) {
        let mut stops = Vec::from_iter(self.cursors.iter().flat_map(|(it, _)| it.later_keys()));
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
        let (key, value) = self.next_existing(|newest| match newest {
            Newest::InMemtable(key, write) => {
                write.value.clone().map(|value| (key.clone(), StoredValue::Loaded(value)))
            }
            Newest::InLeaf(leaf, entry) => {
                StoredValue::in_leaf(leaf, entry.value).map(|value| (leaf.slice(entry.key), value))
            }
        })?;
        Some(Row { key, value, store: self.store })
    }
}

#[inline]
fn rank<'c>((cursor, age): &'c (Cursor, usize)) -> (Option<&'c [u8]>, usize) {
    (cursor.key(), *age)
}
