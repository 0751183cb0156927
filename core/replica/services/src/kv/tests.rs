//! What takes agreed time or many revisions. The differential test against etcd has the rest.

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troika_execution::{SystemState, Transaction};
use troika_operations::kv::*;
use troika_store::State;
use troika_wire::Tag;
use troika_wire::bundle::UnixMs;

use crate::site::Caller;
use crate::tests::slots;

struct Bench {
    state: State,
    time: UnixMs,
}

impl Bench {
    fn new() -> Self {
        Self { state: State::in_memory().unwrap(), time: 1 << 40 }
    }

    fn answer(
        &mut self,
        operation: Operation,
    ) -> (Answer, Option<troika_wire::envelope::Continuation>) {
        let owner = Caller { credential: Some(Tag([1; 32])), is_owner: true };
        super::run(
            &mut Transaction::new(&mut self.state, &mut SystemState::default(), 1, self.time),
            owner,
            operation,
            None,
        )
    }

    fn ask(&mut self, operation: Operation) -> Result<Outcome, Refusal> {
        self.answer(operation).0.outcome
    }

    fn leap(&mut self, ms: UnixMs) {
        self.time += ms;
        super::tend(&mut Transaction::new(
            &mut self.state,
            &mut SystemState::default(),
            1,
            self.time,
        ));
    }

    fn wait(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.leap(1000));
    }

    fn write(&mut self, key: impl Into<Bytes>, value: Option<Bytes>, lease: LeaseId) {
        let action = match value {
            None => Action::Delete { keys: Keys::One(key.into()), with_previous: false },
            value => {
                Action::Put { key: key.into(), value, lease: Some(lease), with_previous: false }
            }
        };
        self.ask(Operation::Run(vec![action.into()])).unwrap();
    }

    fn read(&mut self, revision: Option<Revision>) -> Result<BTreeMap<Bytes, Bytes>, Refusal> {
        let keys = Keys::From(Bytes::new());
        let read = Action::Read { keys: keys.clone(), revision, wanted: Wanted::ALL };
        let Outcome::Ran(mut effects) = self.ask(Operation::Run(vec![read.into()]))? else {
            panic!()
        };
        let Some(Effect::Accessed { mut found, .. }) = effects.pop() else { panic!() };
        while let Some(rest) = found.rest.take() {
            let Outcome::Scanned(more) =
                self.ask(Operation::Scan(Scan { keys: keys.clone(), rest }))?
            else {
                panic!()
            };
            found = Found { items: [found.items, more.items].concat(), ..more };
        }
        Ok(found.items.into_iter().map(|item| (item.key, item.value)).collect())
    }

    fn summary(&mut self) -> Summary {
        let Ok(Outcome::Summary(summary)) = self.ask(Operation::Summarize) else { panic!() };
        summary
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 16, ..Default::default() })]

    #[test]
    fn freeing_history_spares_every_revision_that_can_be_read(
        writes in proptest::collection::vec((0u8..5, proptest::option::weighted(0.8, any::<u8>()), 0u64..60), 400),
    ) {
        let (mut bench, mut model) = (Bench::new(), BTreeMap::new());
        let mut past = BTreeMap::from([(1, model.clone())]);
        for (key, value, back) in writes {
            let (key, value) = (Bytes::from(vec![key]), value.map(|byte| Bytes::from(vec![byte])));
            bench.write(key.clone(), value.clone(), 0);
            match value {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
            let Summary { revision, compacted, .. } = bench.summary();
            past.insert(revision, model.clone());
            let earlier = revision.saturating_sub(back).max(1);
            let expected = if earlier < compacted { Err(Refusal::Compacted(compacted)) } else { Ok(past[&earlier].clone()) };
            prop_assert_eq!(bench.read(Some(earlier)), expected);
            if back % 20 == 0 {
                bench.ask(Operation::Compact(earlier)).ok();
            }
            bench.leap(20_000);
        }
    }
}

/// Replicas of two releases must agree, so the ends of these digests can never change.
#[test]
fn the_same_writes_leave_the_same_state_in_every_release() {
    let (mut bench, mut digests) = (Bench::new(), Vec::new());
    let key = |number: usize| {
        let bytes = if number.is_multiple_of(40) { 7000 } else { 4 };
        format!("{:.<bytes$}", number * 7919 % 2000)
    };
    bench.ask(Operation::Grant { id: 5, ttl_seconds: 30 }).unwrap();
    for number in 0..3000 {
        bench.write(key(number), Some(number.to_string().into()), [5, 5, 0][number % 3]);
    }
    digests.push(bench.state.digest().0[24..].to_vec());
    (0..1900).for_each(|number| bench.write(key(number), None, 0));
    bench.ask(Operation::Compact(4900)).unwrap();
    bench.wait(90);
    digests.push(bench.state.digest().0[24..].to_vec());
    assert_eq!(
        digests,
        [[108, 211, 0, 119, 243, 147, 131, 44], [80, 114, 103, 195, 11, 26, 83, 20]]
    );
}

#[test]
fn history_is_compacted_by_its_age_and_gives_its_room_back() {
    let mut bench = Bench::new();
    bench.ask(Operation::KeepHistory(100)).unwrap();
    for value in [Some("old".into()), Some("new".into()), None] {
        (0..500).for_each(|key| bench.write(format!("{key}"), value.clone(), 0));
    }
    bench.write("kept", Some("".into()), 0);
    bench.wait(100);
    assert_eq!(bench.read(Some(501)).unwrap().len(), 500);
    bench.wait(1);
    assert_eq!(bench.read(Some(1501)), Err(Refusal::Compacted(1502)));
    bench.wait(65);
    assert_eq!(
        (bench.read(None).unwrap().len(), bench.summary().used_bytes, slots(&bench.state)),
        (1, 68, 5)
    );

    bench.ask(Operation::KeepHistory(0)).unwrap();
    bench.write("kept", None, 0);
    bench.leap(1);
    bench.leap(1 << 40);
    assert_eq!(bench.read(Some(1502)).unwrap().len(), 1);
}

#[test]
fn history_does_not_age_by_a_leap_of_the_agreed_time() {
    let mut bench = Bench::new();
    bench.ask(Operation::KeepHistory(100)).unwrap();
    for value in ["old", "new", "newer"] {
        bench.write("key", Some(value.into()), 0);
    }
    let whole = bench.summary().used_bytes;
    bench.wait(1);
    bench.leap(86_400_000);
    bench.wait(99);
    assert_eq!(bench.read(Some(2)).unwrap().len(), 1);
    bench.wait(1);
    assert_eq!(bench.read(Some(2)), Err(Refusal::Compacted(4)));

    bench.leap(86_400_000);
    bench.wait(59);
    assert_eq!(bench.summary().used_bytes, whole);
    bench.wait(1);
    assert!(bench.summary().used_bytes < whole);

    let at_rest = bench.state.digest();
    bench.wait(30);
    assert_eq!(bench.state.digest(), at_rest);
}

#[test]
fn a_lease_lasts_its_time_however_the_agreed_time_lags_or_leaps() {
    let mut bench = Bench::new();
    bench.ask(Operation::Grant { id: 7, ttl_seconds: 10 }).unwrap();
    (0..100).for_each(|key| {
        bench.write(format!("{key}"), Some("".into()), if key > 0 { 7 } else { 0 })
    });
    // The renewal comes first after an outage of a day. Then come the readings from its start.
    bench.wait(9);
    bench.ask(Operation::Renew(7)).unwrap();
    bench.wait(2);
    bench.leap(86_400_000);
    bench.wait(10);
    assert_eq!(bench.read(None).unwrap().len(), 100);
    bench.wait(1);
    assert_eq!((bench.read(None).unwrap().len(), bench.summary().revision), (1, 102));
    assert_eq!(bench.ask(Operation::Renew(7)), Err(Refusal::NoSuchLease));

    let at_rest = bench.state.digest();
    bench.wait(5);
    assert_eq!(bench.state.digest(), at_rest);
}

#[test]
fn a_program_that_would_hold_all_others_up_is_refused() {
    let mut bench = Bench::new();
    bench.write("long", Some(vec![0; 1 << 20].into()), 0);
    let before = bench.state.digest();
    let operand = Operand::Value(Bytes::new());
    let comparison =
        Comparison { keys: Keys::From(Bytes::new()), relation: Relation::Greater, operand };
    let copy = Action::Put { key: "long".into(), value: None, lease: None, with_previous: false };
    for program in [vec![Action::Test(vec![comparison; 300]).into()], vec![copy.into(); 70]] {
        assert_eq!(bench.ask(Operation::Run(program)), Err(Refusal::TooCostly));
    }
    assert_eq!(bench.state.digest(), before);
}

#[test]
fn long_answers_come_in_pieces_and_a_watcher_lets_only_whole_revisions_out() {
    let mut bench = Bench::new();
    bench.ask(Operation::Grant { id: 7, ttl_seconds: 10 }).unwrap();
    (0..3000).for_each(|key| bench.write(format!("{key:0200}"), Some("".into()), 7));
    assert_eq!(bench.read(None).unwrap().len(), 3000);
    let Ok(Outcome::Lease(lease)) =
        bench.ask(Operation::Inspect { id: 7, keys_after: Some(Bytes::new()) })
    else {
        panic!()
    };
    assert!(lease.has_more_keys && lease.keys.is_sorted());
    bench.ask(Operation::Revoke(7)).unwrap();

    let (mut watcher, mut told) =
        (Watcher::new(Watch::new(Keys::From(Bytes::new()), Some(3000))), Vec::new());
    while watcher.through() < 3002 {
        let (Answer { outcome: Ok(Outcome::Events(events)), .. }, Some(next)) =
            bench.answer(watcher.ask(Revision::MAX))
        else {
            panic!()
        };
        told.push(watcher.take(events, &next).unwrap().len());
    }
    assert!(told.len() > 10);
    told.retain(|events| *events > 0);
    assert_eq!(told, [2, 3000]);
}

#[test]
fn history_is_freed_across_the_revisions_that_a_restore_has_skipped() {
    let mut bench = Bench::new();
    for value in ["old", "kept"] {
        bench.write("a", Some(value.into()), 0);
    }
    let mut regime = SystemState::default();
    super::skip_revisions(&mut Transaction::new(&mut bench.state, &mut regime, 1, bench.time));
    let first = bench.time * 1000;
    assert_eq!(bench.read(Some(3)), Err(Refusal::Compacted(first)));
    assert_eq!(bench.read(Some(first)).unwrap()["a".as_bytes()], "kept");

    bench.write("a", None, 0);
    bench.write("b", Some("new".into()), 0);
    bench.ask(Operation::Compact(first + 2)).unwrap();
    bench.wait(130);
    let Ok(Outcome::Summary(summary)) = bench.ask(Operation::Summarize) else { panic!() };
    assert_eq!((summary.revision, summary.used_bytes), (first + 2, 4 + 64));
}
