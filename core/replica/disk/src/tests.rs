use tempfile::TempDir;
use troika_store::Table;
use troika_wire::bundle::Batch;
use troika_wire::epoch::Position;
use troika_wire::log::{Append, ExecutedBatch, LogRecord};

use super::*;

fn disk() -> (TempDir, Disk) {
    let dir = tempfile::tempdir().unwrap();
    let disk =
        Disk { dir: dir.path().to_owned(), key: MacKey::new(&[1; 32]), sync_folders: || Ok(()) };
    (dir, disk)
}

fn at(order: u64) -> Position {
    Position { epoch: 1, order }
}

fn append(order: u64, bytes: usize) -> Append {
    let executed = ExecutedBatch {
        position: at(order),
        batch: Batch::empty(),
        proof: vec![7; bytes].into(),
        verdicts: vec![],
    };
    Append { epoch_min: order, records: vec![LogRecord::Batch(executed)] }
}

fn orders(disk: &Disk) -> (Vec<u64>, u64) {
    let (RecoveredState { log, .. }, _) = disk.open().unwrap();
    (log.records.iter().map(|record| record.position().order).collect(), log.epoch_min)
}

fn data_bytes(disk: &Disk) -> u64 {
    fs::read_dir(disk.dir.join(DATA))
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum()
}

#[test]
fn a_torn_last_record_is_dropped_and_any_other_change_is_damage() {
    let key = MacKey::new(&[1; 32]);
    let (mut chain, header) = segment::SegmentCipher::create(&key, 4).unwrap();
    let [one, two, three] = [b"one", b"two", b"tri"].map(|record| chain.encrypt(record).unwrap());
    let file = [&header[..], &one, &two, &three].concat();
    let (count, last) = (
        |bytes: &[u8]| segment::read(&key, 4, bytes).ok().map(|all| all.len()),
        file.len() - three.len(),
    );
    assert_eq!(count(&file), Some(3));
    for position in 0..file.len() {
        assert_eq!(
            count(&file[..position]),
            Some(position.saturating_sub(header.len()) / one.len())
        );
        let mut flipped = file.clone();
        flipped[position] ^= 1;
        assert_eq!(count(&flipped), (position >= last).then_some(2), "byte {position}");
    }
    assert_eq!(count(&[&header[..], &two, &one, &three].concat()), None);
    assert!(segment::read(&key, 5, &file).is_err());
}

#[test]
fn short_records_use_preallocated_space_and_all_lengths_read_back() {
    let (_dir, disk) = disk();
    let (_, mut log) = disk.open().unwrap();
    let before = data_bytes(&disk);
    (1..=20).for_each(|order| log.append(&append(order, 1000)).unwrap());
    assert_eq!(data_bytes(&disk), before);
    for (order, bytes) in (21..=60).zip([30_000, 1, 30_000, 200_000, 30_000].iter().cycle()) {
        log.append(&append(order, *bytes)).unwrap();
    }
    assert_eq!(orders(&disk), ((1..=60).collect(), 60));
}

#[test]
fn a_partly_written_record_in_preallocated_space_is_dropped() {
    let key = MacKey::new(&[1; 32]);
    let (mut chain, header) = segment::SegmentCipher::create(&key, 4).unwrap();
    let [whole, torn] = [b"one", b"two"].map(|record| chain.encrypt(record).unwrap());
    for cut in 0..=torn.len() {
        for missing in [0..cut, cut..torn.len()] {
            let mut rest = torn.clone();
            rest[missing].fill(0);
            let file = [&header[..], &whole, &rest, &[0; 100]].concat();
            let records = segment::read(&key, 4, &file).unwrap();
            assert_eq!(records.len(), 1 + usize::from(rest == torn));
        }
    }
}

#[test]
fn trimming_keeps_later_records_and_the_minimum_epoch() {
    let (_dir, disk) = disk();
    let (_, mut log) = disk.open().unwrap();
    for order in 1..=3 {
        log.append(&append(order, 300_000)).unwrap();
        log.trim(at(order - 1)).unwrap();
    }
    assert_eq!(orders(&disk), (vec![3], 3));
    assert_eq!(orders(&disk), (vec![3], 3));
    disk.open().unwrap().1.trim(at(3)).unwrap();
    assert_eq!(orders(&disk), (vec![], 3));
}

#[test]
fn deleting_data_shrinks_the_database() {
    let (_dir, disk) = disk();
    let mut state = disk.open().unwrap().0.state;
    (0..100).for_each(|key| state.put(Table(0), &[key], vec![key; 250_000].into()));
    state.save("full".into()).unwrap();
    state.release_saved();
    assert!(data_bytes(&disk) > 25_000_000);
    (1..100).for_each(|key| assert!(state.delete(Table(0), &[key])));
    for _ in 0..2 {
        state.save("emptied".into()).unwrap();
        state.release_saved();
    }
    assert!(data_bytes(&disk) < 1_000_000);
    drop(state);
    let RecoveredState { state, label, .. } = disk.open().unwrap().0;
    assert_eq!(
        (state.get(Table(0), &[0]).unwrap().len(), label.unwrap()),
        (250_000, "emptied".into())
    );
}

#[test]
fn a_flipped_byte_in_the_database_is_damage_wherever_it_is() {
    let (_dir, disk) = disk();
    let mut state = disk.open().unwrap().0.state;
    state.put(Table(0), b"key", vec![1; 20_000].into());
    state.save("label".into()).unwrap();
    drop(state);
    let path = disk.dir.join(DATA).join("state.db");
    let intact = fs::read(&path).unwrap();
    // The second page only maps the others for vacuuming, and no read needs it.
    for position in (100..intact.len()).step_by(4096).filter(|position| position / 4096 != 1) {
        let mut flipped = intact.clone();
        flipped[position] ^= 1;
        fs::write(&path, flipped).unwrap();
        disk.delete_quarantined();
        let RecoveredState { state, alarm_kind, .. } = disk.open().unwrap().0;
        assert_eq!(state.get(Table(0), b"key"), None);
        let found_late = matches!(state.store().failure(), Some(StoreError::Damaged(_)));
        assert!(
            found_late || alarm_kind == Some(AlarmKind::Damaged),
            "byte {position}: {:?}",
            state.store().failure()
        );
    }
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let (_dir, disk) = disk();
    drop(disk.open().unwrap());
    let newer =
        [segment::header(&disk.key.derive("log"), 9, FORMAT + 1, &[0; 32]), vec![0; 9]].concat();
    fs::write(disk.dir.join(DATA).join("log-0000000009"), newer).unwrap();
    assert!(matches!(disk.open(), Err(DiskOpenError::NewerFormat(2))));
    assert_eq!(disk.alarm_kind(), None);
}
