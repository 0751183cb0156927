use std::collections::HashMap;

use troika_wire::codec::encode;

use super::*;
use crate::{MemoryDatabase, Table};

fn fill(state: &mut State, keys: std::ops::Range<u8>, value: &'static str) {
    keys.for_each(|key| state.put(Table(0), &[key], value.into()));
}

#[test]
fn a_head_with_an_overflowing_generation_is_damage() {
    let mut database = MemoryDatabase::default();
    database.commit(&encode(&Head { generation: u64::MAX, ..Head::default() })).unwrap();
    assert!(matches!(Store::open(database), Err(StoreError::Damaged(_))));
}

fn save(state: &mut State) {
    state.save("label".into()).unwrap();
    state.release_saved();
}

#[test]
fn rows_of_a_snapshot_are_kept_until_it_is_dropped() {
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

/// Records what a power failure would leave after each commit.
struct RecordingDatabase(MemoryDatabase, Arc<Mutex<Vec<MemoryDatabase>>>);

impl Database for RecordingDatabase {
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
    let crash_images = Arc::default();
    let (mut state, _) =
        Store::open(RecordingDatabase(MemoryDatabase::default(), Arc::clone(&crash_images)))
            .unwrap();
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
    let crash_images = std::mem::take(&mut *lock(&crash_images));
    assert!(crash_images.len() > 6, "no save was committed in pieces");

    for database in crash_images {
        let (mut state, _) = Store::open(database.clone()).unwrap();
        let model = &contents[&state.digest()];
        // Save without changes first, so that all listed garbage is deleted.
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
