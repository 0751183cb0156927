use troika_wire::envelope::Reply;
use troika_wire::{Incarnation, NodeId, Tag};

use super::*;

/// Appends each operation to one value and returns it. An empty operation only reads.
struct Appender;

impl Service for Appender {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let old = transaction.get("value".into()).unwrap_or_default();
        let new = Bytes::from([old, request.operation.clone()].concat());
        if !request.operation.is_empty() {
            transaction.put("value".into(), new.clone());
        }
        Reply::new(new)
    }
}

fn batch(sequence: u64, lowest: u64, operations: &[&str]) -> Batch {
    let request = |text: &&str| Request { credential: None, operation: text.to_string().into() };
    let body = encode(&operations.iter().map(request).collect::<Vec<_>>());
    let id = BundleId { origin: NodeId(0), incarnation: Incarnation([0; 16]), sequence };
    Batch::new(vec![Bundle::new(id, lowest, body.into(), |_| Tag::default())])
}

fn run(machine: &mut Machine<Appender>, batch: &Batch) -> Vec<String> {
    let (_, replies) = machine.execute(batch, &[true]);
    let outcomes = replies.iter().flat_map(|bytes| decode::<Vec<Outcome>>(bytes).unwrap());
    outcomes
        .map(|outcome| match outcome {
            Outcome::Replied(reply) => String::from_utf8(reply.body.into()).unwrap(),
            Outcome::AskAgain => "again".into(),
        })
        .collect()
}

#[test]
fn a_duplicate_gets_the_saved_writes_and_must_read_afresh() {
    let mut machine = Machine::new(Appender, 0);
    assert_eq!(run(&mut machine, &batch(0, 0, &["a", ""])), ["a", "a"]);
    assert_eq!(run(&mut machine, &batch(1, 0, &["b"])), ["ab"]);
    assert_eq!(run(&mut machine, &batch(0, 0, &["a", ""])), ["a", "again"]);
    assert_eq!(run(&mut machine, &batch(2, 0, &[""])), ["ab"]);
}

#[test]
fn bundles_run_in_any_order_but_only_inside_the_window() {
    let mut machine = Machine::new(Appender, 0);
    assert_eq!(run(&mut machine, &batch(6, 5, &["a"])), ["a"]);
    assert_eq!(run(&mut machine, &batch(5, 2, &["b"])), ["ab"]);
    assert!(run(&mut machine, &batch(4, 2, &["late"])).is_empty());
    assert!(run(&mut machine, &batch(5 + BUNDLE_WINDOW, 5, &["early"])).is_empty());
}

#[test]
fn answered_bundles_leave_nothing_in_the_state() {
    let (mut busy, mut quiet) = (Machine::new(Appender, 0), Machine::new(Appender, 0));
    (0..=50).for_each(|sequence| drop(run(&mut busy, &batch(sequence, sequence, &[""]))));
    run(&mut quiet, &batch(50, 50, &[""]));
    assert_eq!(busy.state().digest(), quiet.state().digest());
}

#[test]
fn a_forged_bundle_is_skipped_and_does_not_use_up_its_number() {
    let mut machine = Machine::new(Appender, 0);
    let (receipt, _) = machine.execute(&batch(0, 9, &["forged"]), &[false]);
    assert_eq!((receipt.order, receipt.replies), (1, vec![]));
    assert_eq!(run(&mut machine, &batch(0, 0, &["a"])), ["a"]);
}

#[test]
fn a_snapshot_carries_the_window_and_the_running_hash() {
    let (mut original, mut copy) = (Machine::new(Appender, 0), Machine::new(Appender, 0));
    run(&mut original, &batch(0, 0, &["a"]));
    copy.restore(1, original.snapshot());
    let duplicate = batch(0, 0, &["a"]);
    let (receipt, replies) = copy.execute(&duplicate, &[true]);
    assert_eq!(receipt.written, Written::Keys(vec![]));
    assert_eq!((receipt, replies), original.execute(&duplicate, &[true]));
}

#[test]
fn requests_past_the_reply_budget_are_not_run() {
    let mut machine = Machine::new(Appender, 0);
    let large = "x".repeat(BUNDLE_REPLY_BYTES / 2);
    let replies = run(&mut machine, &batch(0, 0, &[&large, "", "skipped"]));
    assert_eq!(replies, [&large, &large, "again"]);
    assert_eq!(run(&mut machine, &batch(1, 0, &[""])), [large]);
}
