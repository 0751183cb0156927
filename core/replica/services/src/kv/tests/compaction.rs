//! Compacting at the revision of a deletion.

use bytes::Bytes;
use troika_operations::kv::*;
use troika_operations::settings::{SettingsChange, SettingsOperation};

use super::Fixture;

fn put(key: usize, value_bytes: usize) -> KvOperation {
    let (key, value) = (format!("{key:08}").into(), Some(vec![0; value_bytes].into()));
    KvOperation::Run(vec![
        KvAction::Put { key, value, lease: Some(0), with_previous: false }.into(),
    ])
}

/// Returns the deletion's revision.
fn delete_all_and_compact(fixture: &mut Fixture) -> Revision {
    let delete = KvAction::Delete { keys: KeySelector::From(Bytes::new()), with_previous: false };
    fixture.request(KvOperation::Run(vec![delete.into()])).unwrap();
    let revision = fixture.summary().revision;
    fixture.request(KvOperation::Compact(revision)).unwrap();
    revision
}

#[test]
fn the_deleted_values_are_freed_once_and_the_deletions_stay_for_watchers() {
    for keys in [3, 3000] {
        let mut fixture = Fixture::new();
        (0..keys).for_each(|key| _ = fixture.request(put(key, 1000)).unwrap());
        let full_bytes = fixture.state.stored_bytes();
        let revision = delete_all_and_compact(&mut fixture);
        fixture.wait(70);
        let summary = fixture.summary();
        assert_eq!((summary.revision, summary.used_bytes), (revision, keys as u64 * (8 + 64)));
        assert!(fixture.state.stored_bytes() < full_bytes / 5);

        let (keys_watched, from) =
            (KeySelector::From(Bytes::new()), Some(HistoryPosition::start_of(revision)));
        let watch = KvWatch {
            keys: keys_watched,
            from,
            until: revision,
            is_started: false,
            puts: true,
            deletions: true,
            with_previous: true,
        };
        let Ok(KvOutcome::Events(events)) = fixture.request(KvOperation::Watch(watch)) else {
            panic!()
        };
        assert_eq!(
            (&events[2].item.key[..], events[2].item.modified),
            (&b"00000002"[..], revision)
        );

        let rest = ScanCursor {
            at: HistoryPosition::start_of(revision),
            after: Bytes::new(),
            options: ReadOptions::ALL,
        };
        let deleted_values = KeySelector::From(Bytes::new()).scan(rest);
        assert_eq!(fixture.request(deleted_values), Err(KvError::Compacted(revision)));

        fixture.request(put(0, 1000)).unwrap();
        fixture.request(KvOperation::Compact(revision + 1)).unwrap();
        fixture.wait(70);
        assert_eq!(fixture.summary().used_bytes, 8 + 1000 + 64);
    }
}

#[test]
fn a_full_store_takes_writes_again() {
    for value_bytes in [1000, 0] {
        let mut fixture = Fixture::new();
        let limit = SettingsChange { storage_bytes: Some(100_000), ..Default::default() };
        fixture.send(SettingsOperation::Change(limit));
        let fill = |fixture: &mut Fixture| {
            (0..).take_while(|key| fixture.request(put(*key, value_bytes)).is_ok()).count()
        };
        let keys = fill(&mut fixture);
        let revision = delete_all_and_compact(&mut fixture);
        fixture.wait(10);
        assert_eq!(fixture.summary().revision, revision + u64::from(value_bytes == 0));
        assert!(fill(&mut fixture) > keys * 9 / 10);

        fixture.write(format!("{:08}", 0), None, 0);
        let revision = fixture.summary().revision;
        fixture.request(KvOperation::Compact(revision)).unwrap();
        fixture.wait(70);
        assert_eq!(fixture.summary().compacted, revision);
    }
}
