//! The ordered map that execution reads and writes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::block::{Totals, entry_bytes};
use crate::range::StoredValue;
use crate::run::Run;
use crate::snapshot::{Manifest, Trees};
use crate::tree::{Tree, Write};
use crate::{MemoryDatabase, Range, Snapshot, Store, StoreError, Thresholds};

/// The most merging after one batch, in steps.
const MERGE_STEPS_MAX: u64 = 32;
/// The least merging after a batch that has time to spare.
const SPARE_MERGE_STEPS: u64 = 2;

/// A namespace for keys. No range spans two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Keyspace(pub u8);

/// A point that [`State::roll_back`] returns to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Savepoint(usize);

#[derive(Clone)]
enum Undo {
    Write(Keyspace, Bytes, Option<Write>),
    /// With the last serial.
    Runs(Keyspace, Vec<Run>, u64),
}

/// Ranges include their start and exclude their end. Check [`Store::failure`] after reading.
#[derive(Clone)]
pub struct State {
    manifest: Manifest,
    store: Store,
    undo_log: Vec<Undo>,
    /// The last key that was looked up in each keyspace's runs, and the size of its entry. A write
    /// needs that size, and usually follows a read.
    last_lookups: RefCell<BTreeMap<Keyspace, (Vec<u8>, u32)>>,
    visits: Cell<u64>,
    empty: Tree,
}

impl State {
    pub(crate) fn new(manifest: Manifest, store: Store) -> Self {
        let (undo_log, last_lookups, visits, empty) = Default::default();
        Self { manifest, store, undo_log, last_lookups, visits, empty }
    }

    /// An empty state that is not stored on disk.
    pub fn in_memory(thresholds: Thresholds) -> Result<Self, StoreError> {
        Store::open(MemoryDatabase::default(), thresholds).map(|(empty, _)| empty.to_state())
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn get(&self, keyspace: Keyspace, key: &[u8]) -> Option<Bytes> {
        match self.tree(keyspace).memtable.get(key) {
            Some(write) => write.value.clone(),
            None => self.find_in_runs(keyspace, key).map(|value| value.load(&self.store)),
        }
    }

    pub fn range(&self, keyspace: Keyspace, start: &[u8], end: Option<Bytes>) -> Range<'_> {
        Range::new(self.tree(keyspace), start, end, &self.store, &self.visits)
    }

    /// It reads a few blocks, however many keys there are.
    pub fn count(&self, keyspace: Keyspace, start: &[u8], end: Option<&[u8]>) -> u64 {
        self.tree(keyspace).count(start, end, &self.store)
    }

    pub fn put(&mut self, keyspace: Keyspace, key: Bytes, value: Bytes) {
        self.write(keyspace, key, Some(value), None);
    }

    /// Puts a key that must not exist, without looking for it.
    pub fn put_new(&mut self, keyspace: Keyspace, key: Bytes, value: Bytes) {
        let (tree, write) =
            (self.tree_mut(keyspace), Write { value: Some(value), replaced_bytes: 0 });
        let old = tree.replace(key.clone(), Some(write.clone()));
        // The key may have been deleted since the last seal.
        if let Some(Write { replaced_bytes, .. }) = old {
            tree.replace(key.clone(), Some(Write { replaced_bytes, ..write }));
        }
        self.undo_log.push(Undo::Write(keyspace, key, old));
    }

    /// Returns whether the key was there.
    pub fn delete(&mut self, keyspace: Keyspace, key: Bytes) -> bool {
        self.write(keyspace, key, None, None)
    }

    /// Deletes a key that must exist, without looking for it. `value_bytes` may be an estimate.
    pub fn delete_present(&mut self, keyspace: Keyspace, key: Bytes, value_bytes: usize) {
        let replaced_bytes = entry_bytes(&key, value_bytes);
        self.write(keyspace, key, None, Some(replaced_bytes));
    }

    /// It rewrites a few blocks of each run, however many keys there are.
    pub fn delete_range(&mut self, keyspace: Keyspace, start: &[u8], end: Option<Bytes>) {
        let few = self.store.thresholds().point_deletions as usize;
        let rows = self.range(keyspace, start, end.clone()).take(few + 1);
        let found: Vec<_> = rows.map(|row| (row.value_bytes(), row.key)).collect();
        if found.len() <= few {
            // A copy, as the key would keep its block in memory.
            let copied =
                found.into_iter().map(|(bytes, key)| (bytes, Bytes::copy_from_slice(&key)));
            return copied.for_each(|(bytes, key)| self.delete_present(keyspace, key, bytes));
        }
        let Manifest { last_serial, trees, .. } = &mut self.manifest;
        let (tree, end) = (trees.entry(keyspace).or_default(), end.as_deref());
        for key in Vec::from_iter(tree.writes_in(start, end).map(|(key, _)| key.clone())) {
            self.undo_log.push(Undo::Write(keyspace, key.clone(), tree.replace(key, None)));
        }
        let (runs, serial) = (std::mem::take(&mut tree.runs), *last_serial);
        let mut has_target = false;
        for run in &runs {
            let rest = run.without(start, end, &self.store, last_serial);
            let rest = rest.map(|rest| Run { is_draining: rest.is_draining && has_target, ..rest });
            has_target = rest.is_some();
            tree.runs.extend(rest);
        }
        self.undo_log.push(Undo::Runs(keyspace, runs, serial));
        self.last_lookups.get_mut().clear();
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint(self.undo_log.len())
    }

    /// Undoes the later puts and deletions.
    pub fn roll_back(&mut self, Savepoint(length): Savepoint) {
        while self.undo_log.len() > length
            && let Some(undo) = self.undo_log.pop()
        {
            match undo {
                Undo::Write(keyspace, key, write) => {
                    _ = self.tree_mut(keyspace).replace(key, write)
                }
                Undo::Runs(keyspace, runs, last_serial) => {
                    (self.tree_mut(keyspace).runs, self.manifest.last_serial) = (runs, last_serial);
                    self.last_lookups.get_mut().clear();
                }
            }
        }
    }

    /// No earlier savepoint may be used after this, nor after a seal or a batch's end.
    pub fn release_savepoints(&mut self) {
        self.undo_log.clear();
    }

    /// Seals full memtables and advances the merges. Every replica must call it at the same points.
    pub fn end_batch(&mut self, has_spare_time: bool) {
        self.release_savepoints();
        let Thresholds { memtable_bytes, merge_step_bytes, .. } = *self.store.thresholds();
        if self.unsealed_bytes() >= memtable_bytes {
            self.seal();
        }
        let Manifest { last_serial, trees, .. } = &mut self.manifest;
        let mut least = if has_spare_time { SPARE_MERGE_STEPS * merge_step_bytes } else { 0 };
        let mut most = MERGE_STEPS_MAX * merge_step_bytes;
        for tree in trees.values_mut() {
            // A step is always allowed, so that one keyspace cannot starve the later ones.
            let done = tree.merge(least, most.max(1), &self.store, last_serial);
            (least, most) = (least.saturating_sub(done), most.saturating_sub(done));
        }
    }

    /// Whether merges are due that would free much space.
    pub fn has_much_to_merge(&self) -> bool {
        let bytes_min = MERGE_STEPS_MAX * self.store.thresholds().merge_step_bytes;
        let mut trees = self.manifest.trees.values();
        trees.any(|tree| tree.totals().obsolete_bytes > bytes_min && tree.next_merge().is_some())
    }

    /// Seals the memtables. That changes later digests, so every replica must do it at the same
    /// points. Elsewhere, use [`Self::snapshot`].
    pub fn seal(&mut self) -> Snapshot {
        self.release_savepoints();
        self.last_lookups.get_mut().clear();
        seal_all(&mut self.manifest.trees, &self.store, &mut self.manifest.last_serial);
        self.store.set_live_bytes(self.manifest.run_bytes());
        Snapshot::new(self.manifest.clone(), self.store.clone())
    }

    /// What [`Self::seal`] would return.
    pub fn snapshot(&self) -> Snapshot {
        Self::new(self.manifest.clone(), self.store.clone()).seal()
    }

    /// Keeps the current contents of `first` and all later keyspaces, as a part of the state.
    pub fn retain(&mut self, slot: u8, first: Keyspace) {
        let mut trees = self.manifest.trees.clone().split_off(&first);
        seal_all(&mut trees, &self.store, &mut self.manifest.last_serial);
        self.manifest.retained.insert(slot, trees);
    }

    pub fn release_retained(&mut self, slot: u8) {
        self.manifest.retained.remove(&slot);
    }

    /// The retained keyspaces from `first` on, the first of them from `start` on.
    pub fn retained<'a>(
        &'a self,
        slot: u8,
        first: Keyspace,
        start: &'a [u8],
    ) -> impl Iterator<Item = (Keyspace, Range<'a>)> {
        let trees =
            self.manifest.retained.get(&slot).into_iter().flat_map(move |it| it.range(first..));
        trees.map(move |(keyspace, tree)| {
            let start = if *keyspace == first { start } else { &[] };
            (*keyspace, Range::new(tree, start, None, &self.store, &self.visits))
        })
    }

    /// The size of all keys and values, with their overhead.
    pub fn stored_bytes(&self) -> u64 {
        let totals: Totals = self.manifest.trees.values().map(Tree::totals).sum();
        totals.bytes.saturating_sub(totals.obsolete_bytes)
    }

    pub fn unsealed_bytes(&self) -> u64 {
        self.manifest.trees.values().map(|tree| tree.unsealed.bytes).sum()
    }

    /// Counts the entries that ranges have passed, deleted ones included. It rises alike on every
    /// replica.
    pub fn visits(&self) -> u64 {
        self.visits.get()
    }

    fn tree(&self, keyspace: Keyspace) -> &Tree {
        self.manifest.trees.get(&keyspace).unwrap_or(&self.empty)
    }

    fn tree_mut(&mut self, keyspace: Keyspace) -> &mut Tree {
        self.manifest.trees.entry(keyspace).or_default()
    }

    fn find_in_runs(&self, keyspace: Keyspace, key: &[u8]) -> Option<StoredValue> {
        let tree = Some(self.tree(keyspace)).filter(|tree| !tree.runs.is_empty())?;
        let found = tree.find_in_runs(key, &self.store);
        let value = found.and_then(|(leaf, at)| StoredValue::in_leaf(&leaf, leaf.entry(at)?.value));
        let mut last_lookups = self.last_lookups.borrow_mut();
        let (last_key, bytes) = last_lookups.entry(keyspace).or_default();
        key.clone_into(last_key);
        *bytes = value.as_ref().map_or(0, |value| entry_bytes(key, value.len()));
        value
    }

    fn bytes_in_runs(&self, keyspace: Keyspace, key: &[u8]) -> u32 {
        if let Some((last_key, bytes)) = self.last_lookups.borrow().get(&keyspace)
            && last_key == key
        {
            return *bytes;
        }
        self.find_in_runs(keyspace, key).map_or(0, |value| entry_bytes(key, value.len()))
    }

    /// Returns whether the key existed.
    fn write(
        &mut self,
        keyspace: Keyspace,
        key: Bytes,
        value: Option<Bytes>,
        bytes_in_runs: Option<u32>,
    ) -> bool {
        let (existed, replaced_bytes) = match self.tree(keyspace).memtable.get(&key) {
            Some(old) => (old.value.is_some(), old.replaced_bytes),
            None => {
                let bytes = bytes_in_runs.unwrap_or_else(|| self.bytes_in_runs(keyspace, &key));
                (bytes > 0, bytes)
            }
        };
        if existed || value.is_some() {
            let is_needed = value.is_some() || replaced_bytes > 0;
            let write = is_needed.then_some(Write { value, replaced_bytes });
            let old = self.tree_mut(keyspace).replace(key.clone(), write);
            self.undo_log.push(Undo::Write(keyspace, key, old));
        }
        existed
    }
}

fn seal_all(trees: &mut Trees, store: &Store, last_serial: &mut u64) {
    trees.values_mut().for_each(|tree| tree.seal(store, last_serial));
    trees.retain(|_, tree| !tree.runs.is_empty());
}
