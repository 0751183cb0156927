use troika_store::Thresholds;
use troika_wire::bundle::{AdmissionRequest, BodyKey};
use troika_wire::envelope::{IdempotencyKey, Reply};
use troika_wire::epoch::{EpochCertificate, MemberKeys};
use troika_wire::{Incarnation, NodeId, Settings, Tag};

use super::*;

/// Appends each operation to one value and returns it. An empty operation only reads, and "H" is
/// heavy.
struct Appender;

const KEY: Bytes = Bytes::from_static(b"value");

impl Service for Appender {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let old = transaction.get(&KEY).unwrap_or_default();
        let new = Bytes::from([old, request.operation.clone()].concat());
        if !request.operation.is_empty() {
            transaction.set(&KEY, Some(new.clone()));
            transaction.mark_written(KEY);
        }
        if request.operation == "H" {
            transaction.add_work(60_000_000);
            transaction.has_budget();
        }
        Reply::new(new)
    }
}

fn batch(sequence: u64, lowest: u64, operations: &[&str]) -> Batch {
    let request = |text: &&str| Request::new(None, text.to_string());
    bundled(
        0,
        MEMBER,
        sequence,
        lowest,
        BundleContents::Requests(operations.iter().map(request).collect()),
    )
}

const MEMBER: Incarnation = Incarnation([1; 16]);

fn bundled(
    node: u8,
    incarnation: Incarnation,
    sequence: u64,
    lowest: u64,
    contents: BundleContents,
) -> Batch {
    let id = BundleId { origin: NodeId(node), incarnation, sequence };
    // Each incarnation here is named after the epoch that admits it.
    let epoch = incarnation.0[0].into();
    Batch::new(vec![Bundle::new(id, epoch, lowest, encode(&contents).into(), |_| Tag::default())])
}

fn checkpoint_at(order: OrderNumber) -> CertifiedCheckpoint {
    let members = Membership::new(
        1,
        vec![MEMBER; 3],
        Checkpoint { order, ..Checkpoint::default() },
        NodeId(0),
    )
    .unwrap();
    CertifiedCheckpoint::from_epoch_base(EpochCertificate {
        start: EpochStart { members, follows: Some(0), successor: None },
        signatures: Vec::new(),
    })
}

fn machine() -> StateMachine<Appender> {
    let keys = MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3]).unwrap();
    let context = ReplicaContext::new(NodeId(0), MEMBER, &keys, Settings::default());
    let empty = State::in_memory(Thresholds::TINY).unwrap().seal();
    let mut machine = StateMachine::new(Appender, &context, &checkpoint_at(0), empty);
    machine.metadata.system_state.level = LEVEL_MIN;
    machine
}

/// Returns the agreed time afterwards.
fn read_clock(machine: &mut StateMachine<Appender>, node: u8, reading: u64) -> u64 {
    let sequence = machine.executed;
    run(machine, &bundled(node, MEMBER, sequence, 0, BundleContents::Clock(reading)));
    machine.metadata.nodes.time()
}

fn run(machine: &mut StateMachine<Appender>, batch: &Batch) -> Vec<String> {
    let BatchResult { replies, .. } = machine.execute(batch, &[BundleVerdict::Authentic]);
    let outcomes = replies.iter().flat_map(|bytes| decode::<Vec<RequestOutcome>>(bytes).unwrap());
    outcomes
        .map(|outcome| match outcome {
            RequestOutcome::Replied(reply) => String::from_utf8(reply.body.into()).unwrap(),
            RequestOutcome::Retry => "again".into(),
            RequestOutcome::KeyReused => "reused".into(),
        })
        .collect()
}

#[test]
fn a_duplicate_gets_saved_replies_for_writes_and_must_retry_reads() {
    let mut machine = machine();
    assert_eq!(run(&mut machine, &batch(0, 0, &["a", ""])), ["a", "a"]);
    assert_eq!(run(&mut machine, &batch(1, 0, &["b"])), ["ab"]);
    assert_eq!(run(&mut machine, &batch(0, 0, &["a", ""])), ["a", "again"]);
    assert_eq!(run(&mut machine, &batch(2, 0, &[""])), ["ab"]);
}

#[test]
fn bundles_run_in_any_order_but_only_inside_the_window() {
    let mut machine = machine();
    assert_eq!(run(&mut machine, &batch(6, 5, &["a"])), ["a"]);
    assert_eq!(run(&mut machine, &batch(5, 2, &["b"])), ["ab"]);
    assert!(run(&mut machine, &batch(4, 2, &["late"])).is_empty());
    assert!(run(&mut machine, &batch(5 + BUNDLE_WINDOW, 5, &["early"])).is_empty());
}

#[test]
fn answered_bundles_leave_nothing_in_the_state() {
    let mut busy = machine();
    (0..=50).for_each(|sequence| drop(run(&mut busy, &batch(sequence, sequence, &[""]))));
    assert_eq!(busy.state.count(SAVED_REPLIES, &[], None), 1);
}

#[test]
fn after_a_heavy_request_only_light_ones_run_until_its_debt_is_paid() {
    let mut machine = machine();
    assert_eq!(run(&mut machine, &batch(0, 0, &["H", "H", "a"])), ["H", "again", "Ha"]);
    // One batch pays enough of the debt, and four more are left to other tokens.
    let later = [1, 2, 3, 4, 5, 6].map(|sequence| run(&mut machine, &batch(sequence, 0, &["H"])));
    assert_eq!(later.concat(), ["again", "again", "again", "again", "again", "HaH"]);
}

#[test]
fn a_forged_bundle_is_skipped_and_does_not_use_up_its_number() {
    let mut machine = machine();
    let BatchResult { receipt, .. } =
        machine.execute(&batch(0, 9, &["forged"]), &[BundleVerdict::Forged]);
    assert_eq!((receipt.order, receipt.replies), (1, vec![]));
    assert_eq!(run(&mut machine, &batch(0, 0, &["a"])), ["a"]);
}

#[test]
fn a_snapshot_carries_the_window_and_the_running_hash() {
    let (mut original, mut copy) = (machine(), machine());
    run(&mut original, &batch(0, 0, &["a"]));
    copy.restore(&checkpoint_at(1), original.snapshot());
    let duplicate = batch(0, 0, &["a"]);
    let BatchResult { receipt, replies, .. } =
        copy.execute(&duplicate, &[BundleVerdict::Authentic]);
    assert_eq!(receipt.written, WrittenKeys::Keys(vec![]));
    let expected = original.execute(&duplicate, &[BundleVerdict::Authentic]);
    assert_eq!((receipt, replies), (expected.receipt, expected.replies));
}

#[test]
fn the_digest_after_an_encrypted_request_cannot_be_made_without_its_key() {
    let run_encrypted = |machine: &mut StateMachine<Appender>, sequence, key| {
        let (key, plain) = (BodyKey(Tag([key; 32])), batch(sequence, 0, &["1234"]));
        let (id, body) = (plain.bundles()[0].id(), key.apply(&plain.bundles()[0].body()[..]));
        let batch = Batch::new(vec![Bundle::new(id, 1, 0, body, |_| Tag::default())]);
        let receipt = machine.execute(&batch, &[BundleVerdict::Encrypted(key)]).receipt;
        (receipt.digest(), machine.snapshot().digest())
    };
    let (mut real, mut guessed) = (machine(), machine());
    let (one, other) = (run_encrypted(&mut real, 0, 1), run_encrypted(&mut guessed, 0, 2));
    assert!(one.0 == other.0 && one.1 != other.1);

    guessed.restore(&checkpoint_at(1), real.seal());
    assert_eq!(run_encrypted(&mut real, 1, 3), run_encrypted(&mut guessed, 1, 3));
}

#[test]
fn requests_past_the_reply_budget_are_not_run() {
    let mut machine = machine();
    let large = "x".repeat(BUNDLE_REPLY_BYTES / 2);
    let replies = run(&mut machine, &batch(0, 0, &[&large, "", "skipped"]));
    assert_eq!(replies, [&large, &large, "again"]);
    assert_eq!(run(&mut machine, &batch(1, 0, &[""])), [large]);
}

#[test]
fn one_wrong_clock_neither_moves_nor_holds_back_the_time() {
    let mut machine = machine();
    let readings =
        [(0, u64::MAX), (1, 100), (2, 110), (0, 1), (1, 120), (2, 130), (1, 50), (2, 50)];
    let times = readings.map(|(node, reading)| read_clock(&mut machine, node, reading));
    assert_eq!(times, [0, 100, 110, 110, 110, 120, 120, 120]);
}

#[test]
fn a_retry_with_its_key_gets_the_first_reply_for_a_day() {
    let mut machine = machine();
    let attempt = |machine: &mut StateMachine<Appender>, node, text: &'static str| {
        let once =
            IdempotencyKey { key: Digest([1; 32]), fingerprint: Digest::of_bytes(text.as_bytes()) };
        let request = Request { idempotency_key: Some(Box::new(once)), ..Request::new(None, text) };
        let sequence = machine.executed;
        run(machine, &bundled(node, MEMBER, sequence, 0, BundleContents::Requests(vec![request])))
    };
    assert_eq!(attempt(&mut machine, 0, "a"), ["a"]);
    let first_agreed_time = 9 * idempotency::RETENTION_MS;
    for (time, expected) in [
        (first_agreed_time, "a"),
        (first_agreed_time + idempotency::RETENTION_MS - 1, "a"),
        (first_agreed_time + idempotency::RETENTION_MS, "aa"),
    ] {
        assert_eq!(attempt(&mut machine, 2, "b"), ["reused"]);
        (0..2).for_each(|node| _ = read_clock(&mut machine, node, time));
        assert_eq!(attempt(&mut machine, 1, "a"), [expected]);
    }
}

#[test]
fn admissions_name_the_replaced_incarnation_and_back_off() {
    let mut machine = machine();
    (0..2).for_each(|node| _ = read_clock(&mut machine, node, 1000));
    let apply = |machine: &mut StateMachine<Appender>, replaces: u8, new: u8| {
        let application = AdmissionRequest { replaces: Incarnation([replaces; 16]), epoch_min: 0 };
        run(
            machine,
            &bundled(2, Incarnation([new; 16]), 0, 0, BundleContents::Admission(application, 1000)),
        );
        let start = machine.next_epoch().cloned()?;
        assert_ne!(start.members.leader(0), NodeId(2));
        machine.enter(&start).map(|_| start.members.epoch())
    };
    let attempts = [(9, 2), (1, 2), (1, 3), (2, 3), (3, 4), (4, 5)];
    let epochs = attempts.map(|(replaces, new)| apply(&mut machine, replaces, new));
    assert_eq!(epochs, [None, Some(2), None, Some(3), Some(4), None]);
    (0..2).for_each(|node| _ = read_clock(&mut machine, node, 1250));
    assert_eq!(apply(&mut machine, 4, 5), Some(5));

    let from_replaced =
        bundled(2, MEMBER, 0, 0, BundleContents::Requests(vec![Request::new(None, "a")]));
    assert!(run(&mut machine, &from_replaced).is_empty());
}

fn admit(machine: &mut StateMachine<Appender>, replaces: u8, new: u8, epoch_min: Epoch) -> Epoch {
    let application = AdmissionRequest { replaces: Incarnation([replaces; 16]), epoch_min };
    run(
        machine,
        &bundled(0, Incarnation([new; 16]), 0, 0, BundleContents::Admission(application, 0)),
    );
    let start = machine.next_epoch().unwrap().clone();
    machine.enter(&start).unwrap();
    start.members.epoch()
}

#[test]
fn an_incarnation_that_is_admitted_again_cannot_run_its_old_bundles_again() {
    let (mut machine, old) = (machine(), batch(0, 0, &["a"]));
    assert_eq!(run(&mut machine, &old), ["a"]);
    admit(&mut machine, 1, 2, 0);
    let write = BundleContents::Requests(vec![Request::new(None, "b")]);
    assert_eq!(run(&mut machine, &bundled(0, Incarnation([2; 16]), 0, 0, write)), ["ab"]);
    admit(&mut machine, 2, 1, 0);
    assert!(run(&mut machine, &old).is_empty());
}

#[test]
fn a_distant_minimum_epoch_is_reached_in_bounded_jumps() {
    let (mut machine, far_epoch) = (machine(), nodes::EPOCH_JUMP_MAX + 9);
    assert_eq!(admit(&mut machine, 1, 2, far_epoch), nodes::EPOCH_JUMP_MAX + 1);
    assert_eq!(admit(&mut machine, 2, 3, far_epoch), far_epoch);
}

#[test]
fn after_a_cold_start_nothing_runs_until_a_quorum_of_clocks_is_read() {
    const RESTARTED: Incarnation = Incarnation([2; 16]);
    let mut machine = machine();
    (0..3).for_each(|node| _ = read_clock(&mut machine, node, 1000));
    let base = Checkpoint { order: machine.executed, state: machine.snapshot().digest() };
    let members = Membership::new(2, vec![RESTARTED; 3], base, NodeId(0)).unwrap();
    machine.enter(&EpochStart { members, follows: None, successor: None }).unwrap();

    let write = |sequence| {
        bundled(0, RESTARTED, sequence, 0, BundleContents::Requests(vec![Request::new(None, "a")]))
    };
    let application = AdmissionRequest { replaces: RESTARTED, epoch_min: 0 };
    for node in 0..2 {
        assert_eq!(run(&mut machine, &write(5 + u64::from(node))), ["again"]);
        run(
            &mut machine,
            &bundled(2, Incarnation([3; 16]), 0, 0, BundleContents::Admission(application, 9000)),
        );
        assert!(machine.next_epoch().is_none());
        run(&mut machine, &bundled(node, RESTARTED, 0, 0, BundleContents::Clock(9000)));
    }
    assert_eq!(
        (run(&mut machine, &write(7)), machine.metadata.nodes.time()),
        (vec!["a".into()], 9000)
    );
}
