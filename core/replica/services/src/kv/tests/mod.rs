//! Tests that need agreed time or many revisions. The differential test against etcd covers the
//! rest.

mod compaction;
mod deletions;
mod import;
mod leases;
mod ranges;

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::prelude::*;
use troika_operations::blobs::{BlobOperation, BlobPurpose, CHUNK_BYTES, StagedValue};
use troika_operations::kv::*;
use troika_operations::settings::{SettingsChange, SettingsOperation};
use troika_operations::{ClientOperation, Response, ServiceError};
use troika_wire::codec::encode;
use troika_wire::envelope::Continuation;

use crate::tests::TestReplica;

struct Keys;
type Fixture = TestReplica<Keys>;

impl Fixture {
    fn execute(&mut self, operation: KvOperation) -> (KvResponse, Option<Continuation>) {
        let (response, reply) = self.send_bytes(ClientOperation::from(operation).into_bytes());
        let Response::Kv(response) = response else { panic!() };
        (response, reply.continuation)
    }

    fn request(&mut self, operation: KvOperation) -> Result<KvOutcome, KvError> {
        self.execute(operation).0.outcome
    }

    fn write(&mut self, key: impl Into<Bytes>, value: Option<Bytes>, lease: LeaseId) {
        let action = match value {
            None => KvAction::Delete { keys: KeySelector::One(key.into()), with_previous: false },
            value => {
                KvAction::Put { key: key.into(), value, lease: Some(lease), with_previous: false }
            }
        };
        self.request(KvOperation::Run(vec![action.into()])).unwrap();
    }

    fn read(&mut self, revision: Option<Revision>) -> Result<BTreeMap<Bytes, Bytes>, KvError> {
        let keys = KeySelector::From(Bytes::new());
        let read = KvAction::Read { keys: keys.clone(), revision, options: ReadOptions::ALL };
        let KvOutcome::Ran(mut effects) = self.request(KvOperation::Run(vec![read.into()]))? else {
            panic!()
        };
        let Some(KvStepResult::Accessed { mut found, .. }) = effects.pop() else { panic!() };
        while let Some(rest) = found.rest.take() {
            let KvOutcome::Scanned(more) = self.request(keys.scan(rest))? else { panic!() };
            found = RangeResult { items: [found.items, more.items].concat(), ..more };
        }
        Ok(found.items.into_iter().map(|item| (item.key, item.value)).collect())
    }

    fn poll(&mut self, watcher: &mut Watcher) -> Vec<WatchEvent> {
        let (KvResponse { outcome: Ok(KvOutcome::Events(events)), revision }, Some(next)) =
            self.execute(watcher.next_operation(Revision::MAX))
        else {
            panic!()
        };
        watcher.handle_reply(revision, events, &next).unwrap()
    }

    fn summary(&mut self) -> KvSummary {
        let Ok(KvOutcome::Summary(summary)) = self.request(KvOperation::Summarize) else {
            panic!()
        };
        summary
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(16))]

    #[test]
    fn freeing_history_keeps_every_readable_revision(
        writes in proptest::collection::vec((0u8..5, proptest::option::weighted(0.8, any::<u8>()), 0u64..60), 400),
    ) {
        let (mut fixture, mut model) = (Fixture::new(), BTreeMap::new());
        let mut past = BTreeMap::from([(1, model.clone())]);
        for (key, value, back) in writes {
            let (key, value) = (Bytes::from(vec![key]), value.map(|byte| Bytes::from(vec![byte])));
            fixture.write(key.clone(), value.clone(), 0);
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
            let KvSummary { revision, compacted, .. } = fixture.summary();
            past.insert(revision, model.clone());
            let earlier = revision.saturating_sub(back).max(1);
            let expected = if earlier < compacted { Err(KvError::Compacted(compacted)) } else { Ok(past[&earlier].clone()) };
            prop_assert_eq!(fixture.read(Some(earlier)), expected);
            if back % 20 == 0 {
                fixture.request(KvOperation::Compact(earlier)).ok();
            }
            fixture.advance_time(20_000);
        }
    }
}

/// Replicas of different releases must agree, so these digest suffixes must not change once a
/// format is released.
#[test]
fn the_same_writes_leave_the_same_state_in_every_release() {
    let (mut fixture, mut digests) = (Fixture::at_level(3), Vec::new());
    let key = |number: usize| {
        let bytes = if number.is_multiple_of(40) { 7000 } else { 4 };
        format!("{:.<bytes$}", number * 7919 % 2000)
    };
    fixture.request(KvOperation::Grant { id: 5, ttl_seconds: 30 }).unwrap();
    for number in 0..3000 {
        fixture.write(key(number), Some(number.to_string().into()), [5, 5, 0][number % 3]);
    }
    digests.push(fixture.digest().0[24..].to_vec());
    (0..1900).for_each(|number| fixture.write(key(number), None, 0));
    fixture.request(KvOperation::Compact(4900)).unwrap();
    fixture.wait(90);
    digests.push(fixture.digest().0[24..].to_vec());
    assert_eq!(
        digests,
        [[143, 68, 56, 235, 45, 76, 195, 76], [135, 254, 208, 12, 72, 40, 98, 113]]
    );
}

#[test]
fn history_is_compacted_by_age_and_its_space_is_freed() {
    let mut fixture = Fixture::new();
    fixture.request(KvOperation::KeepHistory(100)).unwrap();
    for value in [Some("old".into()), Some("new".into()), None] {
        (0..500).for_each(|key| fixture.write(format!("{key}"), value.clone(), 0));
    }
    fixture.write("kept", Some("".into()), 0);
    fixture.wait(100);
    assert_eq!(fixture.read(Some(501)).unwrap().len(), 500);
    fixture.wait(1);
    assert_eq!(fixture.read(Some(1501)), Err(KvError::Compacted(1502)));
    fixture.wait(65);
    assert_eq!(
        (fixture.read(None).unwrap().len(), fixture.summary().used_bytes, fixture.key_count()),
        (1, 68, 4)
    );

    fixture.request(KvOperation::KeepHistory(0)).unwrap();
    fixture.write("kept", None, 0);
    fixture.advance_time(1);
    fixture.advance_time(1 << 40);
    assert_eq!(fixture.read(Some(1502)).unwrap().len(), 1);
}

#[test]
fn history_does_not_age_when_the_agreed_time_jumps() {
    let mut fixture = Fixture::new();
    fixture.request(KvOperation::KeepHistory(100)).unwrap();
    for value in ["old", "new", "newer"] {
        fixture.write("key", Some(value.into()), 0);
    }
    let whole = fixture.summary().used_bytes;
    fixture.wait(1);
    fixture.advance_time(86_400_000);
    fixture.wait(99);
    assert_eq!(fixture.read(Some(2)).unwrap().len(), 1);
    fixture.wait(1);
    assert_eq!(fixture.read(Some(2)), Err(KvError::Compacted(4)));

    fixture.advance_time(86_400_000);
    fixture.wait(59);
    assert_eq!(fixture.summary().used_bytes, whole);
    fixture.wait(1);
    assert!(fixture.summary().used_bytes < whole);

    let at_rest = fixture.digest();
    fixture.wait(30);
    assert_eq!(fixture.digest(), at_rest);
}

#[test]
fn a_lease_lasts_its_ttl_when_the_agreed_time_lags_or_jumps() {
    let mut fixture = Fixture::new();
    // Then only the lease needs a clock.
    fixture.request(KvOperation::KeepHistory(0)).unwrap();
    fixture.request(KvOperation::Grant { id: 7, ttl_seconds: 10 }).unwrap();
    (0..100).for_each(|key| {
        fixture.write(format!("{key}"), Some("".into()), if key > 0 { 7 } else { 0 })
    });
    // After a day's outage the renewal is executed first, followed by clock readings from the
    // outage's start.
    fixture.wait(9);
    fixture.request(KvOperation::Renew(7)).unwrap();
    fixture.wait(2);
    fixture.advance_time(86_400_000);
    fixture.wait(10);
    assert_eq!(fixture.read(None).unwrap().len(), 100);
    fixture.wait(1);
    assert_eq!((fixture.read(None).unwrap().len(), fixture.summary().revision), (1, 102));
    assert_eq!(fixture.request(KvOperation::Renew(7)), Err(KvError::NoSuchLease));

    let at_rest = fixture.digest();
    fixture.wait(5);
    assert_eq!(fixture.digest(), at_rest);
}

#[test]
fn a_program_over_the_cost_limit_is_rejected() {
    let mut fixture = Fixture::new();
    fixture.write("long", Some(vec![0; 1 << 20].into()), 0);
    let before = fixture.digest();
    let operand = Operand::Value(Bytes::new());
    let comparison =
        Comparison { keys: KeySelector::From(Bytes::new()), relation: Relation::Greater, operand };
    let copy = KvAction::Put { key: "long".into(), value: None, lease: None, with_previous: false };
    for program in [vec![KvAction::Test(vec![comparison; 300]).into()], vec![copy.into(); 70]] {
        assert_eq!(fixture.request(KvOperation::Run(program)), Err(KvError::TooCostly));
    }
    assert_eq!(fixture.digest(), before);
}

#[test]
fn long_responses_are_paged_and_a_watcher_delivers_whole_revisions() {
    let mut fixture = Fixture::new();
    fixture.request(KvOperation::Grant { id: 7, ttl_seconds: 10 }).unwrap();
    (0..3000).for_each(|key| fixture.write(format!("{key:0200}"), Some("".into()), 7));
    assert_eq!(fixture.read(None).unwrap().len(), 3000);
    let Ok(KvOutcome::Lease(lease)) =
        fixture.request(KvOperation::Inspect { id: 7, keys_after: Some(Bytes::new()) })
    else {
        panic!()
    };
    assert!(lease.has_more_keys && lease.keys.is_sorted());
    fixture.request(KvOperation::Revoke(7)).unwrap();

    let (mut watcher, mut delivered) =
        (Watcher::new(KvWatch::new(KeySelector::From(Bytes::new()), Some(3000))), Vec::new());
    while watcher.delivered_revision() < 3002 {
        delivered.push(fixture.poll(&mut watcher).len());
        fixture.advance_time(1);
    }
    assert!(delivered.len() > 10);
    delivered.retain(|events| *events > 0);
    assert_eq!(delivered, [2, 3000]);
}

#[test]
fn history_is_freed_across_the_revisions_that_a_restore_has_skipped() {
    let mut fixture = Fixture::new();
    for value in ["old", "kept"] {
        fixture.write("a", Some(value.into()), 0);
    }
    super::skip_revisions(&mut fixture.transaction());
    let first = fixture.time * 1000;
    assert_eq!(fixture.read(Some(3)), Err(KvError::Compacted(first)));
    assert_eq!(fixture.read(Some(first)).unwrap()["a".as_bytes()], "kept");

    fixture.write("a", None, 0);
    fixture.write("b", Some("new".into()), 0);
    fixture.request(KvOperation::Compact(first + 2)).unwrap();
    fixture.wait(130);
    let Ok(KvOutcome::Summary(summary)) = fixture.request(KvOperation::Summarize) else { panic!() };
    assert_eq!((summary.revision, summary.used_bytes), (first + 2, 4 + 64));
}

#[test]
fn a_long_put_needs_no_room_in_the_site() {
    let mut fixture = Fixture::new();
    let limit =
        SettingsChange { storage_bytes: Some(2 * CHUNK_BYTES as u64), ..Default::default() };
    fixture.send(SettingsOperation::Change(limit));
    let stage = |purpose, blob, chunk| BlobOperation::Stage { purpose, blob, index: None, chunk };
    let for_page = || stage(BlobPurpose::Page, None, vec![0; CHUNK_BYTES].into());
    let of_pages = [(); 3].map(|()| fixture.send(for_page()));
    assert!(matches!(
        of_pages,
        [_, Response::Staged(_), Response::Refused(ServiceError::StorageFull { .. })]
    ));

    let (key, value) = (Bytes::from("key"), Bytes::from(vec![7; CHUNK_BYTES]));
    let put = KvAction::Put {
        key: key.clone(),
        value: Some(value.clone()),
        lease: Some(0),
        with_previous: false,
    };
    let mut tail = Bytes::from(encode(&vec![KvStep::from(put)]));
    let first = stage(BlobPurpose::Request, None, tail.split_to(CHUNK_BYTES));
    let Response::Staged(blob) = fixture.send(first) else { panic!("not staged") };
    fixture.request(KvOperation::RunStaged(StagedValue { blob, chunks: 1, tail })).unwrap();
    assert_eq!(fixture.read(None), Ok([(key, value)].into()));
    assert_eq!(
        fixture.send(BlobOperation::Abandon { purpose: BlobPurpose::Request, blob }),
        Response::Done
    );
}
