//! Imports one store into another, and compares them.

use super::*;

impl Fixture {
    fn import(&mut self, step: &ImportStep) -> Result<Option<ImportProgress>, KvError> {
        let KvOutcome::Import(progress) = self.request(KvOperation::Import(encode(step).into()))?
        else {
            panic!()
        };
        Ok(progress)
    }

    /// As a client does whose response was lost.
    fn import_twice(&mut self, step: &ImportStep) -> Option<ImportProgress> {
        let progress = self.import(step).unwrap();
        assert_eq!(self.import(step).unwrap(), progress);
        progress
    }

    fn items_at(&mut self, revision: Revision) -> Vec<KeyValue> {
        let rest = ScanCursor::from_start(HistoryPosition::end_of(revision), ReadOptions::ALL);
        let Ok(KvOutcome::Scanned(found)) =
            self.request(KeySelector::From(Bytes::new()).scan(rest))
        else {
            panic!()
        };
        assert_eq!(found.rest, None);
        found.items
    }

    fn events_from(&mut self, revision: Revision) -> Vec<WatchEvent> {
        let watch = KvWatch::new(KeySelector::From(Bytes::new()), Some(revision));
        self.poll(&mut Watcher::new(watch))
    }

    fn free_history(&mut self) -> u64 {
        let revision = self.summary().revision;
        self.request(KvOperation::Compact(revision)).ok();
        (0..150).for_each(|_| self.advance_time(1000));
        self.summary().used_bytes
    }
}

fn item(key: &'static str, modified: Revision, lease: LeaseId) -> KeyValue {
    KeyValue { key: key.into(), value: "v".into(), created: 2, modified, version: 3, lease }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    #[test]
    fn an_import_has_the_sources_keys_and_later_history(
        writes in proptest::collection::vec((0u8..8, 0u8..4), 30..80),
        (base, step_items) in (1u64..10, 1usize..5),
    ) {
        let (mut source, mut target) = (Fixture::new(), Fixture::new());
        let put = |key: u8| KvAction::Put { key: vec![key].into(), value: Some("v".into()), lease: Some(0), with_previous: false };
        for (key, kind) in (0..10).map(|key| (key, 1)).chain(writes) {
            let keys = KeySelector::Between(vec![key].into(), vec![key + 3].into());
            let program = match kind {
                0 => vec![KvAction::Delete { keys, with_previous: false }.into()],
                _ => (key..key + kind).map(|key| put(key).into()).collect(),
            };
            source.request(KvOperation::Run(program)).unwrap();
        }
        // Its revisions collide with the source's.
        for value in [Some("old".into()), None] {
            target.write("gone", value, 0);
        }

        let mut progress = target.import_twice(&ImportStep::Begin { source: 7, revision: base }).unwrap();
        let copied = source.items_at(base);
        for (items, is_last) in copied.chunks(step_items).map(|it| (it.to_vec(), false)).chain([(Vec::new(), true)]) {
            progress = target.import_twice(&ImportStep::Copy { after: progress.last_key, items, is_last }).unwrap();
        }
        let (events, latest) = (source.events_from(base + 1), source.summary().revision);
        let changes = Vec::from_iter(events.iter().map(|event| event.item.clone()));
        for (number, some) in (1..).zip(changes.chunks(step_items)) {
            prop_assert!(target.import(&ImportStep::Finish(latest)).unwrap().is_some());
            let (from, is_whole) = (progress.next.unwrap(), number * step_items >= changes.len());
            progress = target.import_twice(&ImportStep::Apply { from, changes: some.to_vec(), is_whole }).unwrap();
        }
        prop_assert_eq!(target.read(None), Err(KvError::Importing));
        prop_assert_eq!(target.import_twice(&ImportStep::Finish(latest)), None);

        prop_assert_eq!(target.read(Some(base)), Err(KvError::Compacted(base + 1)));
        prop_assert_eq!(target.events_from(base + 1), events);
        for fixture in [&mut source, &mut target] {
            fixture.write(vec![3], Some("new".into()), 0);
        }
        for revision in base + 1..=latest + 1 {
            prop_assert_eq!(target.items_at(revision), source.items_at(revision));
        }
        prop_assert_eq!(target.free_history(), source.free_history());
    }
}

#[test]
fn an_imported_lease_counts_down_only_after_the_import() {
    let mut target = Fixture::new();
    target.import_twice(&ImportStep::Begin { source: 7, revision: 9 });
    let items = vec![item("leased", 5, 11), item("plain", 5, 0)];
    target.import_twice(&ImportStep::Copy { after: Bytes::new(), items, is_last: true });
    target.import_twice(&ImportStep::Leases(vec![(11, 10)]));
    (0..60).for_each(|_| target.advance_time(1000));
    assert_eq!(target.import_twice(&ImportStep::Finish(9)), None);
    (0..10).for_each(|_| target.advance_time(1000));
    assert_eq!(target.read(None).unwrap().len(), 2);
    (0..5).for_each(|_| target.advance_time(1000));
    assert_eq!(target.items_at(10), [item("plain", 5, 0)]);
}

#[test]
fn an_import_needs_an_empty_store_and_an_aborted_one_leaves_it_empty() {
    let (mut target, begin) = (Fixture::new(), ImportStep::Begin { source: 7, revision: 9 });
    target.write("kept", Some("v".into()), 0);
    assert_eq!(target.import(&begin), Err(KvError::NotEmpty));
    assert_eq!(target.import(&ImportStep::Abort), Ok(None));
    assert_eq!(target.read(None).unwrap().len(), 1);
    target.write("kept", None, 0);

    target.import_twice(&begin);
    let copy = |items| ImportStep::Copy { after: Bytes::new(), items, is_last: false };
    for wrong in
        [vec![item("b", 5, 0), item("a", 5, 0)], vec![item("a", 10, 0)], vec![item("", 5, 0)]]
    {
        assert_eq!(target.import(&copy(wrong)), Err(KvError::Malformed));
    }
    target.import_twice(&copy(vec![item("a", 5, 11)]));
    target.import_twice(&ImportStep::Leases(vec![(11, 10)]));
    assert_eq!(target.import_twice(&ImportStep::Abort), None);
    let KvSummary { revision, used_bytes, .. } = target.summary();
    assert_eq!((revision, used_bytes, target.read(None).unwrap().len()), (1, 0, 0));
    assert_eq!(target.request(KvOperation::Renew(11)), Err(KvError::NoSuchLease));
}
