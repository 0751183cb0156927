//! The map that execution reads and writes.

use std::sync::Arc;

use bytes::Bytes;
use troika_wire::Digest;

use crate::node::{Leaf, TrieNode, path_of};
use crate::{MemoryDatabase, Store, StoreError};

/// A namespace for keys. The number must be below 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table(pub u8);

/// A clone is a snapshot, and costs a few words. Check [`Store::failure`] after reading.
#[derive(Clone)]
pub struct State {
    pub(crate) root: TrieNode,
    pub(crate) store: Store,
    pub(crate) pin: Arc<u64>,
    pub(crate) dirty_keys: isize,
}

impl State {
    /// An empty state that is not stored on disk.
    pub fn in_memory() -> Result<Self, StoreError> {
        Store::open(MemoryDatabase::default()).map(|(state, _)| state)
    }

    pub fn get(&self, table: Table, key: &[u8]) -> Option<Bytes> {
        self.root.find(&path_of(table.0, key), 0, &self.store)
    }

    pub fn put(&mut self, table: Table, key: &[u8], value: Bytes) {
        if let Some(leaf) = Leaf::new([&[table.0], key].concat().into(), value) {
            self.dirty_keys += isize::from(!self.root.insert(leaf, 0, &self.store));
        }
    }

    /// Returns whether the key was there.
    pub fn delete(&mut self, table: Table, key: &[u8]) -> bool {
        let path = path_of(table.0, key);
        let present = self.root.find(&path, 0, &self.store).is_some();
        if present {
            self.remove(&path);
        }
        present
    }

    /// Deletes a key that must exist, without reading its value from disk.
    pub fn delete_present(&mut self, table: Table, key: &[u8]) {
        self.remove(&path_of(table.0, key));
    }

    fn remove(&mut self, path: &Digest) {
        self.dirty_keys += if self.root.remove(path, 0, &self.store) { -1 } else { 1 };
    }

    /// How many more keys await a save than at the last call. Between two checkpoints, a key that
    /// changes often counts once, and a key that is created and deleted does not count.
    pub fn take_dirty_keys(&mut self) -> usize {
        std::mem::take(&mut self.dirty_keys).try_into().unwrap_or(0)
    }

    /// Visits a table's keys and values in a fixed order while `wants_more` returns true. Returns
    /// the position to pass as `after` next, or `None` at the table's end.
    pub fn scan(
        &self,
        table: Table,
        after: Option<Digest>,
        mut wants_more: impl FnMut(Bytes, Bytes) -> bool,
    ) -> Option<Digest> {
        let mut start = Digest::default();
        start.0[0] = table.0 << 4;
        let mut position = None;
        self.root.scan(Some(&after.unwrap_or(start).max(start)), 0, &self.store, &mut |leaf| {
            let is_within = leaf.key[0] == table.0;
            position = (is_within && !wants_more(leaf.key.slice(1..), leaf.value.clone()))
                .then_some(leaf.path);
            is_within && position.is_none()
        });
        position
    }

    pub fn digest(&self) -> Digest {
        self.root.digest()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Saves this as the state that the store opens with. May run on another thread.
    pub fn save(&self, label: Bytes) -> Result<(), StoreError> {
        self.store.save(&self.root, label)
    }

    /// Frees the memory of the nodes that the last save wrote. That save must have been of this
    /// state or of an ancestor, and no other save may be in progress.
    pub fn release_saved(&mut self) {
        self.root.release_saved(0, &self.store);
        self.pin = self.store.pin();
    }
}

impl std::fmt::Debug for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.digest().fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    const TABLE: Table = Table(1);

    fn state_of(model: &BTreeMap<u8, u8>) -> State {
        let mut state = State::in_memory().unwrap();
        model.iter().for_each(|(key, value)| state.put(TABLE, &[*key], vec![*value].into()));
        state
    }

    #[test]
    fn a_scan_gives_each_key_of_its_table_once_however_it_is_cut() {
        for (keys, step) in [(0, 1), (1, 1), (200, 1), (200, 7), (200, 999)] {
            let model: BTreeMap<u8, u8> = (0..keys).map(|key| (key, !key)).collect();
            let (mut state, mut seen, mut after) = (state_of(&model), Vec::new(), None);
            [Table(0), Table(2)]
                .into_iter()
                .for_each(|other| state.put(other, b"other", Bytes::new()));
            loop {
                after = state.scan(TABLE, after, |key, value| {
                    seen.push((key[0], value[0]));
                    seen.len() % step != 0
                });
                if after.is_none() {
                    break;
                }
            }
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(model));
        }
    }

    #[test]
    fn dirty_keys_count_what_a_save_must_write() {
        let mut state = state_of(&(0..50).map(|key| (key, 0)).collect());
        (0..9).for_each(|value| state.put(TABLE, &[0], vec![value].into()));
        state.delete(TABLE, &[49]);
        assert_eq!([state.take_dirty_keys(), state.take_dirty_keys()], [49, 0]);

        let being_saved = state.clone();
        being_saved.digest();
        state.put(TABLE, &[0], Bytes::new());
        state.delete(TABLE, &[3]);
        assert_eq!(state.take_dirty_keys(), 2);

        being_saved.save(Bytes::new()).unwrap();
        state.release_saved();
        [0, 1, 99].into_iter().for_each(|key| state.put(TABLE, &[key], Bytes::new()));
        [2, 99, 98].into_iter().for_each(|key| _ = state.delete(TABLE, &[key]));
        assert_eq!(state.take_dirty_keys(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn the_digest_depends_on_content_alone_and_snapshots_keep_theirs(
            writes in proptest::collection::vec((0u8..60, any::<Option<u8>>()), 0..200),
        ) {
            let (mut state, mut model) = (State::in_memory().unwrap(), BTreeMap::new());
            for (key, value) in writes {
                if key % 7 == 0 {
                    state.save(Bytes::new()).unwrap();
                    state.release_saved();
                }
                let (snapshot, before) = (state.clone(), model.clone());
                match value {
                    Some(value) => {
                        state.put(TABLE, &[key], vec![value].into());
                        model.insert(key, value);
                    }
                    None => prop_assert_eq!(state.delete(TABLE, &[key]), model.remove(&key).is_some()),
                }
                prop_assert_eq!(state.get(TABLE, &[key]).map(|value| value[0]), value);
                prop_assert_eq!(state.get(Table(2), &[key]), None);
                prop_assert_eq!(state.digest(), state_of(&model).digest());
                prop_assert_eq!(state.digest() == snapshot.digest(), model == before);
                prop_assert_eq!(snapshot.get(TABLE, &[key]).map(|value| value[0]), before.get(&key).copied());
            }
        }
    }
}
