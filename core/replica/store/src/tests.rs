//! Tests the store against a `BTreeMap`, with thresholds so small that every part of it is reached.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use proptest::prelude::*;

use crate::store::lock;
use crate::*;

const KEYS: Keyspace = Keyspace(1);

type Model = BTreeMap<Bytes, Bytes>;

#[derive(Clone, Debug)]
enum Step {
    Put(u16, u8),
    Append(u8),
    Delete(u16),
    DeleteRange(u16, u16),
    Savepoint,
    RollBack,
    EndBatch(bool),
    Seal,
    Retain,
    WriteBlocks,
    Save,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        60 => (0u16..400, any::<u8>()).prop_map(|(key, bytes)| Step::Put(key, bytes)),
        20 => any::<u8>().prop_map(Step::Append),
        20 => (0u16..400).prop_map(Step::Delete),
        1 => (0u16..500, 0u16..500).prop_map(|(start, end)| Step::DeleteRange(start, end)),
        3 => Just(Step::Savepoint),
        2 => Just(Step::RollBack),
        12 => proptest::bool::weighted(0.1).prop_map(Step::EndBatch),
        4 => Just(Step::Seal),
        1 => Just(Step::Retain),
        1 => Just(Step::WriteBlocks),
        1 => Just(Step::Save),
    ];
    proptest::collection::vec(step, 0..1500)
}

/// Some keys are longer than a block.
fn key(number: u16) -> Bytes {
    let bytes = if number % 61 == 7 { 300 } else { 4 };
    format!("{:.<bytes$}", format!("{number:04}")).into()
}

fn contents(state: &State) -> Model {
    state.range(KEYS, &[], None).map(|row| (row.key.clone(), row.value())).collect()
}

fn rows(database: &MemoryDatabase) -> Vec<RowId> {
    database.row_ids(0, usize::MAX).unwrap()
}

fn open(database: &MemoryDatabase) -> (Snapshot, Option<Bytes>) {
    Store::open(database.clone(), Thresholds::TINY).unwrap()
}

fn save(state: &Snapshot, label: impl Into<Bytes>) {
    state.store().save(state, label.into()).unwrap();
    while state.store().collect_garbage().unwrap() {}
}

fn fill(state: &mut State, keys: std::ops::Range<u16>, value: &'static str) -> Snapshot {
    for number in keys {
        state.put(KEYS, key(number), value.into());
        state.end_batch(false);
    }
    state.seal()
}

/// Calls the function after each commit.
struct ObservedDatabase<F>(MemoryDatabase, F);

impl<F: Fn(&MemoryDatabase) + Send + Sync> Database for ObservedDatabase<F> {
    fn get(&self, row: RowId) -> Result<Option<Bytes>, StoreError> {
        self.0.get(row)
    }

    fn row_ids(&self, first: RowId, count: usize) -> Result<Vec<RowId>, StoreError> {
        self.0.row_ids(first, count)
    }

    fn head(&self) -> Result<Option<Bytes>, StoreError> {
        self.0.head()
    }

    fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        self.0.commit(commit).inspect(|()| self.1(&self.0))
    }
}

/// Applies the steps to the state and to a model. Returns the model of each save, by label.
fn run(state: &mut State, steps: &[Step], may_write: bool) -> BTreeMap<Bytes, Model> {
    let (mut model, mut saves, mut savepoints) = (Model::new(), BTreeMap::new(), Vec::new());
    let mut retained = Model::new();
    for (at, step) in steps.iter().enumerate() {
        let value = |bytes: u8| Bytes::from(vec![at as u8; usize::from(bytes).pow(2) / 400]);
        match *step {
            Step::Put(number, bytes) => {
                state.put(KEYS, key(number), value(bytes));
                model.insert(key(number), value(bytes));
            }
            Step::Append(bytes) => {
                state.put_new(KEYS, key(400 + at as u16), value(bytes));
                model.insert(key(400 + at as u16), value(bytes));
            }
            Step::Delete(number) => {
                assert_eq!(state.delete(KEYS, key(number)), model.remove(&key(number)).is_some());
            }
            Step::DeleteRange(start, end) => {
                state.delete_range(KEYS, &key(start), Some(key(end)));
                model.retain(|one, _| !(key(start)..key(end)).contains(one));
            }
            Step::Savepoint => savepoints.push((state.savepoint(), model.clone())),
            Step::RollBack => {
                if let Some((savepoint, earlier)) = savepoints.pop() {
                    state.roll_back(savepoint);
                    model = earlier;
                }
            }
            Step::EndBatch(has_spare_time) => state.end_batch(has_spare_time),
            Step::Seal => _ = state.seal(),
            Step::Retain => {
                state.retain(0, KEYS);
                retained = model.clone();
            }
            Step::WriteBlocks if may_write => state.store().write_blocks().unwrap(),
            Step::Save if may_write => {
                save(&state.snapshot(), at.to_string());
                saves.insert(at.to_string().into(), model.clone());
            }
            Step::WriteBlocks | Step::Save => {}
        }
        if matches!(step, Step::EndBatch(_) | Step::Seal) {
            savepoints.clear();
        }
        let [start, middle, end] = [0, 20, 60].map(|above| key((at * 37 % 450 + above) as u16));
        assert_eq!(state.get(KEYS, &start), model.get(&start).cloned());
        assert_eq!(
            state.count(KEYS, &start, Some(&end)),
            model.range(start.clone()..end.clone()).count() as u64
        );
        let mut range = state.range(KEYS, &start, Some(end.clone()));
        if range.next().is_none_or(|first| first.key < middle) {
            range.seek(&middle);
            assert!(
                range.map(|row| row.key).eq(model.range(middle..end).map(|(key, _)| key.clone()))
            );
        }
    }
    assert_eq!(
        (contents(state), state.count(KEYS, &[], None)),
        (model.clone(), model.len() as u64)
    );
    let mut all = state.range(KEYS, &[], None);
    let lent = std::iter::from_fn(|| all.next_with(|key, value| (key.to_vec(), value.to_vec())));
    assert!(lent.eq(model.iter().map(|(key, value)| (key.to_vec(), value.to_vec()))));
    let kept = state.retained(0, KEYS, &[]).flat_map(|(_, rows)| rows);
    assert_eq!(kept.map(|row| (row.key.clone(), row.value())).collect::<Model>(), retained);
    assert_eq!(state.store().failure(), None);
    saves
}

/// Returns how many blocks were transferred.
fn pump(transfer: &mut StateTransfer, source: &Snapshot, blocks_max: usize) -> usize {
    for moved in 0..blocks_max {
        while transfer.can_step() || transfer.store().is_congested() {
            transfer.store().write_blocks().unwrap();
            transfer.step();
        }
        let Some((id, _)) = transfer.wanted().next() else { return moved };
        assert!(transfer.accept(id, source.block(&id).unwrap()));
    }
    blocks_max
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn it_is_an_ordered_map_and_a_crash_at_any_commit_leaves_a_saved_state(steps in steps()) {
        let images: Arc<Mutex<Vec<MemoryDatabase>>> = Arc::default();
        let recorded = Arc::clone(&images);
        let record = move |it: &MemoryDatabase| lock(&recorded).push(it.copy());
        let database = ObservedDatabase(MemoryDatabase::default(), record);
        let mut state = Store::open(database, Thresholds::TINY).unwrap().0.to_state();
        let saves = run(&mut state, &steps, true);
        for image in lock(&images).iter() {
            let (saved, label) = open(image);
            let mut state = saved.to_state();
            prop_assert_eq!(contents(&state), label.map(|label| saves[&label].clone()).unwrap_or_default());
            prop_assert_eq!(state.store().scrub(u64::MAX), Ok(()));
            drop(saved);
            state.delete_range(KEYS, &[], None);
            state.release_retained(0);
            state.seal();
            state.end_batch(true);
            save(&state.seal(), "empty");
            prop_assert!(rows(image).is_empty());
        }
    }

    #[test]
    fn the_digest_does_not_depend_on_snapshots_or_saves(steps in steps()) {
        let [saving, idle] = [true, false].map(|may_write| {
            let mut state = State::in_memory(Thresholds::TINY).unwrap();
            run(&mut state, &steps, may_write);
            state.seal().digest()
        });
        prop_assert_eq!(saving, idle);
    }

    #[test]
    fn a_transfer_reaches_its_last_target_from_any_state(all in [steps(), steps(), steps()], blocks in 0usize..100) {
        let database = MemoryDatabase::default();
        let mut states = [&database, &MemoryDatabase::default(), &MemoryDatabase::default()].map(|it| open(it).0.to_state());
        states.iter_mut().zip(&all).for_each(|(state, steps)| _ = run(state, steps, true));
        let [from, first, last] = states.map(|mut state| state.seal());
        let mut transfer = StateTransfer::new(from, first.digest());
        pump(&mut transfer, &first, blocks);
        transfer.set_target(last.digest());
        pump(&mut transfer, &last, usize::MAX);
        let copy = transfer.finished().unwrap();
        drop(transfer);
        save(&copy, "copy");
        let (reopened, _) = open(&database);
        prop_assert_eq!((reopened.digest(), contents(&reopened.to_state())), (last.digest(), contents(&last.to_state())));
    }
}

#[test]
fn the_same_writes_have_the_same_digest_in_every_release() {
    let mut state = State::in_memory(Thresholds::PRODUCTION).unwrap();
    let mut digests = Vec::new();
    for number in 0..60_000u32 {
        let key = Bytes::from((number * 7919 % 20_000).to_string());
        match number % 5 {
            0 => _ = state.delete(KEYS, key),
            _ => state.put(KEYS, key, vec![1; if number % 999 == 0 { 5000 } else { 200 }].into()),
        }
        state.end_batch(number % 1000 == 0);
        // Merges run just after a seal, and their pace counts too.
        digests.extend((state.unsealed_bytes() < 2000).then(|| state.snapshot().digest()));
    }
    digests.push(state.seal().digest());
    assert_eq!(format!("{:?}", troika_wire::Digest::of("states", &digests)), "6264ea70");
}

#[test]
fn a_transfer_moves_only_what_differs_and_resumes_after_a_crash() {
    let mut source = State::in_memory(Thresholds::TINY).unwrap();
    let (first, database) = (fill(&mut source, 0..3000, "old"), MemoryDatabase::default());
    let attempt = |database: &MemoryDatabase, target: &Snapshot, blocks_max| {
        let mut transfer = StateTransfer::new(open(database).0, target.digest());
        let moved = pump(&mut transfer, target, blocks_max);
        transfer.store().write_blocks().unwrap();
        transfer.finished().inspect(|copy| save(copy, "copy"));
        moved
    };
    let all = attempt(&MemoryDatabase::default(), &first, usize::MAX);
    attempt(&database, &first, all - 10);
    assert_eq!(attempt(&database, &first, usize::MAX), 1 + 10);

    let second = fill(&mut source, 7..8, "new");
    assert!(attempt(&database, &second, usize::MAX) < all / 10);
    assert_eq!(contents(&open(&database).0.to_state()), contents(&source));
}

#[test]
fn a_transfer_rejects_other_blocks() {
    let [source, other] =
        ["one", "two"].map(|it| fill(&mut State::in_memory(Thresholds::TINY).unwrap(), 0..50, it));
    let mut transfer = StateTransfer::new(open(&MemoryDatabase::default()).0, source.digest());
    while transfer.finished().is_none() {
        let (id, _) = transfer.wanted().next().unwrap();
        let mut flipped = source.block(&id).unwrap().to_vec();
        flipped[1] ^= 1;
        assert!(
            !transfer.accept(id, flipped.into()) && !transfer.accept(id, other.encoded.clone())
        );
        pump(&mut transfer, &source, 1);
        transfer.step();
    }
}

#[test]
fn a_scrub_finds_any_damaged_block_and_only_that_one_is_fetched() {
    let intact = MemoryDatabase::default();
    let mut state = open(&intact).0.to_state();
    state.put(KEYS, "long".into(), vec![0; 500].into());
    let source = fill(&mut state, 0..120, "value");
    drop(state);
    save(&source, "label");
    for row in rows(&intact) {
        let damaged = intact.copy();
        damaged
            .commit(Commit {
                written: &[(row, "damage".into(), Lifetime::Long)],
                ..Commit::default()
            })
            .unwrap();
        let (saved, _) = open(&damaged);
        let error = (0..rows(&intact).len()).find_map(|_| saved.store().scrub(1).err());
        assert!(matches!(error, Some(StoreError::Damaged(_))));
        assert!(saved.store().save(&saved, Bytes::new()).is_err());

        let (empty, _) = open(&MemoryDatabase::default());
        empty.store().set_salvage(Box::new(move |row| damaged.get(row).unwrap()));
        let mut transfer = StateTransfer::new(empty, source.digest());
        assert_eq!(pump(&mut transfer, &source, usize::MAX), 2, "the manifest and one block");
    }
}

#[test]
fn a_missing_block_is_a_failure_and_not_a_missing_key() {
    let database = MemoryDatabase::default();
    save(&fill(&mut open(&database).0.to_state(), 0..9, "value"), "label");
    database.commit(Commit { deleted: &rows(&database), ..Commit::default() }).unwrap();
    let state = open(&database).0.to_state();
    state.get(KEYS, &key(1));
    assert!(matches!(state.store().failure(), Some(StoreError::Damaged(_))));
}

#[test]
fn a_snapshot_keeps_its_blocks_and_overwritten_data_is_freed() {
    let database = MemoryDatabase::default();
    let mut state = open(&database).0.to_state();
    let old = fill(&mut state, 0..2000, "old");
    save(&old, "old");
    let rows_of_one = rows(&database).len();
    (0..10).for_each(|_| save(&fill(&mut state, 0..2000, "new"), "new"));
    assert!(contents(&old.to_state()).values().eq(["old"; 2000].iter()));
    drop(old);
    (0..50).for_each(|_| state.end_batch(true));
    save(&state.seal(), "new");
    assert!(rows(&database).len() < rows_of_one * 3 / 2);
}

#[test]
fn a_range_skips_many_deleted_keys_in_few_visits() {
    let mut state = State::in_memory(Thresholds::PRODUCTION).unwrap();
    let key = |number: u32| Bytes::from(number.to_be_bytes().to_vec());
    (0..300_000).for_each(|number| state.put_new(KEYS, key(number), Bytes::new()));
    state.seal();
    (1..299_999).filter(|it| *it != 77_777).for_each(|number| _ = state.delete(KEYS, key(number)));
    state.seal();
    let found = Vec::from_iter(state.range(KEYS, &[], None).map(|row| row.key));
    assert_eq!(found, [0, 77_777, 299_999].map(key));
    assert!(state.visits() < 30_000, "{}", state.visits());
}

#[test]
fn a_fetched_node_that_is_built_again_during_its_write_keeps_its_children() {
    let source = fill(&mut State::in_memory(Thresholds::TINY).unwrap(), 0..20, "value");
    let (database, shared) = (MemoryDatabase::default(), Arc::new(Mutex::new(None::<State>)));
    let executing = Arc::clone(&shared);
    let execute = move |_: &MemoryDatabase| {
        lock(&executing).iter_mut().for_each(|state| _ = fill(state, 0..20, "value"));
    };
    let (empty, _) =
        Store::open(ObservedDatabase(database.clone(), execute), Thresholds::TINY).unwrap();
    *lock(&shared) = Some(empty.to_state());
    let mut transfer = StateTransfer::new(empty, source.digest());
    assert_eq!(pump(&mut transfer, &source, 2), 2, "the manifest and the root");
    transfer.store().write_blocks().unwrap();
    drop(transfer);
    let built = lock(&shared).take().unwrap().seal();
    assert_eq!(built.digest(), source.digest());
    save(&built, "built");
    assert_eq!(contents(&open(&database).0.to_state()), contents(&source.to_state()));
}

#[test]
fn a_scrub_keeps_to_its_budget_among_long_values() {
    let database = MemoryDatabase::default();
    let mut state = Store::open(database.clone(), Thresholds::PRODUCTION).unwrap().0.to_state();
    (0..20).for_each(|number| state.put(KEYS, key(number), vec![0; 10_000].into()));
    save(&state.seal(), "label");
    let last_value = rows(&database)[19];
    database.commit(Commit { deleted: &[last_value], ..Commit::default() }).unwrap();
    assert_eq!((1..99).find(|_| state.store().scrub(20_000).is_err()), Some(10));
}
