use tempfile::TempDir;
use troika_store::{Keyspace, State, StateTransfer};
use troika_wire::bundle::Batch;
use troika_wire::epoch::Position;
use troika_wire::log::{Append, ExecutedBatch, LogRecord};

use super::*;

pub fn disk() -> (TempDir, Disk) {
    let dir = tempfile::tempdir().unwrap();
    let disk = Disk {
        dir: dir.path().to_owned(),
        key: MacKey::new(&[1; 32]),
        database: DATABASE,
        sync_folders: || Ok(()),
    };
    (dir, disk)
}

pub fn block_files(disk: &Disk) -> Vec<PathBuf> {
    let paths = fs::read_dir(disk.data_dir()).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("blocks-"))
        .collect()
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

const KEYS: Keyspace = Keyspace(0);

fn save(state: &mut State, label: &'static str) {
    let snapshot = state.seal();
    state.store().save(&snapshot, label.into()).unwrap();
    while state.store().collect_garbage().unwrap() {}
}

#[test]
fn deleting_data_shrinks_the_database() {
    let (_dir, disk) = disk();
    let mut state = disk.open().unwrap().0.state.to_state();
    (0..100).for_each(|key| state.put(KEYS, vec![key].into(), vec![key; 250_000].into()));
    save(&mut state, "full");
    assert!(data_bytes(&disk) > 25_000_000);
    state.delete_range(KEYS, &[1], None);
    state.seal();
    state.end_batch(true);
    save(&mut state, "emptied");
    assert!(data_bytes(&disk) < 1_000_000);
    drop(state);
    let RecoveredState { state, label, .. } = disk.open().unwrap().0;
    assert_eq!(
        (state.to_state().get(KEYS, &[0]).unwrap().len(), label.unwrap()),
        (250_000, "emptied".into())
    );
}

#[test]
fn a_flipped_byte_in_the_database_is_damage_wherever_it_is() {
    let (_dir, disk) = disk();
    let mut state = disk.open().unwrap().0.state.to_state();
    state.put(KEYS, "key".into(), vec![1; 20_000].into());
    save(&mut state, "label");
    drop(state);
    let path = disk.data_dir().join(DATABASE);
    let intact = fs::read(&path).unwrap();
    // The second page only maps the others for vacuuming, and no read needs it.
    for position in (100..intact.len()).step_by(4096).filter(|position| position / 4096 != 1) {
        let mut flipped = intact.clone();
        flipped[position] ^= 1;
        fs::write(&path, flipped).unwrap();
        disk.delete_quarantined();
        let RecoveredState { state, alarm_kind, .. } = disk.open().unwrap().0;
        let found =
            state.store().scrub(u64::MAX).and_then(|()| state.store().save(&state, "label".into()));
        let found_late = matches!(found, Err(StoreError::Damaged(_)));
        assert!(found_late || alarm_kind == Some(AlarmKind::Damaged), "byte {position}: {found:?}");
    }
}

#[test]
fn a_repair_fetches_only_the_damaged_block() {
    let [(_own_dir, own), (_peer_dir, peer)] = [disk(), disk()];
    let [_, source] = [&own, &peer].map(|disk| {
        let mut state = disk.open().unwrap().0.state.to_state();
        (0..100).for_each(|key| state.put(KEYS, vec![key].into(), vec![key; 50_000].into()));
        save(&mut state, "label");
        (disk.dir == peer.dir).then(|| state.seal())
    });
    let (source, path) = (source.unwrap(), block_files(&own).remove(0));
    let mut file = fs::read(&path).unwrap();
    let middle = file.len() / 2;
    file[middle] ^= 1;
    fs::write(&path, file).unwrap();
    own.quarantine(AlarmKind::Damaged).unwrap();

    let (mut transfer, mut fetched) =
        (StateTransfer::new(own.open().unwrap().0.state, source.digest()), 0);
    while transfer.finished().is_none() {
        let wanted: Vec<_> = transfer.wanted().collect();
        fetched += wanted.len();
        wanted
            .into_iter()
            .for_each(|(id, _)| assert!(transfer.accept(id, source.block(&id).unwrap())));
        transfer.step();
    }
    assert_eq!(fetched, 2, "the block and the manifest");
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let (_dir, disk) = disk();
    drop(disk.open().unwrap());
    let newer =
        [segment::header(&disk.key.derive("log"), 9, FORMAT + 1, &[0; 32]), vec![0; 9]].concat();
    fs::write(disk.dir.join(DATA).join("log-0000000009"), newer).unwrap();
    assert!(matches!(disk.open(), Err(DiskOpenError::NewerFormat(3))));
    assert_eq!(disk.alarm_kind(), None);
}
