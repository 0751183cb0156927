//! Saves states into a [`Database`], and reads their nodes back.
//!
//! Rows are keyed by digest, so states share what they have in common. A save writes the nodes
//! that are new, and lists those that it outdates. They are deleted by a later save, once no
//! snapshot from before is left.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::codec::{decode, encode};

use crate::cache::Cache;
use crate::node::{FANOUT, Node, Reference};
use crate::{Database, State, StoreError};

/// Leaves that a transfer has staged are committed after this much, to keep the transaction small.
const STAGED_BYTES_MAX: usize = 32 * 1024 * 1024;
/// No read gets in during a commit, and in a large store each row costs it a page or so.
const ROWS_PER_COMMIT: usize = 4096;
/// An upload's chunks would push everything else out of the cache.
const KEPT_NODE_BYTES_MAX: usize = 16 * 1024;
/// No store is saved so often, and from here counting on cannot overflow.
const GENERATION_MAX: u64 = u64::MAX / 2;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    /// Held for one statement at a time, so that reads go on during a save.
    database: Mutex<Box<dyn Database>>,
    cache: Mutex<Cache>,
    /// Held for a whole save.
    writer: Mutex<Writer>,
    pins: Mutex<VecDeque<Weak<u64>>>,
    failure: OnceLock<StoreError>,
}

#[derive(Default)]
struct Writer {
    head: Head,
    staged_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Head {
    root: Option<Reference>,
    label: Option<Bytes>,
    /// Counts the saves.
    generation: u64,
    /// The rows that the saved state does not use, each with the first save that did not.
    garbage: BTreeMap<Digest, u64>,
}

/// A row to write, or none to delete.
type Changes<'a> = BTreeMap<Digest, Option<&'a Node>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    /// Returns the state that was saved last, with its label.
    pub fn open(
        mut database: impl Database + 'static,
    ) -> Result<(State, Option<Bytes>), StoreError> {
        let head = database.head()?.map_or(Ok(Head::default()), |bytes| decode(&bytes));
        let head = head.ok().filter(|head| head.generation <= GENERATION_MAX);
        let head = head.ok_or(StoreError::Damaged("the database's head is malformed".into()))?;
        let (root, label) = (head.root.map_or(Node::Empty, Node::Stored), head.label.clone());
        let store = Self(Arc::new(Shared {
            database: Mutex::new(Box::new(database)),
            cache: Mutex::default(),
            writer: Mutex::new(Writer { head, staged_bytes: 0 }),
            pins: Mutex::default(),
            failure: OnceLock::new(),
        }));
        Ok((State { root, pin: store.pin(), store }, label))
    }

    /// Once set, reads may have given wrong answers. Nothing computed since may be used.
    pub fn failure(&self) -> Option<&StoreError> {
        self.0.failure.get()
    }

    pub(crate) fn save(&self, root: &Node, label: Bytes) -> Result<(), StoreError> {
        let Writer { head, staged_bytes } = &mut *lock(&self.0.writer);
        let (mut outdated, mut new) = (Vec::new(), Vec::new());
        self.compare(&head.root.map_or(Node::Empty, Node::Stored), root, &mut outdated, &mut new);
        self.failure().cloned().map_or(Ok(()), Err)?;

        let oldest_pin =
            lock(&self.0.pins).iter().find_map(Weak::upgrade).map_or(u64::MAX, |pin| *pin);
        let expired = head.garbage.iter().filter(|(_, unused_from)| **unused_from <= oldest_pin);
        // In the order of the index, so that each of its pages is written once.
        let mut changes: Changes = expired.map(|(digest, _)| (*digest, None)).collect();
        changes.extend(new.iter().map(|node| (node.digest(), Some(node))));
        if changes.len() > ROWS_PER_COMMIT {
            self.list_as_garbage(head, &new, &outdated)?;
        }
        self.write(&changes)?;

        head.generation += 1;
        head.garbage.extend(outdated.iter().map(|digest| (*digest, head.generation)));
        head.garbage.retain(|digest, _| !changes.contains_key(digest));
        (head.root, head.label, *staged_bytes) = (root.reference(), Some(label), 0);
        self.with_database(|database| database.commit(&encode(head)))?;
        root.mark_saved();
        self.refresh_cache(&outdated, &new);
        Ok(())
    }

    /// A save that is cut short between its commits must leave no row that nothing knows of.
    fn list_as_garbage(
        &self,
        head: &mut Head,
        new: &[Node],
        outdated: &[Digest],
    ) -> Result<(), StoreError> {
        let in_use: HashSet<&Digest> = outdated.iter().collect();
        let unused = new.iter().map(Node::digest).filter(|digest| !in_use.contains(digest));
        head.garbage.extend(unused.map(|digest| (digest, head.generation + 1)));
        let head = encode(head);
        self.with_database(|database| database.commit(&head))
    }

    fn write(&self, changes: &Changes) -> Result<(), StoreError> {
        for (done, (digest, node)) in changes.iter().enumerate() {
            if done > 0 && done.is_multiple_of(ROWS_PER_COMMIT) {
                self.with_database(|database| database.commit_rows())?;
            }
            match node.map(Node::to_row) {
                None => self.with_database(|database| database.delete(digest))?,
                Some(Some(row)) => self.with_database(|database| database.put(digest, &row))?,
                Some(None) => {}
            }
        }
        Ok(())
    }

    /// What one save wrote is what execution and the next save are most likely to ask for.
    fn refresh_cache(&self, outdated: &[Digest], saved: &[Node]) {
        outdated.iter().for_each(|digest| lock(&self.0.cache).forget(digest));
        let is_kept = |node: &&Node| match node {
            Node::Leaf(_) | Node::Branch(_) => node.own_bytes() <= KEPT_NODE_BYTES_MAX,
            Node::Empty | Node::Stored(_) => false,
        };
        for node in saved.iter().filter(is_kept).map(Node::without_subtrees) {
            lock(&self.0.cache).add(node.digest(), node);
        }
    }

    /// Walks both tries where they differ. A leaf that only moved ends up in both lists.
    fn compare(&self, old: &Node, new: &Node, outdated: &mut Vec<Digest>, fresh: &mut Vec<Node>) {
        if old.digest() == new.digest() {
            return;
        }
        outdated.extend(old.reference().map(|reference| reference.digest));
        fresh.extend(new.reference().map(|_| new.clone()));
        let branch = |node: &Node| match (!node.is_leaf()).then(|| node.loaded(self)).as_deref() {
            Some(Node::Branch(branch)) => Some(branch.clone()),
            _ => None,
        };
        let branches = [branch(old), branch(new)];
        for position in (0..FANOUT).filter(|_| branches.iter().any(Option::is_some)) {
            let [old, new] = branches
                .each_ref()
                .map(|one| one.as_ref().map_or(&Node::Empty, |one| &one.children[position]));
            self.compare(old, new, outdated, fresh);
        }
    }

    /// Moves a fetched leaf out of memory. It is garbage until a saved state uses it.
    pub(crate) fn stage(&self, leaf: &Node) -> Node {
        let Writer { head, staged_bytes } = &mut *lock(&self.0.writer);
        let (Some(row), Some(reference)) = (leaf.to_row(), leaf.reference()) else {
            return leaf.clone();
        };
        let write = |database: &mut dyn Database| {
            let is_in_use = !head.garbage.contains_key(&reference.digest)
                && database.get(&reference.digest)?.is_some();
            if !is_in_use {
                head.garbage.insert(reference.digest, head.generation + 1);
                database.put(&reference.digest, &row)?;
                *staged_bytes += row.len();
            }
            if *staged_bytes > STAGED_BYTES_MAX {
                *staged_bytes = 0;
                database.commit(&encode(head))?;
            }
            Ok(())
        };
        self.with_database(write).ok();
        Node::Stored(reference)
    }

    /// A leaf that an interrupted transfer staged, or that an earlier state held.
    pub(crate) fn spare_leaf(&self, digest: &Digest) -> Option<Node> {
        lock(&self.0.writer).head.garbage.get(digest)?;
        self.read(digest).ok().filter(Node::is_leaf)
    }

    pub(crate) fn load(&self, digest: &Digest) -> Node {
        if let Some(node) = lock(&self.0.cache).get(digest) {
            return node;
        }
        let read = self.read(digest).inspect(|node| lock(&self.0.cache).add(*digest, node.clone()));
        read.map_err(|error| self.fail(error)).unwrap_or_default()
    }

    /// While it is held, no row of the latest save or a later one is deleted.
    pub(crate) fn pin(&self) -> Arc<u64> {
        let pin = Arc::new(lock(&self.0.writer).head.generation);
        let mut pins = lock(&self.0.pins);
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push_back(Arc::downgrade(&pin));
        pin
    }

    /// Checking the digest also catches a page that was put back from an older file.
    fn read(&self, digest: &Digest) -> Result<Node, StoreError> {
        let row = self.with_database(|database| database.get(digest))?;
        let node = row.and_then(|row| Node::from_row(&row)).filter(|node| node.digest() == *digest);
        node.ok_or_else(|| {
            StoreError::Damaged("a part of the state is missing from the database".into())
        })
    }

    /// Even a failed read may have rolled back the open transaction, so no call follows an error.
    fn with_database<T>(
        &self,
        call: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut database = lock(&self.0.database);
        self.failure().cloned().map_or(Ok(()), Err)?;
        call(&mut **database).inspect_err(|error| self.fail(error.clone()))
    }

    fn fail(&self, error: StoreError) {
        self.0.failure.get_or_init(|| error);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::{MemoryDatabase, Table};

    fn fill(state: &mut State, keys: std::ops::Range<u8>, value: &'static str) {
        keys.for_each(|key| state.put(Table(0), &[key], value.into()));
    }

    #[test]
    fn a_head_that_could_count_no_further_is_damage() {
        let mut database = MemoryDatabase::default();
        database.commit(&encode(&Head { generation: u64::MAX, ..Head::default() })).unwrap();
        assert!(matches!(Store::open(database), Err(StoreError::Damaged(_))));
    }

    fn save(state: &mut State) {
        state.save("label".into()).unwrap();
        state.release_saved();
    }

    #[test]
    fn a_snapshot_keeps_its_rows_and_then_gives_them_back() {
        let database = MemoryDatabase::default();
        let (mut state, _) = Store::open(database.clone()).unwrap();
        fill(&mut state, 0..200, "old");
        save(&mut state);
        let (snapshot, rows) = (state.clone(), database.rows());
        fill(&mut state, 0..200, "new");
        (0..3).for_each(|_| save(&mut state));
        assert_eq!(database.rows(), 2 * rows);
        assert!((0..200).all(|key| snapshot.get(Table(0), &[key]).unwrap() == "old"));

        drop(snapshot);
        let (mut state, label) = Store::open(database.committed()).unwrap();
        assert_eq!(
            (state.get(Table(0), &[7]).unwrap(), label.unwrap()),
            ("new".into(), "label".into())
        );
        (0..200).for_each(|key| assert!(state.delete(Table(0), &[key])));
        assert_eq!((state.digest(), state.store().failure()), (Digest::default(), None));
    }

    #[test]
    fn deleted_keys_leave_no_rows() {
        let database = MemoryDatabase::default();
        let (mut state, _) = Store::open(database.clone()).unwrap();
        fill(&mut state, 0..200, "value");
        save(&mut state);
        (1..200).for_each(|key| assert!(state.delete(Table(0), &[key])));
        (0..2).for_each(|_| save(&mut state));
        assert_eq!((database.rows(), state.get(Table(0), &[0]).unwrap()), (1, "value".into()));
    }

    /// Keeps what a power failure would leave after each commit.
    struct Filmed(MemoryDatabase, Arc<Mutex<Vec<MemoryDatabase>>>);

    impl Database for Filmed {
        fn get(&mut self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
            self.0.get(digest)
        }

        fn put(&mut self, digest: &Digest, row: &[u8]) -> Result<(), StoreError> {
            self.0.put(digest, row)
        }

        fn delete(&mut self, digest: &Digest) -> Result<(), StoreError> {
            self.0.delete(digest)
        }

        fn head(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
            self.0.head()
        }

        fn commit(&mut self, head: &[u8]) -> Result<(), StoreError> {
            self.0.commit(head).inspect(|()| lock(&self.1).push(self.0.committed()))
        }

        fn commit_rows(&mut self) -> Result<(), StoreError> {
            self.0.commit_rows().inspect(|()| lock(&self.1).push(self.0.committed()))
        }
    }

    #[test]
    fn a_long_save_that_is_cut_short_loses_nothing_and_leaves_nothing_behind() {
        let frames = Arc::default();
        let (mut state, _) =
            Store::open(Filmed(MemoryDatabase::default(), Arc::clone(&frames))).unwrap();
        let mut contents = HashMap::from([(Digest::default(), BTreeMap::new())]);
        // New keys move old leaves, and the last round brings back rows that await deletion.
        for (keys, value) in [(0..3000u16, "a"), (2000..5000, "b"), (0..5000, "a")] {
            let mut model = contents[&state.digest()].clone();
            for key in keys.map(u16::to_be_bytes) {
                state.put(Table(0), &key, value.into());
                model.insert(key, value);
            }
            save(&mut state);
            contents.insert(state.digest(), model);
        }
        let frames = std::mem::take(&mut *lock(&frames));
        assert!(frames.len() > 6, "no save was committed in pieces");

        for database in frames {
            let (mut state, _) = Store::open(database.clone()).unwrap();
            let model = &contents[&state.digest()];
            // A save of nothing comes first, so that all which is listed as garbage goes.
            (0..2).for_each(|_| save(&mut state));
            for (key, value) in model {
                assert_eq!(state.get(Table(0), key).unwrap(), value);
                assert!(state.delete(Table(0), key));
            }
            (0..2).for_each(|_| save(&mut state));
            assert_eq!((database.rows(), state.store().failure()), (0, None));
        }
    }

    #[test]
    fn no_call_reaches_the_database_after_one_has_failed() {
        let (state, _) = Store::open(MemoryDatabase::default()).unwrap();
        let error = StoreError::Unavailable("a read failed".into());
        assert!(state.store.with_database(|_| Err::<(), _>(error.clone())).is_err());
        assert_eq!(state.store.with_database(|database| database.commit(b"head")), Err(error));
        assert_eq!(lock(&state.store.0.database).head(), Ok(None));
    }

    #[test]
    fn what_was_just_saved_is_not_read_back() {
        let mut database = MemoryDatabase::default();
        let (mut state, _) = Store::open(database.clone()).unwrap();
        for value in ["old", "new"] {
            fill(&mut state, 0..200, value);
            save(&mut state);
            database.delete(&state.digest()).unwrap();
            assert!((0..200).all(|key| state.get(Table(0), &[key]).unwrap() == value));
        }
        assert_eq!(state.store().failure(), None);
    }

    #[test]
    fn a_missing_row_is_a_failure_and_not_a_missing_key() {
        let mut database = MemoryDatabase::default();
        let (mut state, _) = Store::open(database.clone()).unwrap();
        fill(&mut state, 0..9, "value");
        save(&mut state);
        database.delete(&state.digest()).unwrap();
        let (state, _) = Store::open(database).unwrap();
        state.get(Table(0), &[1]);
        assert!(matches!(state.store().failure(), Some(StoreError::Damaged(_))));
        assert!(state.save(Bytes::new()).is_err());
    }
}
