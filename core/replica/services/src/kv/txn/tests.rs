//! What takes agreed time, exact interleavings or a limit. The cluster tests have the anomalies.

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troika_execution::{Service, SystemState, Transaction};
use troika_operations::kv::{self, Action, Keys};
use troika_operations::site::{self, Access, Administration, Grant};
use troika_operations::txn::*;
use troika_store::State as Store;
use troika_wire::Tag;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{IdempotencyKey, Request};

use crate::Site;
use crate::tests::slots;

const OWNER: Tag = Tag([1; 32]);
const MODES: [Mode; 2] = [Mode::Optimistic, Mode::Pessimistic];

struct Replica {
    store: Store,
    regime: SystemState,
    time: u64,
    token: Tag,
    is_keyed: bool,
}

fn get(key: &str) -> Step {
    Step::Get { key: key.to_owned().into(), for_update: false }
}

fn put(key: &str, value: impl Into<Bytes>) -> Step {
    Step::Put { key: key.to_owned().into(), value: value.into() }
}

fn range(prefix: &str, limit: u32) -> Step {
    Step::Range { keys: Keys::with_prefix(prefix.to_owned().into()), limit, for_update: false }
}

impl Replica {
    fn at_level(level: u32) -> Self {
        let (mut store, mut regime) = (Store::in_memory().unwrap(), SystemState::default());
        Transaction::new(&mut store, &mut regime, 0, 0).raise_level(level);
        Self { store, regime, time: 1 << 40, token: OWNER, is_keyed: false }
    }

    fn new() -> Self {
        Self::at_level(TXN_LEVEL)
    }

    fn send(&mut self, operation: impl Into<site::Operation>) -> site::Answer {
        let mut transaction = Transaction::new(&mut self.store, &mut self.regime, 1, self.time);
        let request = Request::new(Some(self.token), encode(&operation.into()));
        let once = IdempotencyKey { key: Default::default(), fingerprint: Default::default() };
        let request = Request { once: self.is_keyed.then(|| once.into()), ..request };
        decode(&Site::new(OWNER).execute(&request, &mut transaction).body).unwrap()
    }

    fn ask(&mut self, operation: Operation) -> Answer {
        let before = self.store.clone();
        let site::Answer::Txn(answer) = self.send(operation) else { panic!() };
        assert!(answer.is_ok() || self.store.digest() == before.digest(), "a refusal has written");
        answer
    }

    fn try_begin(&mut self, mode: Mode, retry_of: Option<Id>) -> Result<Id, Refusal> {
        let subject = Subject::New(Begin { mode, idle_seconds: 30, retry_of, salt: 7 });
        let begun = self.ask(Operation::Work(Work { subject, steps: vec![], then: Then::GoOn }))?;
        let Outcome::Is(id, State::Open, _) = begun else { panic!("{begun:?}") };
        Ok(id)
    }

    fn begin(&mut self, mode: Mode) -> Id {
        self.try_begin(mode, None).unwrap()
    }

    fn work(&mut self, id: Id, steps: &[Step], then: Then) -> Answer {
        self.ask(Operation::Work(Work { subject: Subject::Known(id), steps: steps.into(), then }))
    }

    /// Nothing if it is blocked.
    fn reach(&mut self, id: Id, steps: &[Step], then: Then) -> Option<State> {
        match self.work(id, steps, then).unwrap() {
            Outcome::Is(_, state, _) => Some(state),
            _ => None,
        }
    }

    #[track_caller]
    fn take(&mut self, id: Id, steps: &[Step]) -> Vec<Finding> {
        match self.work(id, steps, Then::GoOn) {
            Ok(Outcome::Is(_, State::Open, findings)) => findings,
            other => panic!("{other:?}"),
        }
    }

    fn commits(&mut self, id: Id) -> bool {
        matches!(self.reach(id, &[], Then::Commit), Some(State::Committed(_)))
    }

    fn state(&mut self, id: Id) -> Result<State, Refusal> {
        let Outcome::Is(_, state, _) = self.ask(Operation::Inspect(id))? else { panic!() };
        Ok(state)
    }

    fn list(&mut self) -> Listing {
        let Ok(Outcome::Listing(listing)) = self.ask(Operation::List) else { panic!() };
        listing
    }

    fn ordinary(
        &mut self,
        operation: kv::Operation,
        age: Option<Age>,
    ) -> Result<kv::Outcome, kv::Refusal> {
        let again = age.map(|age| site::Operation::KvAgain(age, operation.clone().into()));
        let site::Answer::Kv(answer) = self.send(again.unwrap_or(operation.into())) else {
            panic!()
        };
        answer.outcome
    }

    fn write(&mut self, key: &str, lease: i64, age: Option<Age>) -> Result<(), kv::Refusal> {
        let (key, value) = (key.to_owned().into(), Some("plain".into()));
        let put = Action::Put { key, value, lease: Some(lease), with_previous: false };
        self.ordinary(kv::Operation::Run(vec![put.into()]), age).map(drop)
    }

    fn leap(&mut self, ms: u64) {
        self.time += ms;
        Site::new(OWNER).tend(&mut Transaction::new(
            &mut self.store,
            &mut self.regime,
            1,
            self.time,
        ));
    }

    fn wait(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.leap(1000));
    }

    fn add_token(&mut self, byte: u8, access: Access, prefix: &str) -> Tag {
        let (name, keys) = (format!("t{byte}"), Some(prefix.to_owned().into()));
        let grant = Grant { name, access, host: None, pages: None, keys, app: None };
        let order = Administration::AddToken(Tag([byte; 32]), grant);
        assert_eq!(self.send(site::Operation::Administer(order)), site::Answer::Created);
        Tag([byte; 32])
    }
}

#[test]
fn below_its_level_it_answers_as_a_release_that_does_not_know_it() {
    let mut replica = Replica::at_level(TXN_LEVEL - 1);
    let again = site::Operation::KvAgain(0, kv::Operation::Summarize.into());
    for operation in [Operation::List.into(), again] {
        assert_eq!(replica.send(operation), site::Answer::Refused(site::Refusal::Malformed));
    }
    replica.wait(3);
    assert_eq!(slots(&replica.store), 0);
}

#[test]
fn of_two_that_cross_the_older_goes_on_and_the_retry_keeps_its_age() {
    let mut replica = Replica::new();
    let [old, young, third] = [(); 3].map(|()| replica.begin(Mode::Pessimistic));
    replica.take(old, &[put("a", "")]);
    replica.take(young, &[get("b")]);
    assert_eq!(replica.reach(young, &[put("a", "")], Then::GoOn), None);
    replica.take(old, &[put("b", "")]);
    assert_eq!(replica.state(young), Ok(State::Aborted(Cause::Preempted)));
    assert!(replica.commits(old));

    replica.take(third, &[get("a"), put("a", "")]);
    let retry = replica.try_begin(Mode::Pessimistic, Some(young)).unwrap();
    replica.take(retry, &[put("a", "")]);
    assert_eq!(replica.state(third), Ok(State::Aborted(Cause::Preempted)));

    assert!(replica.commits(retry));
    let holder = replica.begin(Mode::Pessimistic);
    replica.take(holder, &[put("a", "")]);
    for spent in [young, retry] {
        let greedy = replica.try_begin(Mode::Pessimistic, Some(spent)).unwrap();
        assert_eq!(replica.reach(greedy, &[put("a", "")], Then::GoOn), None);
    }
}

#[test]
fn an_older_one_passes_a_younger_one_that_has_not_read_what_it_writes() {
    let for_update = Step::Get { key: "k".into(), for_update: true };
    let write = put("k", "young");
    let cases = [
        (put("k", "old"), vec![write.clone()]),
        (get("k"), vec![write.clone()]),
        (range("k", 9), vec![for_update, write]),
    ];
    for ((olds, youngs), then) in
        cases.iter().flat_map(|case| [(case, Then::Prepare), (case, Then::Commit)])
    {
        let mut replica = Replica::new();
        let [old, young] = [(); 2].map(|()| replica.begin(Mode::Pessimistic));
        replica.take(young, youngs);
        let found = replica.take(old, std::slice::from_ref(olds));
        assert!(!format!("{found:?}").contains("young"), "{found:?}");
        assert_eq!(replica.reach(young, &[], then), None);
        assert!(replica.commits(old) && replica.commits(young) && !replica.list().has_locks);
        let last = replica.begin(Mode::Optimistic);
        assert_eq!(replica.take(last, &[get("k")]), [Finding::Value(Some("young".into()))]);
    }
}

#[test]
fn one_that_has_been_passed_still_loses_what_it_has_read() {
    for read in [get("k"), range("k", 9)] {
        let mut replica = Replica::new();
        let [old, young] = [(); 2].map(|()| replica.begin(Mode::Pessimistic));
        replica.take(young, &[read, put("k", "")]);
        replica.take(old, &[get("k")]);
        assert_eq!(replica.state(young), Ok(State::Open));
        replica.take(old, &[put("k", "")]);
        assert_eq!(replica.state(young), Ok(State::Aborted(Cause::Preempted)));
    }
}

#[test]
fn a_backup_has_nothing_of_one_that_is_open_or_aborted() {
    let mut replica = Replica::new();
    let [open, aborted] = MODES.map(|mode| replica.begin(mode));
    replica.take(aborted, &[range("r", 1), put("a", "")]);
    replica.take(open, &[range("s", 1), put("b", "")]);
    replica.ask(Operation::Abort(aborted)).unwrap();
    assert_eq!(replica.reach(open, &[], Then::Prepare), Some(State::Prepared));
    let mut transaction = Transaction::new(&mut replica.store, &mut replica.regime, 1, 0);
    let cursor = transaction.begin_export(0).unwrap();
    assert_eq!(transaction.export(cursor).unwrap().0.len(), 0);
}

#[test]
fn waiters_queue_by_age_and_a_blocked_request_has_done_nothing() {
    let mut replica = Replica::new();
    let ids @ [reader, writer, late] = [(); 3].map(|()| replica.begin(Mode::Pessimistic));
    replica.take(reader, &[get("k")]);
    assert_eq!(replica.reach(writer, &[put("other", "x"), put("k", "w")], Then::GoOn), None);
    // It could share the reader's lock, but then the writer might never get it.
    assert_eq!(replica.reach(late, &[get("k")], Then::GoOn), None);
    let listed = replica.list().transactions.into_iter();
    let behind: Vec<_> = listed.map(|one| (one.blocked.map(|it| it.behind), one.writes)).collect();
    assert_eq!(behind, [(None, 0), (Some(ids[0]), 0), (Some(ids[1]), 0)]);

    assert!(replica.commits(reader));
    assert_eq!(replica.reach(late, &[get("k")], Then::GoOn), None);
    replica.take(writer, &[put("k", "w")]);
    assert!(replica.commits(writer));
    let found = replica.take(late, &[get("k"), get("other")]);
    assert_eq!(found, [Finding::Value(Some("w".into())), Finding::Value(None)]);
}

#[test]
fn an_ordinary_write_waits_for_older_locks_and_breaks_younger_ones() {
    let mut replica = Replica::new();
    let old = replica.begin(Mode::Pessimistic);
    replica.take(old, &[range("a/", 9)]);
    assert_eq!(replica.write("b", 0, None), Ok(()));
    let Err(kv::Refusal::Locked(age)) = replica.write("a/new", 0, None) else { panic!() };
    let young = replica.begin(Mode::Pessimistic);
    replica.take(young, &[get("a/new")]);
    assert_eq!(replica.write("a/new", 0, Some(age)), Err(kv::Refusal::Locked(age)));
    assert!(replica.commits(old));
    assert_eq!(replica.write("a/new", 0, Some(age)), Ok(()));
    assert_eq!(replica.state(young), Ok(State::Aborted(Cause::Preempted)));
}

#[test]
fn a_commit_of_many_keys_waits_for_a_range_only_if_one_lies_in_it() {
    let around = ["a", "m", "m0", "z"];
    for inside in [None, Some("m/"), Some("m/x")] {
        for others in [&around[..], &around[..2], &around[2..]] {
            let mut replica = Replica::new();
            let holder = replica.begin(Mode::Pessimistic);
            replica.take(holder, &[range("m/", 9)]);
            let writer = replica.begin(Mode::Optimistic);
            let puts: Vec<_> = others.iter().chain(&inside).map(|key| put(key, "")).collect();
            replica.take(writer, &puts);
            assert_eq!(replica.commits(writer), inside.is_none(), "{inside:?} among {others:?}");
            assert!(replica.commits(holder) && replica.commits(writer));
        }
    }
}

#[test]
fn a_commit_passes_those_who_only_wait() {
    let mut replica = Replica::new();
    let [holder, waiter, quick] = [(); 3].map(|()| replica.begin(Mode::Pessimistic));
    replica.take(holder, &[put("k", "")]);
    assert_eq!(replica.reach(waiter, &[get("k")], Then::GoOn), None);
    assert_eq!(replica.reach(quick, &[put("k", "quick")], Then::Commit), None);
    assert!(replica.commits(holder));
    assert_eq!(replica.reach(quick, &[put("k", "quick")], Then::Commit), Some(State::Committed(3)));
    assert_eq!(replica.take(waiter, &[get("k")]), [Finding::Value(Some("quick".into()))]);
}

#[test]
fn a_snapshot_moves_forward_only_while_all_that_was_read_is_true() {
    let mut replica = Replica::new();
    let ids @ [spared, writer, reader] = [(); 3].map(|()| replica.begin(Mode::Optimistic));
    ids.into_iter()
        .zip(["other", "a", "a"])
        .for_each(|(id, key)| _ = replica.take(id, &[get(key)]));
    ["a", "b"].into_iter().for_each(|key| replica.write(key, 0, None).unwrap());
    let seen = ids.map(|id| replica.take(id, &[get("b")]).pop());
    assert_eq!(seen, [Some("plain".into()), None, None].map(|value| Some(Finding::Value(value))));
    assert_eq!(replica.reach(spared, &[put("c", "")], Then::Commit), Some(State::Committed(4)));
    assert_eq!(
        replica.reach(writer, &[put("c", "")], Then::GoOn),
        Some(State::Aborted(Cause::Outdated))
    );
    assert_eq!(replica.reach(reader, &[], Then::Commit), Some(State::Committed(1)));
}

#[test]
fn only_what_a_page_has_shown_is_guarded() {
    for mode in MODES {
        let mut replica = Replica::new();
        ["a/2", "a/4"].into_iter().for_each(|key| replica.write(key, 0, None).unwrap());
        for (key, is_guarded) in [("a/3", false), ("a/1", true)] {
            let id = replica.begin(mode);
            replica.take(id, &[range("a/", 1), put("b", "")]);
            let both_succeed = replica.write(key, 0, None).is_ok() && replica.commits(id);
            assert_eq!(both_succeed, !is_guarded, "{mode:?} {key}");
        }
    }
}

#[test]
fn nothing_but_its_own_end_keeps_a_prepared_one_from_committing() {
    for mode in MODES {
        let mut replica = Replica::new();
        replica.ordinary(kv::Operation::Grant { id: 5, ttl_seconds: 2 }, None).unwrap();
        replica.write("leased", 5, None).unwrap();
        let bystander = replica.begin(Mode::Pessimistic);
        replica.take(bystander, &[get("leased")]);
        let (older, id) = (replica.begin(Mode::Pessimistic), replica.begin(mode));
        let steps = [get("leased"), range("r/", 9), put("w", "1")];
        assert_eq!(replica.reach(id, &steps, Then::Prepare), Some(State::Prepared));
        for key in ["leased", "r/1", "w"] {
            assert_eq!(replica.reach(older, &[put(key, "")], Then::GoOn), None);
            assert_eq!(replica.write(key, 0, Some(0)), Err(kv::Refusal::Locked(0)));
        }
        assert_eq!(
            replica.work(id, &[put("late", "")], Then::Commit),
            Ok(Outcome::Is(id, State::Prepared, vec![]))
        );
        replica.wait(10);
        assert!(replica.commits(bystander));
        assert_eq!(replica.reach(id, &[], Then::Commit), Some(State::Committed(3)));
        replica.wait(1);
        assert_eq!(replica.take(older, &[get("leased")]), [Finding::Value(None)]);
    }
}

#[test]
fn a_lease_ends_on_time_and_takes_open_locks_on_its_keys_along() {
    let mut replica = Replica::new();
    replica.ordinary(kv::Operation::Grant { id: 5, ttl_seconds: 2 }, None).unwrap();
    replica.write("leased", 5, None).unwrap();
    let ids = MODES.map(|mode| replica.begin(mode));
    ids.into_iter().for_each(|id| _ = replica.take(id, &[get("leased")]));
    replica.wait(5);
    let ends = ids.map(|id| replica.reach(id, &[put("x", "")], Then::Commit));
    assert_eq!(ends, [Cause::Outdated, Cause::Preempted].map(|cause| Some(State::Aborted(cause))));
}

#[test]
fn it_expires_by_agreed_time_but_not_through_an_outage() {
    let mut replica = Replica::new();
    let [abandoned, busy] = [(); 2].map(|()| replica.begin(Mode::Pessimistic));
    replica.take(abandoned, &[put("a", "")]);
    replica.leap(86_400_000);
    replica.wait(30);
    assert_eq!(replica.state(abandoned), Ok(State::Open));
    for _ in 0..57 {
        replica.take(busy, &[]);
        replica.wait(10);
        assert_eq!(replica.state(abandoned), Ok(State::Aborted(Cause::Idle)));
    }
    assert_eq!(replica.state(busy), Ok(State::Open));
    replica.wait(3);
    assert_eq!(replica.state(busy), Ok(State::Aborted(Cause::TooOld)));
    assert_eq!(replica.write("a", 0, None), Ok(()));
}

#[test]
fn an_outcome_is_kept_for_an_hour_and_then_nothing_is_left() {
    let mut replica = Replica::new();
    let mut ids = Vec::new();
    for number in 0..64 {
        let id = *ids.push_mut(replica.begin(MODES[number % 2]));
        let puts = (0..40).map(|key| put(&key.to_string(), "value"));
        replica.take(
            id,
            &puts
                .chain([range("r", 1), get("g"), Step::Delete { key: "7".into() }])
                .collect::<Vec<_>>(),
        );
        replica.reach(id, &[], if number % 4 < 2 { Then::Prepare } else { Then::GoOn });
        replica.ask(Operation::Abort(id)).unwrap();
    }
    replica.leap(86_400_000);
    replica.wait(3600);
    assert_eq!(replica.state(ids[0]), Ok(State::Aborted(Cause::Requested)));
    assert_eq!(replica.state(Id { salt: 8, ..ids[0] }), Err(Refusal::Unknown));
    replica.wait(1);
    assert_eq!(replica.state(ids[63]), Err(Refusal::Unknown));
    assert_eq!(
        slots(&replica.store),
        2,
        "only the tally and the lock table's last node number may stay"
    );
    let resting = replica.store.digest();
    replica.wait(5);
    assert_eq!(replica.store.digest(), resting);
}

#[test]
fn a_deletion_that_compaction_has_freed_is_not_overlooked() {
    let mut replica = Replica::new();
    replica.write("a", 0, None).unwrap();
    let ids = [(); 2].map(|()| replica.begin(Mode::Optimistic));
    ids.into_iter().for_each(|id| _ = replica.take(id, &[get("a")]));
    let delete = Action::Delete { keys: Keys::One("a".into()), with_previous: false };
    replica.ordinary(kv::Operation::Run(vec![delete.into()]), None).unwrap();
    replica.write("b", 0, None).unwrap();
    replica.ordinary(kv::Operation::Compact(4), None).unwrap();
    for _ in 0..7 {
        ids.into_iter().for_each(|id| _ = replica.take(id, &[]));
        replica.wait(10);
    }
    let compacted = Some(State::Aborted(Cause::Compacted));
    assert_eq!(replica.reach(ids[0], &[put("c", "")], Then::Commit), compacted);
    assert_eq!(replica.reach(ids[1], &[get("a")], Then::GoOn), compacted);
}

#[test]
fn a_token_reaches_only_its_own_keys_and_transactions() {
    let mut replica = Replica::new();
    let forbidden = Some(Refusal::Store(kv::Refusal::Forbidden));
    let (writer, reader) =
        (replica.add_token(2, Access::Write, "/app/"), replica.add_token(3, Access::Read, ""));
    replica.token = writer;
    let [open, ended] = [(); 2].map(|()| replica.begin(Mode::Pessimistic));
    replica.take(open, &[put("/app/a", ""), range("/app/", 1)]);
    assert!(replica.commits(ended));
    for step in [get("/b"), put("/apple", ""), range("/", 1)] {
        assert_eq!(replica.work(open, &[step], Then::GoOn).err(), forbidden);
    }
    assert_eq!(
        [Operation::List, Operation::Evict(open)].map(|one| replica.ask(one).err()),
        [forbidden; 2]
    );

    replica.token = reader;
    assert_eq!(
        [open, ended].map(|id| replica.ask(Operation::Abort(id)).err()),
        [Some(Refusal::Unknown); 2]
    );
    assert_eq!(replica.try_begin(Mode::Pessimistic, None).err(), forbidden);
    let own = replica.begin(Mode::Optimistic);
    replica.take(own, &[get("/app/a")]);
    assert_eq!(replica.work(own, &[put("/x", "")], Then::GoOn).err(), forbidden);
    assert_eq!(replica.work(own, &[], Then::Prepare).err(), forbidden);
    assert!(replica.commits(own));

    replica.token = OWNER;
    assert_eq!(replica.list().transactions[0].token.as_deref(), Some("t2"));
    assert_eq!(replica.work(open, &[], Then::Commit).err(), forbidden);
    assert_eq!(
        replica.ask(Operation::Abort(open)),
        Ok(Outcome::Is(open, State::Aborted(Cause::Evicted), vec![]))
    );
}

#[test]
fn a_request_over_a_limit_is_refused_and_the_transaction_goes_on() {
    let over = |limit| Err(Refusal::Over(limit));
    for mode in MODES {
        let mut replica = Replica::new();
        let (id, long) = (replica.begin(mode), Bytes::from(vec![0; 1 << 20]));
        (0..15).for_each(|key| _ = replica.take(id, &[put(&format!("long{key}"), long.clone())]));
        assert_eq!(replica.work(id, &[put("more", long.clone())], Then::GoOn), over(Limit::Bytes));
        assert_eq!(
            replica.work(id, &[get("long0"), get("long1")], Then::GoOn),
            over(Limit::AnswerBytes)
        );
        replica.take(id, &(15..10_000).map(|key| get(&key.to_string())).collect::<Vec<_>>());
        assert_eq!(replica.work(id, &[get("more")], Then::GoOn), over(Limit::Keys));
        let wide = |number: usize| range(&format!("{number}{}", "x".repeat(60_000)), 1);
        replica.take(id, &[wide(0), wide(1)]);
        assert_eq!(replica.work(id, &[wide(2)], Then::GoOn), over(Limit::Ranges));
        assert!(replica.commits(id));
    }

    let mut replica = Replica::new();
    replica.token = replica.add_token(2, Access::Read, "");
    (0..1024).for_each(|_| _ = replica.begin(Mode::Optimistic));
    assert_eq!(replica.try_begin(Mode::Optimistic, None), Err(Refusal::Over(Limit::Open)));
    replica.token = OWNER;
    replica.begin(Mode::Optimistic);
    replica.wait(33);
    assert_eq!(replica.list().open, 0);
}

#[test]
fn a_short_request_cannot_make_the_others_wait_for_long() {
    let (mut replica, long) = (Replica::new(), Bytes::from(vec![0; 1 << 20]));
    let reader = replica.begin(Mode::Optimistic);
    replica.take(reader, &[get("snapshot")]);
    for _ in 0..2 {
        let writer = replica.begin(Mode::Optimistic);
        replica.reach(writer, &[put("p/new", long.clone())], Then::Commit);
    }
    let (holder, locker) = (replica.begin(Mode::Pessimistic), replica.begin(Mode::Pessimistic));
    replica.take(holder, &(0..5000).map(|key| get(&format!("q/{key}"))).collect::<Vec<_>>());
    for (id, prefix) in [(reader, "p/"), (locker, "q/")] {
        assert_eq!(
            replica.work(id, &vec![range(prefix, 1); 1000], Then::GoOn),
            Err(Refusal::Over(Limit::Effort))
        );
        replica.take(id, &[range(prefix, 1)]);
    }
}

#[test]
fn long_answers_that_are_kept_for_retries_have_their_room() {
    let mut replica = Replica::new();
    let id = replica.begin(Mode::Optimistic);
    replica.take(id, &[put("long", vec![0; 1 << 20])]);
    replica.is_keyed = true;
    (0..1024).for_each(|_| _ = replica.take(id, &[get("long")]));
    assert_eq!(
        replica.work(id, &[get("long")], Then::GoOn),
        Err(Refusal::Over(Limit::KeptAnswers))
    );
    replica.take(id, &[put("short", "")]);
    replica.is_keyed = false;
    replica.take(id, &[get("long")]);
}

#[test]
fn a_full_store_refuses_a_commit_that_puts_and_takes_one_that_deletes() {
    let mut replica = Replica::new();
    let change = site::SettingsChange { storage_bytes: Some(1 << 20), ..Default::default() };
    replica.send(site::Operation::Administer(Administration::ChangeSettings(change)));
    let id = replica.begin(Mode::Optimistic);
    replica.take(id, &[put("long", vec![0; 1 << 20])]);
    assert_eq!(replica.work(id, &[], Then::Commit), Err(Refusal::Store(kv::Refusal::Full)));
    replica.take(id, &[Step::Delete { key: "long".into() }]);
    assert!(replica.commits(id));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

    #[test]
    fn pages_show_the_stored_keys_under_its_own_writes(
        rounds in proptest::collection::vec(proptest::collection::vec((0u8..120, any::<Option<u8>>()), 0..150), 3),
        limit in 1u32..70,
        is_optimistic: bool,
    ) {
        let (mut replica, mut model) = (Replica::new(), BTreeMap::new());
        for writes in rounds {
            let id = replica.begin(MODES[usize::from(!is_optimistic)]);
            for (key, value) in writes {
                let (key, value) = (Bytes::from(vec![key]), value.map(|byte| Bytes::from(vec![byte])));
                model.remove(&key);
                model.extend(value.clone().map(|value| (key.clone(), value)));
                let step = value.map_or(Step::Delete { key: key.clone() }, |value| Step::Put { key, value });
                replica.take(id, &[step, get("\x40")]);
            }
            let (mut seen, mut from) = (Vec::new(), Some(Bytes::new()));
            while let Some(start) = from {
                let step = Step::Range { keys: Keys::From(start), limit, for_update: false };
                let Some(Finding::Page { entries, after }) = replica.take(id, &[step]).pop() else { panic!() };
                prop_assert!(entries.len() <= limit as usize);
                seen.extend(entries);
                from = after.as_deref().map(kv::key_after);
            }
            prop_assert_eq!(seen, Vec::from_iter(model.clone()));
            prop_assert!(replica.commits(id) && !replica.list().has_locks);
        }
    }
}
