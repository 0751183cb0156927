//! A run: an immutable, sorted Merkle B+ tree. A changed run shares its untouched subtrees with the
//! old one, so a change costs what it touches.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::block::{BlockId, Entry, Node, Reference, Totals};
use crate::builder::Builder;
use crate::cursor::Cursor;
use crate::store::Caching;
use crate::{Lifetime, Store, filter};

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub id: BlockId,
    pub totals: Totals,
    /// It is being merged into the next older run.
    pub is_draining: bool,
    /// The store keeps the run's blocks as long as a clone of this exists.
    #[serde(skip)]
    pub handle: Arc<OnceLock<Node>>,
}

impl Run {
    pub fn new(id: BlockId, totals: Totals) -> Self {
        Self { id, totals, is_draining: false, handle: Arc::default() }
    }

    pub fn root(&self, store: &Store) -> &Node {
        self.handle.get_or_init(|| Node::parse(store.load(&self.id, Caching::Bypass)))
    }

    pub fn reference(&self) -> Reference {
        Reference {
            id: self.id,
            own_bytes: 0,
            total_bytes: self.totals.bytes,
            has_references: true,
        }
    }

    /// The leaf that has an entry for the key, and the entry's index.
    pub fn find(&self, key: &[u8], hash: u64, store: &Store) -> Option<(Node, usize)> {
        let (root, mut below) = (self.root(store), None);
        loop {
            let node = below.as_ref().unwrap_or(root);
            let found = node.search(key);
            if node.height == 0 {
                return Some((found.ok()?, below))
                    .map(|(at, it)| (it.unwrap_or_else(|| root.clone()), at));
            }
            let (filter, id) =
                node.child_filter(found.map_or_else(|above| above.checked_sub(1), Some)?)?;
            filter::may_contain(filter, hash).then_some(())?;
            below = Some(Node::parse(store.load(&id, Caching::Keep)));
        }
    }

    /// What the run adds to the number of keys below `end`.
    pub fn keys_below(&self, end: Option<&[u8]>, store: &Store) -> i64 {
        let Some(end) = end else { return self.totals.keys };
        let (mut cursor, mut keys) = (Cursor::new(self, store, Caching::Keep), 0);
        while cursor.key().is_some_and(|key| key < end) {
            let totals = match cursor.child() {
                Some(_) if !cursor.ends_before(end) => {
                    cursor.open();
                    continue;
                }
                Some(child) => Some(child.totals),
                None => cursor.entry().as_ref().map(Entry::totals),
            };
            keys += totals.map_or(0, |totals| totals.keys);
            cursor.advance();
        }
        keys
    }

    /// The run without the entries in a range.
    pub fn without(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        store: &Store,
        last_serial: &mut u64,
    ) -> Option<Self> {
        let mut cursor = Cursor::new(self, store, Caching::Keep);
        cursor.seek(start);
        if cursor.key().is_none_or(|key| end.is_some_and(|end| key >= end)) {
            return Some(self.clone());
        }
        let mut builder = Builder::new(store, last_serial, Lifetime::Short);
        builder.take_until(&mut Cursor::new(self, store, Caching::Keep), Some(start));
        if let Some(end) = end {
            cursor.seek(end);
            builder.take_until(&mut cursor, None);
        }
        builder.finish().map(|run| Self { is_draining: self.is_draining, ..run })
    }

    /// Moves the lowest keys of `newer` into this run, which must be the next older one. Returns
    /// both runs, the older first, and the bytes that the step processed.
    pub fn merge_step(
        &self,
        newer: &Self,
        store: &Store,
        last_serial: &mut u64,
    ) -> ([Option<Self>; 2], u64) {
        let [mut old, mut new] = [self, newer].map(|run| Cursor::new(run, store, Caching::Evict));
        let mut merged = Builder::new(store, last_serial, Lifetime::Short);
        // Dropped entries take time too. Counting starts at the first change, so a step has one.
        let (mut dropped_bytes, step_bytes) = (0, store.thresholds().merge_step_bytes);
        merged.take_until(&mut old, new.key());
        let bytes_max = merged.built_bytes + step_bytes;
        while merged.built_bytes + dropped_bytes < bytes_max
            && let Some(new_key) = new.key()
        {
            match old.key().map_or(Ordering::Greater, |old_key| old_key.cmp(new_key)) {
                Ordering::Less => merged.take(&mut old, Some(new_key)),
                Ordering::Greater => merged.take(&mut new, old.key()),
                Ordering::Equal => {
                    new.open_to_entry();
                    old.open_to_entry();
                    if let Some((new, old)) = new.entry().zip(old.entry()) {
                        merged.add_entry(&Entry { replaced_bytes: old.replaced_bytes, ..new });
                        dropped_bytes += old.totals().inline_bytes();
                    }
                    new.advance();
                    old.advance();
                }
            }
        }
        merged.take_until(&mut old, None);
        let (older, bytes) = (merged.finish(), merged.built_bytes + dropped_bytes);

        let mut rest = Builder::new(store, last_serial, Lifetime::Short);
        rest.take_until(&mut new, None);
        let is_draining = older.is_some();
        let newer = rest.finish().map(|run| Self { is_draining, ..run });
        ([older, newer], bytes + rest.built_bytes)
    }
}
