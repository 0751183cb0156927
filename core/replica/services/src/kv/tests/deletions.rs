//! Large deletions, which reach the log only after they have taken effect.

use troika_store::{State, Thresholds};

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Put(u8, LeaseId),
    Delete(u8, u8),
    Revoke(LeaseId),
    Maintain,
}

/// Each key's value and lease.
type Model = BTreeMap<Bytes, (Bytes, LeaseId)>;

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        30 => (0u8..24, 0i64..3).prop_map(|(key, lease)| Step::Put(key, lease)),
        3 => (0u8..24, 1u8..24).prop_map(|(start, keys)| Step::Delete(start, start + keys)),
        2 => (1i64..3).prop_map(Step::Revoke),
        2 => Just(Step::Maintain),
    ];
    proptest::collection::vec(step, 300)
}

/// With zeros, which the index of replaced versions must escape.
fn key(number: u8) -> Bytes {
    [vec![number / 3], vec![0; usize::from(number % 3)]].concat().into()
}

impl Fixture {
    /// Repeats a request that waits for a large deletion, as Troxy does.
    fn insist(&mut self, operation: KvOperation) -> KvOutcome {
        match self.request(operation.clone()) {
            Err(KvError::Locked(_)) => self.advance_time(1),
            other => return other.unwrap(),
        }
        self.request(operation).unwrap()
    }

    /// The number of keys that the action has deleted, and the number that it has found.
    fn counts(&mut self, action: KvAction) -> (u64, u64) {
        let KvOutcome::Ran(results) = self.insist(KvOperation::Run(vec![action.into()])) else {
            panic!()
        };
        let [KvStepResult::Accessed { deleted, found, .. }] = &results[..] else { panic!() };
        (*deleted, found.count)
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn reads_counts_and_watches_see_a_deletion_as_one_revision(steps in steps()) {
        let mut fixture = Fixture::new();
        fixture.state = State::in_memory(Thresholds::TINY).unwrap();
        let grant = |id| KvOperation::Grant { id, ttl_seconds: 1000 };
        (1..3).for_each(|id| _ = fixture.insist(grant(id)));
        let (mut past, mut watched) = (vec![Model::new(); 2], vec![Model::new(); 2]);
        let mut watcher = Watcher::new(KvWatch::new(KeySelector::From(Bytes::new()), Some(2)));
        let mut watch = |fixture: &mut Fixture| {
            let events = fixture.poll(&mut watcher);
            for revision in events.chunk_by(|one, next| one.item.modified == next.item.modified) {
                assert_eq!(revision[0].item.modified, watched.len() as u64);
                let mut model = watched.last().unwrap().clone();
                for WatchEvent { item, .. } in revision {
                    match item.version {
                        0 => assert!(model.remove(&item.key).is_some()),
                        _ => _ = model.insert(item.key.clone(), (item.value.clone(), item.lease)),
                    }
                }
                watched.push(model);
            }
        };
        for (at, step) in steps.into_iter().enumerate() {
            let mut model = past.last().unwrap().clone();
            match step {
                Step::Put(number, lease) => {
                    fixture.write(key(number), Some(at.to_string().into()), lease);
                    model.insert(key(number), (at.to_string().into(), lease));
                }
                Step::Delete(start, end) => {
                    let keys = KeySelector::Between(key(start), key(end));
                    let deleted = model.extract_if(.., |key, _| keys.contains(key)).count() as u64;
                    prop_assert_eq!(fixture.counts(KvAction::Delete { keys, with_previous: false }).0, deleted);
                }
                Step::Revoke(id) => {
                    model.retain(|_, (_, lease)| *lease != id);
                    fixture.insist(KvOperation::Revoke(id));
                    fixture.insist(grant(id));
                }
                Step::Maintain => fixture.advance_time(1),
            }
            if past.last() != Some(&model) {
                past.push(model);
            }
            prop_assert_eq!(fixture.summary().revision + 1, past.len() as u64);
            for revision in [past.len() - 1, past.len().saturating_sub(1 + at % 9).max(1)] {
                let (model, revision) = (&past[revision], Some(revision as u64));
                let values = model.iter().map(|(key, (value, _))| (key.clone(), value.clone()));
                prop_assert_eq!(fixture.read(revision), Ok(values.collect()));
                let (keys, options) = (KeySelector::From(key(7)), ReadOptions { items: 1, values: false });
                let count = fixture.counts(KvAction::Read { keys, revision, options }).1;
                prop_assert_eq!(count, model.range(key(7)..).count() as u64);
            }
            watch(&mut fixture);
        }
        fixture.advance_time(1);
        (0..3).for_each(|_| watch(&mut fixture));
        prop_assert_eq!(watched, past);
    }
}

#[test]
fn an_expiring_lease_dirties_little_at_a_time_and_its_space_comes_back() {
    const KEYS: usize = 60_000;
    let mut fixture = Fixture::new();
    fixture.request(KvOperation::Grant { id: 7, ttl_seconds: 1 }).unwrap();
    (0..KEYS).for_each(|key| fixture.write(format!("{key:040}"), Some("value".into()), 7));
    fixture.state.seal();
    let (full_bytes, mut passes) = (fixture.state.stored_bytes(), 0);
    let mut pass = |fixture: &mut Fixture| {
        fixture.advance_time(1000);
        assert!(fixture.state.unsealed_bytes() < 4 << 20);
        passes += usize::from(fixture.state.unsealed_bytes() > 100_000);
        fixture.state.seal();
        fixture.state.end_batch(true);
    };
    while fixture.summary().revision == KEYS as u64 + 1 {
        pass(&mut fixture);
    }
    let (keys, options) = (KeySelector::One(format!("{:040}", KEYS - 1).into()), ReadOptions::ALL);
    assert_eq!(fixture.counts(KvAction::Read { keys, revision: None, options }), (0, 0));

    fixture.write("last", Some("".into()), 0);
    fixture.request(KvOperation::Compact(KEYS as u64 + 3)).unwrap();
    (0..150).for_each(|_| pass(&mut fixture));
    assert!(passes > 10, "{passes}");
    assert_eq!(fixture.summary().used_bytes, 4 + 64);
    assert!(fixture.state.stored_bytes() < full_bytes / 50);
}

#[test]
fn an_expiry_that_is_logged_in_one_pass_invalidates_all_cached_reads() {
    let mut fixture = Fixture::new();
    fixture.request(KvOperation::Grant { id: 7, ttl_seconds: 1 }).unwrap();
    (0..2000).for_each(|key| fixture.write(key.to_string(), Some("value".into()), 7));
    let mut invalidations = 0;
    while fixture.summary().revision == 2001 {
        fixture.time += 1000;
        let mut transaction = fixture.transaction();
        super::super::maintain(&mut transaction);
        invalidations += usize::from(transaction.has_unlisted_writes());
    }
    assert_eq!(invalidations, 1);
}

#[test]
fn overlapping_deletions_of_one_request_are_limited() {
    let mut fixture = Fixture::new();
    (0..30_000).for_each(|key| fixture.write(format!("{key:05}"), Some("".into()), 0));
    let delete = |end: &'static str| {
        let keys = KeySelector::Between("0".into(), end.into());
        KvAction::Delete { keys, with_previous: false }.into()
    };
    let mut run = |end| fixture.request(KvOperation::Run(vec![delete("02"), delete(end)]));
    assert_eq!(run("3"), Err(KvError::TooCostly));
    assert!(run("1").is_ok());
}
