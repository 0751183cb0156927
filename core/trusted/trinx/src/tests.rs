use troika_wire::counters::StatementKind;
use troika_wire::epoch::{EpochStart, NodeKey};
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, Protocol, Settings};

use super::*;

fn keys() -> ([NodeKey; 3], MemberKeys) {
    let keys = [0, 1, 2].map(|seed| NodeKey::from_seed(&[seed; 32]));
    let member_keys = MemberKeys::new(
        Protocol::Hybster,
        Digest::default(),
        &keys.each_ref().map(NodeKey::public),
    )
    .unwrap();
    (keys, member_keys)
}

fn enter(epoch: Epoch, signers: u8) -> CounterRequest {
    let (keys, member_keys) = keys();
    let incarnations = (1..=3).map(|i| Incarnation([i; 16])).collect();
    let members = Membership::new(epoch, incarnations, Checkpoint::default(), NodeId(0)).unwrap();
    let start = EpochStart { members, follows: Some(0), successor: None };
    let signatures = (0..signers)
        .zip(&keys)
        .map(|(node, key)| (NodeId(node), key.sign(&member_keys, &start)))
        .collect();
    CounterRequest::Enter(Box::new(EpochCertificate { start, signatures }))
}

fn instance(epoch: Epoch, node: u8, incarnation: u8) -> Trinx {
    let (_, member_keys) = keys();
    let incarnation = Incarnation([incarnation + 1; 16]);
    let context = ReplicaContext::new(NodeId(node), incarnation, &member_keys, Settings::default());
    let mut trinx = Trinx::new(&MacKey::new(&[7; 32]), &member_keys, &context, 0);
    trinx.handle_request(&enter(epoch, 2));
    trinx
}

fn at(view: u64, order: u64) -> CounterValue {
    CounterValue { epoch: 1, view, order }
}

fn independent(counter: u8, to: CounterValue) -> CounterStep {
    CounterStep { counter, from: None, to }
}

fn continuing(from: CounterValue, to: CounterValue) -> CounterStep {
    CounterStep { counter: 0, from: Some(from), to }
}

fn statement(steps: &[CounterStep]) -> CounterStatement {
    CounterStatement {
        kind: StatementKind::Prepare,
        steps: steps.into(),
        message: Digest::of_bytes(b"batch"),
    }
}

fn issue(trinx: &mut Trinx, steps: &[CounterStep]) -> Option<Certificate> {
    let statement = statement(steps);
    let tag = trinx.certify(&statement)?;
    Some(Certificate { issuer: trinx.context.me, pillar: 0, statement, tag })
}

#[test]
fn an_independent_value_is_certified_once() {
    let mut trinx = instance(1, 0, 0);
    assert!(issue(&mut trinx, &[independent(0, at(0, 5))]).is_some());
    assert!(issue(&mut trinx, &[independent(0, at(0, 5))]).is_none());
    assert!(issue(&mut trinx, &[independent(0, at(0, 4))]).is_none());
    assert!(issue(&mut trinx, &[independent(0, at(1, 1))]).is_some());
    assert!(issue(&mut trinx, &[independent(0, at(0, 6))]).is_none());
}

#[test]
fn a_continuing_certificate_cannot_hide_where_the_counter_was() {
    let mut trinx = instance(1, 0, 0);
    issue(&mut trinx, &[independent(0, at(0, 51))]).unwrap();
    assert!(issue(&mut trinx, &[continuing(at(0, 50), at(1, 0))]).is_none());
    assert!(issue(&mut trinx, &[continuing(at(0, 51), at(0, 50))]).is_none());
    assert!(issue(&mut trinx, &[continuing(at(0, 51), at(0, 51))]).is_some());
    assert!(issue(&mut trinx, &[continuing(at(0, 51), at(1, 0))]).is_some());
    assert!(issue(&mut trinx, &[independent(0, at(0, 52))]).is_none());
}

#[test]
fn a_multi_counter_certificate_moves_all_counters_or_none() {
    let mut trinx = instance(1, 0, 0);
    issue(&mut trinx, &[independent(1, at(0, 9))]).unwrap();
    assert!(issue(&mut trinx, &[independent(0, at(0, 3)), independent(1, at(0, 9))]).is_none());
    let both = issue(&mut trinx, &[independent(0, at(0, 3)), independent(1, at(0, 10))]).unwrap();
    assert!(instance(1, 1, 1).verify(&both));
    assert!(issue(&mut trinx, &[independent(0, at(0, 3))]).is_none());
    assert!(issue(&mut trinx, &[independent(1, at(0, 10))]).is_none());
}

#[test]
fn a_trusted_mac_moves_nothing() {
    let mut trinx = instance(1, 0, 0);
    assert!(instance(1, 1, 1).verify(&issue(&mut trinx, &[]).unwrap()));
    assert!(issue(&mut trinx, &[continuing(at(0, 0), at(0, 1))]).is_some());
}

#[test]
fn refuses_unknown_counters_and_other_epochs() {
    let mut trinx = instance(1, 0, 0);
    assert!(issue(&mut trinx, &[independent(COUNTERS as u8, at(0, 1))]).is_none());
    assert!(issue(&mut trinx, &[independent(0, CounterValue { epoch: 2, ..at(0, 1) })]).is_none());
}

#[test]
fn changing_any_field_invalidates_a_certificate() {
    let genuine = issue(&mut instance(1, 0, 0), &[independent(0, at(0, 1))]).unwrap();
    let mut verifier = instance(1, 1, 1);
    assert_eq!(
        verifier.handle_request(&CounterRequest::Verify(vec![genuine.clone()])),
        CounterResponse::Verified
    );

    let forgeries: [fn(&mut Certificate); 7] = [
        |c| c.issuer = NodeId(2),
        |c| c.issuer = NodeId(200),
        |c| c.pillar = 1,
        |c| c.statement.kind = StatementKind::Commit,
        |c| c.statement.message = Digest::default(),
        |c| c.statement.steps[0].to.order = 2,
        |c| c.statement.steps[0].from = Some(at(0, 0)),
    ];
    for forge in forgeries {
        let mut forged = genuine.clone();
        forge(&mut forged);
        assert_eq!(
            verifier.handle_request(&CounterRequest::Verify(vec![genuine.clone(), forged])),
            CounterResponse::Refused
        );
    }
}

#[test]
fn a_restarted_instance_cannot_certify_and_another_epoch_does_not_verify() {
    let verifier = instance(1, 1, 1);
    assert!(issue(&mut instance(1, 0, 99), &[]).is_none());
    assert!(!verifier.verify(&issue(&mut instance(2, 0, 0), &[]).unwrap()));
}

#[test]
fn only_a_certified_later_epoch_gives_fresh_counters() {
    let mut trinx = instance(1, 0, 0);
    issue(&mut trinx, &[independent(0, at(0, 5))]).unwrap();
    assert_eq!(trinx.handle_request(&enter(1, 2)), CounterResponse::Refused);
    assert_eq!(trinx.handle_request(&enter(2, 1)), CounterResponse::Refused);
    assert!(issue(&mut trinx, &[independent(0, at(0, 5))]).is_none());
    assert_eq!(trinx.handle_request(&enter(2, 2)), CounterResponse::Verified);
    assert!(issue(&mut trinx, &[independent(0, at(0, 6))]).is_none());
    assert!(issue(&mut trinx, &[independent(0, CounterValue { epoch: 2, ..at(0, 1) })]).is_some());
}
