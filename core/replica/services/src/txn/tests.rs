//! Tests that need agreed time, exact interleavings or a limit. The cluster tests cover isolation
//! anomalies.

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::prelude::*;
use troika_execution::Transaction;
use troika_operations::auth::{Access, TokenGrant};
use troika_operations::kv::{self, KeySelector, KvAction};
use troika_operations::settings::{SettingsChange, SettingsOperation};
use troika_operations::txn::*;
use troika_operations::{ClientOperation, Response};
use troika_wire::envelope::Credential;

use crate::tests::{OWNER, TestReplica};

const MODES: [TxnMode; 2] = [TxnMode::Optimistic, TxnMode::Pessimistic];

struct Transactions;
type Fixture = TestReplica<Transactions>;

fn get(key: &str) -> TxnStep {
    TxnStep::Get { key: key.to_owned().into(), for_update: false }
}

fn put(key: &str, value: impl Into<Bytes>) -> TxnStep {
    TxnStep::Put { key: key.to_owned().into(), value: value.into() }
}

fn range(prefix: &str, limit: u32) -> TxnStep {
    TxnStep::Range {
        keys: KeySelector::with_prefix(prefix.to_owned().into()),
        limit,
        for_update: false,
    }
}

impl Fixture {
    fn request(&mut self, operation: TxnOperation) -> TxnResponse {
        let Response::Txn(response) = self.send(operation) else { panic!() };
        response
    }

    fn try_begin(&mut self, mode: TxnMode, retry_of: Option<TxnId>) -> Result<TxnId, TxnError> {
        let target = TxnTarget::New(TxnOptions { mode, idle_seconds: 30, retry_of, salt: 7 });
        let begun = self.request(TxnOperation::Run(TxnRequest {
            target,
            steps: vec![],
            then: AfterSteps::KeepOpen,
        }))?;
        let TxnOutcome::Status(id, TxnState::Open, _) = begun else { panic!("{begun:?}") };
        Ok(id)
    }

    fn begin(&mut self, mode: TxnMode) -> TxnId {
        self.try_begin(mode, None).unwrap()
    }

    fn work(&mut self, id: TxnId, steps: &[TxnStep], then: AfterSteps) -> TxnResponse {
        self.request(TxnOperation::Run(TxnRequest {
            target: TxnTarget::Existing(id),
            steps: steps.into(),
            then,
        }))
    }

    /// Returns `None` if the request is blocked.
    fn state_after(&mut self, id: TxnId, steps: &[TxnStep], then: AfterSteps) -> Option<TxnState> {
        match self.work(id, steps, then).unwrap() {
            TxnOutcome::Status(_, state, _) => Some(state),
            _ => None,
        }
    }

    #[track_caller]
    fn run_steps(&mut self, id: TxnId, steps: &[TxnStep]) -> Vec<TxnStepResult> {
        match self.work(id, steps, AfterSteps::KeepOpen) {
            Ok(TxnOutcome::Status(_, TxnState::Open, results)) => results,
            other => panic!("{other:?}"),
        }
    }

    fn commits(&mut self, id: TxnId) -> bool {
        matches!(self.state_after(id, &[], AfterSteps::Commit), Some(TxnState::Committed(_)))
    }

    fn state(&mut self, id: TxnId) -> Result<TxnState, TxnError> {
        let TxnOutcome::Status(_, state, _) = self.request(TxnOperation::Inspect(id))? else {
            panic!()
        };
        Ok(state)
    }

    fn list(&mut self) -> TxnListing {
        let Ok(TxnOutcome::Listing(listing)) = self.request(TxnOperation::List) else { panic!() };
        listing
    }

    fn ordinary(
        &mut self,
        operation: kv::KvOperation,
        age: Option<TxnAge>,
    ) -> Result<kv::KvOutcome, kv::KvError> {
        let Response::Kv(response) = self.send(ClientOperation::kv_with_age(operation, age)) else {
            panic!()
        };
        response.outcome
    }

    fn write(&mut self, key: &str, lease: i64, age: Option<TxnAge>) -> Result<(), kv::KvError> {
        let (key, value) = (key.to_owned().into(), Some("plain".into()));
        let put = KvAction::Put { key, value, lease: Some(lease), with_previous: false };
        self.ordinary(kv::KvOperation::Run(vec![put.into()]), age).map(drop)
    }

    fn add_token(&mut self, byte: u8, access: Access, prefix: &str) -> Option<Credential> {
        let (name, keys) = (format!("t{byte}"), Some(prefix.to_owned().into()));
        let grant = TokenGrant {
            name,
            access,
            host: None,
            pages: None,
            keys,
            app: None,
            certificate: None,
        };
        self.add_grant(byte, grant)
    }
}

#[test]
fn the_older_transaction_wins_a_deadlock_and_a_retry_keeps_its_age() {
    let mut replica = Fixture::new();
    let [old, young, third] = [(); 3].map(|()| replica.begin(TxnMode::Pessimistic));
    replica.run_steps(old, &[put("a", "")]);
    replica.run_steps(young, &[get("b")]);
    assert_eq!(replica.state_after(young, &[put("a", "")], AfterSteps::KeepOpen), None);
    replica.run_steps(old, &[put("b", "")]);
    assert_eq!(replica.state(young), Ok(TxnState::Aborted(AbortReason::Preempted)));
    assert!(replica.commits(old));

    replica.run_steps(third, &[get("a"), put("a", "")]);
    let retry = replica.try_begin(TxnMode::Pessimistic, Some(young)).unwrap();
    replica.run_steps(retry, &[put("a", "")]);
    assert_eq!(replica.state(third), Ok(TxnState::Aborted(AbortReason::Preempted)));

    assert!(replica.commits(retry));
    let holder = replica.begin(TxnMode::Pessimistic);
    replica.run_steps(holder, &[put("a", "")]);
    for spent in [young, retry] {
        let greedy = replica.try_begin(TxnMode::Pessimistic, Some(spent)).unwrap();
        assert_eq!(replica.state_after(greedy, &[put("a", "")], AfterSteps::KeepOpen), None);
    }
}

#[test]
fn an_older_transaction_overtakes_a_younger_one_that_has_not_read_its_writes() {
    let for_update = TxnStep::Get { key: "k".into(), for_update: true };
    let write = put("k", "young");
    let cases = [
        (put("k", "old"), vec![write.clone()]),
        (get("k"), vec![write.clone()]),
        (range("k", 9), vec![for_update, write]),
    ];
    for ((olds, youngs), then) in
        cases.iter().flat_map(|case| [(case, AfterSteps::Prepare), (case, AfterSteps::Commit)])
    {
        let mut replica = Fixture::new();
        let [old, young] = [(); 2].map(|()| replica.begin(TxnMode::Pessimistic));
        replica.run_steps(young, youngs);
        let found = replica.run_steps(old, std::slice::from_ref(olds));
        assert!(!format!("{found:?}").contains("young"), "{found:?}");
        assert_eq!(replica.state_after(young, &[], then), None);
        assert!(replica.commits(old) && replica.commits(young) && !replica.list().has_locks);
        let last = replica.begin(TxnMode::Optimistic);
        assert_eq!(
            replica.run_steps(last, &[get("k")]),
            [TxnStepResult::Value(Some("young".into()))]
        );
    }
}

#[test]
fn an_overtaken_transaction_aborts_if_its_reads_are_overwritten() {
    for read in [get("k"), range("k", 9)] {
        let mut replica = Fixture::new();
        let [old, young] = [(); 2].map(|()| replica.begin(TxnMode::Pessimistic));
        replica.run_steps(young, &[read, put("k", "")]);
        replica.run_steps(old, &[get("k")]);
        assert_eq!(replica.state(young), Ok(TxnState::Open));
        replica.run_steps(old, &[put("k", "")]);
        assert_eq!(replica.state(young), Ok(TxnState::Aborted(AbortReason::Preempted)));
    }
}

#[test]
fn a_backup_excludes_open_and_aborted_transactions() {
    let mut replica = Fixture::new();
    let [open, aborted] = MODES.map(|mode| replica.begin(mode));
    replica.run_steps(aborted, &[range("r", 1), put("a", "")]);
    replica.run_steps(open, &[range("s", 1), put("b", "")]);
    replica.request(TxnOperation::Abort(aborted)).unwrap();
    assert_eq!(replica.state_after(open, &[], AfterSteps::Prepare), Some(TxnState::Prepared));
    let mut transaction = Transaction::new(&mut replica.state, &mut replica.system_state, 1, 0);
    let cursor = transaction.begin_export(0).unwrap();
    assert_eq!(transaction.export(&cursor).unwrap().0.len(), 0);
}

#[test]
fn waiters_queue_by_age_and_a_blocked_request_has_done_nothing() {
    let mut replica = Fixture::new();
    let ids @ [reader, writer, late] = [(); 3].map(|()| replica.begin(TxnMode::Pessimistic));
    replica.run_steps(reader, &[get("k")]);
    assert_eq!(
        replica.state_after(writer, &[put("other", "x"), put("k", "w")], AfterSteps::KeepOpen),
        None
    );
    // It could share the reader's lock, but then the writer might never get it.
    assert_eq!(replica.state_after(late, &[get("k")], AfterSteps::KeepOpen), None);
    let listed = replica.list().transactions.into_iter();
    let behind: Vec<_> = listed.map(|one| (one.blocked.map(|it| it.behind), one.writes)).collect();
    assert_eq!(behind, [(None, 0), (Some(ids[0]), 0), (Some(ids[1]), 0)]);

    assert!(replica.commits(reader));
    assert_eq!(replica.state_after(late, &[get("k")], AfterSteps::KeepOpen), None);
    replica.run_steps(writer, &[put("k", "w")]);
    assert!(replica.commits(writer));
    let found = replica.run_steps(late, &[get("k"), get("other")]);
    assert_eq!(found, [TxnStepResult::Value(Some("w".into())), TxnStepResult::Value(None)]);
}

#[test]
fn an_ordinary_write_waits_for_older_locks_and_breaks_younger_ones() {
    let mut replica = Fixture::new();
    let old = replica.begin(TxnMode::Pessimistic);
    replica.run_steps(old, &[range("a/", 9)]);
    assert_eq!(replica.write("b", 0, None), Ok(()));
    let Err(kv::KvError::Locked(age)) = replica.write("a/new", 0, None) else { panic!() };
    let young = replica.begin(TxnMode::Pessimistic);
    replica.run_steps(young, &[get("a/new")]);
    assert_eq!(replica.write("a/new", 0, Some(age)), Err(kv::KvError::Locked(age)));
    assert!(replica.commits(old));
    assert_eq!(replica.write("a/new", 0, Some(age)), Ok(()));
    assert_eq!(replica.state(young), Ok(TxnState::Aborted(AbortReason::Preempted)));
}

#[test]
fn a_commit_of_many_keys_waits_for_a_range_only_if_one_lies_in_it() {
    let around = ["a", "m", "m0", "z"];
    for inside in [None, Some("m/"), Some("m/x")] {
        for others in [&around[..], &around[..2], &around[2..]] {
            let mut replica = Fixture::new();
            let holder = replica.begin(TxnMode::Pessimistic);
            replica.run_steps(holder, &[range("m/", 9)]);
            let writer = replica.begin(TxnMode::Optimistic);
            let puts: Vec<_> = others.iter().chain(&inside).map(|key| put(key, "")).collect();
            replica.run_steps(writer, &puts);
            assert_eq!(replica.commits(writer), inside.is_none(), "{inside:?} among {others:?}");
            assert!(replica.commits(holder) && replica.commits(writer));
        }
    }
}

#[test]
fn a_commit_overtakes_waiters() {
    let mut replica = Fixture::new();
    let [holder, waiter, quick] = [(); 3].map(|()| replica.begin(TxnMode::Pessimistic));
    replica.run_steps(holder, &[put("k", "")]);
    assert_eq!(replica.state_after(waiter, &[get("k")], AfterSteps::KeepOpen), None);
    assert_eq!(replica.state_after(quick, &[put("k", "quick")], AfterSteps::Commit), None);
    assert!(replica.commits(holder));
    assert_eq!(
        replica.state_after(quick, &[put("k", "quick")], AfterSteps::Commit),
        Some(TxnState::Committed(3))
    );
    assert_eq!(
        replica.run_steps(waiter, &[get("k")]),
        [TxnStepResult::Value(Some("quick".into()))]
    );
}

#[test]
fn a_snapshot_moves_forward_only_while_all_that_was_read_is_true() {
    let mut replica = Fixture::new();
    let ids @ [spared, writer, reader] = [(); 3].map(|()| replica.begin(TxnMode::Optimistic));
    ids.into_iter()
        .zip(["other", "a", "a"])
        .for_each(|(id, key)| _ = replica.run_steps(id, &[get(key)]));
    ["a", "b"].into_iter().for_each(|key| replica.write(key, 0, None).unwrap());
    let seen = ids.map(|id| replica.run_steps(id, &[get("b")]).pop());
    assert_eq!(
        seen,
        [Some("plain".into()), None, None].map(|value| Some(TxnStepResult::Value(value)))
    );
    assert_eq!(
        replica.state_after(spared, &[put("c", "")], AfterSteps::Commit),
        Some(TxnState::Committed(4))
    );
    assert_eq!(
        replica.state_after(writer, &[put("c", "")], AfterSteps::KeepOpen),
        Some(TxnState::Aborted(AbortReason::Outdated))
    );
    assert_eq!(replica.state_after(reader, &[], AfterSteps::Commit), Some(TxnState::Committed(1)));
}

#[test]
fn only_the_returned_part_of_a_range_is_protected() {
    for mode in MODES {
        let mut replica = Fixture::new();
        ["a/2", "a/4"].into_iter().for_each(|key| replica.write(key, 0, None).unwrap());
        for (key, is_guarded) in [("a/3", false), ("a/1", true)] {
            let id = replica.begin(mode);
            replica.run_steps(id, &[range("a/", 1), put("b", "")]);
            let both_succeed = replica.write(key, 0, None).is_ok() && replica.commits(id);
            assert_eq!(both_succeed, !is_guarded, "{mode:?} {key}");
        }
    }
}

#[test]
fn a_prepared_transaction_cannot_be_preempted() {
    for mode in MODES {
        let mut replica = Fixture::new();
        replica.ordinary(kv::KvOperation::Grant { id: 5, ttl_seconds: 2 }, None).unwrap();
        replica.write("leased", 5, None).unwrap();
        let bystander = replica.begin(TxnMode::Pessimistic);
        replica.run_steps(bystander, &[get("leased")]);
        let (older, id) = (replica.begin(TxnMode::Pessimistic), replica.begin(mode));
        let steps = [get("leased"), range("r/", 9), put("w", "1")];
        assert_eq!(replica.state_after(id, &steps, AfterSteps::Prepare), Some(TxnState::Prepared));
        for key in ["leased", "r/1", "w"] {
            assert_eq!(replica.state_after(older, &[put(key, "")], AfterSteps::KeepOpen), None);
            assert_eq!(replica.write(key, 0, Some(0)), Err(kv::KvError::Locked(0)));
        }
        assert_eq!(
            replica.work(id, &[put("late", "")], AfterSteps::Commit),
            Ok(TxnOutcome::Status(id, TxnState::Prepared, vec![]))
        );
        replica.wait(10);
        assert!(replica.commits(bystander));
        assert_eq!(replica.state_after(id, &[], AfterSteps::Commit), Some(TxnState::Committed(3)));
        replica.wait(1);
        assert_eq!(replica.run_steps(older, &[get("leased")]), [TxnStepResult::Value(None)]);
    }
}

#[test]
fn a_lease_expires_on_time_and_aborts_readers_of_its_keys() {
    let mut replica = Fixture::new();
    replica.ordinary(kv::KvOperation::Grant { id: 5, ttl_seconds: 2 }, None).unwrap();
    replica.write("leased", 5, None).unwrap();
    let ids = MODES.map(|mode| replica.begin(mode));
    ids.into_iter().for_each(|id| _ = replica.run_steps(id, &[get("leased")]));
    replica.wait(5);
    let ends = ids.map(|id| replica.state_after(id, &[put("x", "")], AfterSteps::Commit));
    assert_eq!(
        ends,
        [AbortReason::Outdated, AbortReason::Preempted].map(|cause| Some(TxnState::Aborted(cause)))
    );
}

#[test]
fn a_transaction_expires_by_agreed_time_but_not_during_an_outage() {
    let mut replica = Fixture::new();
    let [abandoned, busy] = [(); 2].map(|()| replica.begin(TxnMode::Pessimistic));
    replica.run_steps(abandoned, &[put("a", "")]);
    replica.advance_time(86_400_000);
    replica.wait(30);
    assert_eq!(replica.state(abandoned), Ok(TxnState::Open));
    for _ in 0..57 {
        replica.run_steps(busy, &[]);
        replica.wait(10);
        assert_eq!(replica.state(abandoned), Ok(TxnState::Aborted(AbortReason::Idle)));
    }
    assert_eq!(replica.state(busy), Ok(TxnState::Open));
    replica.wait(3);
    assert_eq!(replica.state(busy), Ok(TxnState::Aborted(AbortReason::TooOld)));
    assert_eq!(replica.write("a", 0, None), Ok(()));
}

#[test]
fn an_outcome_is_kept_for_an_hour_and_then_nothing_is_left() {
    let mut replica = Fixture::new();
    let mut ids = Vec::new();
    for number in 0..64 {
        let id = *ids.push_mut(replica.begin(MODES[number % 2]));
        let puts = (0..40).map(|key| put(&key.to_string(), "value"));
        replica.run_steps(
            id,
            &puts
                .chain([range("r", 1), get("g"), TxnStep::Delete { key: "7".into() }])
                .collect::<Vec<_>>(),
        );
        replica.state_after(
            id,
            &[],
            if number % 4 < 2 { AfterSteps::Prepare } else { AfterSteps::KeepOpen },
        );
        replica.request(TxnOperation::Abort(id)).unwrap();
    }
    replica.advance_time(86_400_000);
    replica.wait(3600);
    assert_eq!(replica.state(ids[0]), Ok(TxnState::Aborted(AbortReason::Requested)));
    assert_eq!(replica.state(TxnId { salt: 8, ..ids[0] }), Err(TxnError::Unknown));
    replica.wait(1);
    assert_eq!(replica.state(ids[63]), Err(TxnError::Unknown));
    assert_eq!(replica.key_count(), 1, "only the counters may stay");
    let resting = replica.digest();
    replica.wait(5);
    assert_eq!(replica.digest(), resting);
}

#[test]
fn a_deletion_that_compaction_has_freed_is_not_overlooked() {
    let mut replica = Fixture::new();
    replica.write("a", 0, None).unwrap();
    let ids = [(); 2].map(|()| replica.begin(TxnMode::Optimistic));
    ids.into_iter().for_each(|id| _ = replica.run_steps(id, &[get("a")]));
    let delete = KvAction::Delete { keys: KeySelector::One("a".into()), with_previous: false };
    replica.ordinary(kv::KvOperation::Run(vec![delete.into()]), None).unwrap();
    replica.write("b", 0, None).unwrap();
    replica.ordinary(kv::KvOperation::Compact(4), None).unwrap();
    for _ in 0..7 {
        ids.into_iter().for_each(|id| _ = replica.run_steps(id, &[]));
        replica.wait(10);
    }
    let compacted = Some(TxnState::Aborted(AbortReason::Compacted));
    assert_eq!(replica.state_after(ids[0], &[put("c", "")], AfterSteps::Commit), compacted);
    assert_eq!(replica.state_after(ids[1], &[get("a")], AfterSteps::KeepOpen), compacted);
}

#[test]
fn a_token_reaches_only_its_own_keys_and_transactions() {
    let mut replica = Fixture::new();
    let forbidden = Some(TxnError::Store(kv::KvError::Forbidden));
    let (writer, reader) =
        (replica.add_token(2, Access::Write, "/app/"), replica.add_token(3, Access::Read, ""));
    replica.caller = writer;
    let [open, ended] = [(); 2].map(|()| replica.begin(TxnMode::Pessimistic));
    replica.run_steps(open, &[put("/app/a", ""), range("/app/", 1)]);
    assert!(replica.commits(ended));
    for step in [get("/b"), put("/apple", ""), range("/", 1)] {
        assert_eq!(replica.work(open, &[step], AfterSteps::KeepOpen).err(), forbidden);
    }
    assert_eq!(
        [TxnOperation::List, TxnOperation::Evict(open)].map(|one| replica.request(one).err()),
        [forbidden; 2]
    );

    replica.caller = reader;
    assert_eq!(
        [open, ended].map(|id| replica.request(TxnOperation::Abort(id)).err()),
        [Some(TxnError::Unknown); 2]
    );
    assert_eq!(replica.try_begin(TxnMode::Pessimistic, None).err(), forbidden);
    let own = replica.begin(TxnMode::Optimistic);
    replica.run_steps(own, &[get("/app/a")]);
    assert_eq!(replica.work(own, &[put("/x", "")], AfterSteps::KeepOpen).err(), forbidden);
    assert_eq!(replica.work(own, &[], AfterSteps::Prepare).err(), forbidden);
    assert!(replica.commits(own));

    replica.caller = Some(OWNER);
    assert_eq!(replica.list().transactions[0].token.as_deref(), Some("t2"));
    assert_eq!(replica.work(open, &[], AfterSteps::Commit).err(), forbidden);
    assert_eq!(
        replica.request(TxnOperation::Abort(open)),
        Ok(TxnOutcome::Status(open, TxnState::Aborted(AbortReason::Evicted), vec![]))
    );
}

#[test]
fn a_request_over_a_limit_is_refused_and_the_transaction_goes_on() {
    let over = |limit| Err(TxnError::LimitExceeded(limit));
    for mode in MODES {
        let mut replica = Fixture::new();
        let (id, long) = (replica.begin(mode), Bytes::from(vec![0; 1 << 20]));
        (0..15)
            .for_each(|key| _ = replica.run_steps(id, &[put(&format!("long{key}"), long.clone())]));
        assert_eq!(
            replica.work(id, &[put("more", long.clone())], AfterSteps::KeepOpen),
            over(TxnLimit::Bytes)
        );
        assert_eq!(
            replica.work(id, &[get("long0"), get("long1")], AfterSteps::KeepOpen),
            over(TxnLimit::ResponseBytes)
        );
        replica.run_steps(id, &(15..10_000).map(|key| get(&key.to_string())).collect::<Vec<_>>());
        assert_eq!(replica.work(id, &[get("more")], AfterSteps::KeepOpen), over(TxnLimit::Keys));
        let wide = |number: usize| range(&format!("{number}{}", "x".repeat(60_000)), 1);
        replica.run_steps(id, &[wide(0), wide(1)]);
        assert_eq!(replica.work(id, &[wide(2)], AfterSteps::KeepOpen), over(TxnLimit::Ranges));
        assert!(replica.commits(id));
    }

    let mut replica = Fixture::new();
    replica.caller = replica.add_token(2, Access::Read, "");
    (0..1024).for_each(|_| _ = replica.begin(TxnMode::Optimistic));
    assert_eq!(
        replica.try_begin(TxnMode::Optimistic, None),
        Err(TxnError::LimitExceeded(TxnLimit::Open))
    );
    replica.caller = Some(OWNER);
    replica.begin(TxnMode::Optimistic);
    replica.wait(33);
    assert_eq!(replica.list().open, 0);
}

#[test]
fn a_short_request_cannot_make_the_others_wait_for_long() {
    let mut replica = Fixture::new();
    let reader = replica.begin(TxnMode::Optimistic);
    replica.run_steps(reader, &[get("snapshot")]);
    for _ in 0..2 {
        let writer = replica.begin(TxnMode::Optimistic);
        let puts = Vec::from_iter((0..900).map(|key| put(&format!("p/{key}"), "")));
        replica.state_after(writer, &puts, AfterSteps::Commit);
        replica.state.seal();
    }
    let (holder, locker) =
        (replica.begin(TxnMode::Pessimistic), replica.begin(TxnMode::Pessimistic));
    replica.run_steps(holder, &(0..5000).map(|key| get(&format!("q/{key}"))).collect::<Vec<_>>());
    for (id, prefix) in [(reader, "p/"), (locker, "q/")] {
        assert_eq!(
            replica.work(id, &vec![range(prefix, 1); 1000], AfterSteps::KeepOpen),
            Err(TxnError::LimitExceeded(TxnLimit::Cost))
        );
        replica.run_steps(id, &[range(prefix, 1)]);
    }
}

#[test]
fn long_responses_saved_for_retries_count_against_a_quota() {
    let mut replica = Fixture::new();
    let id = replica.begin(TxnMode::Optimistic);
    replica.run_steps(id, &[put("long", vec![0; 1 << 20])]);
    replica.has_idempotency_key = true;
    (0..1024).for_each(|_| _ = replica.run_steps(id, &[get("long")]));
    assert_eq!(
        replica.work(id, &[get("long")], AfterSteps::KeepOpen),
        Err(TxnError::LimitExceeded(TxnLimit::KeptResponses))
    );
    replica.run_steps(id, &[put("short", "")]);
    replica.has_idempotency_key = false;
    replica.run_steps(id, &[get("long")]);
}

#[test]
fn a_full_store_refuses_a_commit_that_puts_and_takes_one_that_deletes() {
    let mut replica = Fixture::new();
    let change = SettingsChange { storage_bytes: Some(1 << 20), ..Default::default() };
    replica.send(SettingsOperation::Change(change));
    let id = replica.begin(TxnMode::Optimistic);
    replica.run_steps(id, &[put("long", vec![0; 1 << 20])]);
    assert_eq!(replica.work(id, &[], AfterSteps::Commit), Err(TxnError::Store(kv::KvError::Full)));
    replica.run_steps(id, &[TxnStep::Delete { key: "long".into() }]);
    assert!(replica.commits(id));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn pages_show_the_stored_keys_under_its_own_writes(
        rounds in proptest::collection::vec(proptest::collection::vec((0u8..120, any::<Option<u8>>()), 0..150), 3),
        limit in 1u32..70,
        is_optimistic: bool,
    ) {
        let (mut replica, mut model) = (Fixture::new(), BTreeMap::new());
        for writes in rounds {
            let id = replica.begin(MODES[usize::from(!is_optimistic)]);
            for (key, value) in writes {
                let (key, value) = (Bytes::from(vec![key]), value.map(|byte| Bytes::from(vec![byte])));
                model.remove(&key);
                model.extend(value.clone().map(|value| (key.clone(), value)));
                let step = value.map_or(TxnStep::Delete { key: key.clone() }, |value| TxnStep::Put { key, value });
                replica.run_steps(id, &[step, get("\x40")]);
            }
            let (mut seen, mut from) = (Vec::new(), Some(Bytes::new()));
            while let Some(start) = from {
                let step = TxnStep::Range { keys: KeySelector::From(start), limit, for_update: false };
                let Some(TxnStepResult::Page { entries, after }) = replica.run_steps(id, &[step]).pop() else { panic!() };
                prop_assert!(entries.len() <= limit as usize);
                seen.extend(entries);
                from = after.as_deref().map(kv::key_after);
            }
            prop_assert_eq!(seen, Vec::from_iter(model.clone()));
            prop_assert!(replica.commits(id) && !replica.list().has_locks);
        }
    }
}
