use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::prelude::*;

use super::*;
use crate::tests::{block_files, disk};

thread_local! {
    static SYNC_FAILS: Cell<bool> = const { Cell::new(false) };
}

fn open(disk: &Disk) -> FileDatabase {
    fs::create_dir_all(disk.data_dir()).unwrap();
    FileDatabase::open(disk).unwrap()
}

fn row(id: RowId, length: usize) -> (RowId, Bytes, Lifetime) {
    let lifetime = if length.is_multiple_of(3) { Lifetime::Short } else { Lifetime::Long };
    (id, vec![id as u8 ^ length as u8; length].into(), lifetime)
}

fn file_bytes(disk: &Disk) -> usize {
    block_files(disk).iter().map(|path| path.metadata().unwrap().len() as usize).sum()
}

#[derive(Clone, Debug)]
enum Step {
    Commit { written: Vec<(RowId, usize)>, deleted: Vec<RowId>, may_crash: bool },
    Shrink,
    Reopen,
}

fn step() -> impl Strategy<Value = Step> {
    let length = prop_oneof![1..9000usize, 500_000..900_000usize];
    let written = prop::collection::vec((0..40u64, length), 0..12);
    let commit = (written, prop::collection::vec(0..40u64, 0..8), prop::bool::weighted(0.3))
        .prop_map(|(written, deleted, may_crash)| Step::Commit { written, deleted, may_crash });
    prop_oneof![5 => commit, 1 => Just(Step::Shrink), 1 => Just(Step::Reopen)]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    /// A crash comes when a new file's folder is synced, which may follow an append to another file.
    #[test]
    fn it_behaves_like_a_map_and_leaves_no_file_behind(
        steps in prop::collection::vec(step(), 20..40),
    ) {
        let (_dir, mut disk) = disk();
        disk.sync_folders =
            || if SYNC_FAILS.get() { Err(std::io::ErrorKind::StorageFull.into()) } else { Ok(()) };
        let (mut database, mut rows, mut head) = (open(&disk), BTreeMap::new(), None);
        for (number, step) in (0u8..).zip(steps) {
            let must_reopen = match step {
                Step::Commit { written, deleted, may_crash } => {
                    let written = Vec::from_iter(
                        BTreeMap::from_iter(written).into_iter().map(|(id, length)| row(id, length)),
                    );
                    SYNC_FAILS.set(may_crash);
                    let commit = Commit { written: &written, deleted: &deleted, head: Some(&[number]) };
                    let has_crashed = database.commit(commit).is_err();
                    SYNC_FAILS.set(false);
                    prop_assert!(may_crash || !has_crashed);
                    if !has_crashed {
                        rows.extend(written.into_iter().map(|(id, bytes, _)| (id, bytes)));
                        rows.retain(|id, _| !deleted.contains(id));
                        head = Some(Bytes::from(vec![number]));
                    }
                    has_crashed
                }
                Step::Shrink => database.shrink().map(|_| false).unwrap(),
                Step::Reopen => true,
            };
            if must_reopen {
                drop(database);
                database = open(&disk);
            }
            prop_assert_eq!(&database.head().unwrap(), &head);
            prop_assert_eq!(database.row_ids(0, 99).unwrap(), Vec::from_iter(rows.keys().copied()));
            prop_assert!((0..40).all(|id| database.get(id).unwrap().as_ref() == rows.get(&id)));
        }
        database.commit(Commit { deleted: &Vec::from_iter(0..40), ..Commit::default() }).unwrap();
        prop_assert_eq!(block_files(&disk), Vec::<PathBuf>::new());
    }
}

#[test]
fn space_comes_back_from_partly_deleted_files_while_they_are_read() {
    let (_dir, disk) = disk();
    let database = open(&disk);
    let rows = Vec::from_iter((0..600).map(|id| row(id, 100_000)));
    for written in rows.chunks(50) {
        database.commit(Commit { written, ..Commit::default() }).unwrap();
    }
    let deleted = Vec::from_iter((0..600).filter(|id| id % 3 != 0));
    database.commit(Commit { deleted: &deleted, ..Commit::default() }).unwrap();
    assert!(file_bytes(&disk) > 60_000_000);

    let is_done = AtomicBool::new(false);
    let read_all = || {
        let mut kept = rows.iter().step_by(3);
        assert!(kept.all(|(id, bytes, _)| database.get(*id).unwrap().unwrap() == bytes));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                read_all();
            }
        });
        let steps = (0..100).take_while(|_| database.shrink() == Ok(true)).count();
        is_done.store(true, Ordering::Relaxed);
        assert!(steps < 100);
    });
    read_all();
    assert!(file_bytes(&disk) < 25_100_000, "{}", file_bytes(&disk));
}

#[test]
fn a_changed_short_or_missing_file_is_damage() {
    let (_dir, disk) = disk();
    let written = [row(1, 100), row(2, 100)];
    open(&disk).commit(Commit { written: &written, ..Commit::default() }).unwrap();
    let [path] = &block_files(&disk)[..] else { panic!("not one file") };
    let intact = fs::read(path).unwrap();
    let damaged_rows = || {
        let database = open(&disk);
        [1, 2].map(|id| matches!(database.get(id), Err(StoreError::Damaged(_))))
    };
    let (first, second) = intact.split_at(intact.len() / 2);
    let flipped = |position: usize| {
        let mut bytes = intact.clone();
        bytes[position] ^= 1;
        bytes
    };
    for (bytes, expected) in [
        (intact.clone(), [false, false]),
        (flipped(0), [true, false]),
        (flipped(intact.len() - 1), [false, true]),
        ([second, first].concat(), [true, true]),
        (intact[..intact.len() - 1].to_vec(), [false, true]),
    ] {
        fs::write(path, bytes).unwrap();
        assert_eq!(damaged_rows(), expected);
    }
    fs::remove_file(path).unwrap();
    assert_eq!(damaged_rows(), [true, true]);
}

#[test]
fn after_a_rollback_the_same_row_is_encrypted_differently() {
    let (_dir, disk) = disk();
    let write = |id| {
        open(&disk).commit(Commit { written: &[row(id, 100)], ..Commit::default() }).unwrap();
    };
    write(1);
    let [first] = &block_files(&disk)[..] else { panic!("not one file") };
    let before =
        [first.clone(), disk.data_dir().join(disk.database)].map(|it| (fs::read(&it).unwrap(), it));
    let [one, other] = [(); 2].map(|()| {
        before.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        write(2);
        assert_eq!(fs::read(first).unwrap(), before[0].0);
        let second = Vec::from_iter(block_files(&disk).into_iter().filter(|path| path != first));
        assert_eq!(second.len(), 1);
        fs::read(&second[0]).unwrap()
    });
    assert_ne!(one[..100], other[..100]);
}

#[test]
fn an_index_that_counts_rows_which_it_lacks_is_damage() {
    let (_dir, disk) = disk();
    let database = open(&disk);
    let stale = "INSERT INTO files VALUES (1, zeroblob(16), 16000000, 1)";
    lock(&database.writer).connection.execute_batch(stale).unwrap();
    assert!(matches!(database.shrink(), Err(StoreError::Damaged(_))));
}
