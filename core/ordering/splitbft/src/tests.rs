//! Each compartment against a broker that lies.

use troika_wire::bundle::Batch;
use troika_wire::codec::encode;
use troika_wire::epoch::{EpochCertificate, EpochStart, MemberKeys, NodeKey};
use troika_wire::keyring::{Keyring, Role};
use troika_wire::ordering::{Checkpoint, FromOrdering, ToOrdering};
use troika_wire::{
    Digest, Epoch, Membership, NodeId, OrderNumber, Protocol, ReplicaContext, Settings, View,
};

use crate::*;

const BASE: Checkpoint = Checkpoint { order: 10, state: Digest([0; 32]) };

fn node_key(node: u8) -> NodeKey {
    NodeKey::from_seed(&[node; 32])
}

fn roster() -> MemberKeys {
    let keys = [0, 1, 2, 3].map(|node| node_key(node).public());
    MemberKeys::new(Protocol::SplitBft, Digest::default(), &keys).unwrap()
}

fn key(node: u8, role: Role) -> SecretKey {
    SecretKey::from_seed(&[100 + 3 * node + role as u8; 32])
}

fn keyring(node: u8) -> Keyring {
    let roles = [Role::Preparation, Role::Confirmation, Role::Execution];
    Keyring { keys: roles.map(|role| key(node, role).public()), salt: [node; 16] }
}

fn epoch(epoch: Epoch, signers: &[u8]) -> Box<EpochCertificate> {
    let seats = (0..4).map(|node| keyring(node).incarnation()).collect();
    let members = Membership::new(epoch, seats, BASE, NodeId(0)).unwrap();
    let start = EpochStart { members, follows: Some(0), successor: None };
    let sign = |node: &u8| (NodeId(*node), node_key(*node).sign(&roster(), &start));
    Box::new(EpochCertificate { signatures: signers.iter().map(sign).collect(), start })
}

fn outsider(node: u8, role: Role) -> Voter {
    let seat = ReplicaContext::new(
        NodeId(node),
        keyring(node).incarnation(),
        &roster(),
        Settings::default(),
    );
    Voter::new(key(node, role), keyring(node), &seat, &roster(), Memo::default())
}

fn member(node: u8, role: Role) -> Voter {
    let mut voter = outsider(node, role);
    assert!(voter.enter(&epoch(1, &[0, 1])));
    voter
}

fn signed<T: Statement>(node: u8, statement: T) -> Signed<T> {
    member(node, T::SIGNER).sign(statement).unwrap()
}

fn proven<T: Statement + Copy>(statement: T) -> Proven<T> {
    Proven { statement, by: (0..3).map(|node| signed(node, statement).by).collect() }
}

fn proposal(view: View, order: OrderNumber, batch: u8) -> Proposal {
    Proposal { view, order, batch: Digest([batch; 32]) }
}

fn preparation(node: u8) -> Preparation {
    let mut preparation = Preparation::new(outsider(node, Role::Preparation));
    preparation.answer(ToPreparation::EnterEpoch(epoch(1, &[0, 1])));
    preparation
}

fn seconds(preparation: &mut Preparation, leader: u8, proposal: Proposal) -> bool {
    preparation.answer(ToPreparation::Second(Box::new(signed(leader, Prepare(proposal))))).is_some()
}

/// For view 2, in which node 0 has committed order number 22 in view 1.
fn dossier() -> Dossier {
    let view_change =
        |node, committed| signed(node, ViewChange { view: 2, checkpoint: 20, committed });
    Dossier {
        view: 2,
        view_changes: vec![
            view_change(0, vec![(22, 1)]),
            view_change(1, vec![(22, 0)]),
            view_change(3, vec![]),
        ],
        checkpoint: proven(Checkpoint { order: 20, ..BASE }),
        prepared: vec![proven(Prepare(proposal(1, 22, 7)))],
    }
}

#[test]
fn a_proof_needs_a_quorum_of_the_right_compartments_of_this_epochs_members() {
    let (voter, good) = (member(3, Role::Execution), proven(Commit(proposal(0, 11, 1))));
    let verifiers =
        [Memo::default(), Memo::alone()].map(|memo| Verifier { seat: voter.seat().clone(), memo });
    assert!(verifiers.iter().all(|verifier| verifier.is_proven(&good)));

    let mut later = member(2, Role::Confirmation);
    assert!(later.enter(&epoch(2, &[0, 1])));
    let wrong_role = member(2, Role::Preparation).sign(good.statement).unwrap().by;
    let borrowed_keyring = Keyring { keys: [key(2, Role::Preparation).public(); 3], ..keyring(2) };
    for third in [
        None,
        Some(good.by[1]),
        Some(Endorsement { node: NodeId(2), ..good.by[1] }),
        Some(Endorsement { node: NodeId(200), ..good.by[2] }),
        Some(wrong_role),
        Some(Endorsement { keyring: borrowed_keyring, ..wrong_role }),
        Some(later.sign(good.statement).unwrap().by),
        Some(signed(2, Commit(proposal(0, 11, 2))).by),
    ] {
        let bad = Proven { by: good.by[..2].iter().copied().chain(third).collect(), ..good };
        assert!(!verifiers.iter().any(|verifier| verifier.is_proven(&bad)), "{third:?}");
    }
}

#[test]
fn no_epoch_is_entered_on_the_brokers_word_or_a_second_time() {
    let mut leader = Preparation::new(outsider(0, Role::Preparation));
    let mut proposes_after = |certificate, batch| {
        leader.answer(ToPreparation::EnterEpoch(certificate));
        leader.answer(ToPreparation::Propose(proposal(0, 11, batch))).is_some()
    };
    assert!(!proposes_after(epoch(2, &[0]), 1));
    assert!(proposes_after(epoch(2, &[0, 1]), 1));
    assert!(!proposes_after(epoch(2, &[2, 3]), 2));
    assert!(!proposes_after(epoch(1, &[0, 1]), 2));
}

#[test]
fn preparation_votes_once_for_an_order_number_and_only_after_the_leader() {
    let mut follower = preparation(1);
    assert!(follower.answer(ToPreparation::Propose(proposal(0, 11, 1))).is_none());
    assert!(follower.answer(ToPreparation::Propose(proposal(1, 11, 1))).is_none());
    assert!(!seconds(&mut follower, 2, proposal(0, 11, 1)));
    assert!(!seconds(&mut follower, 0, proposal(0, BASE.order, 1)));
    assert!(seconds(&mut follower, 0, proposal(0, 11, 1)));
    assert!(!seconds(&mut follower, 0, proposal(0, 11, 2)));
}

#[test]
fn a_new_view_binds_preparation_to_its_proofs_and_its_checkpoint() {
    let (mut follower, new_view) = (preparation(1), Box::new(signed(2, dossier())));
    follower.answer(ToPreparation::EnterView(new_view.clone()));
    assert!(!seconds(&mut follower, 0, proposal(0, 21, 1)));
    assert!(!seconds(&mut follower, 2, proposal(2, 20, 1)));
    assert!(seconds(&mut follower, 2, proposal(2, 21, 1)));
    assert!(!seconds(&mut follower, 2, proposal(2, 22, 1)));
    assert!(seconds(&mut follower, 2, proposal(2, 22, 7)));
    follower.answer(ToPreparation::EnterView(new_view));
    assert!(!seconds(&mut follower, 2, proposal(2, 21, 2)));
}

#[test]
fn no_view_opens_with_less_than_its_view_changes_claim() {
    let opens = |change: fn(&mut Dossier)| {
        let mut dossier = dossier();
        change(&mut dossier);
        preparation(2).answer(ToPreparation::OpenView(Box::new(dossier))).is_some()
    };
    assert!(opens(|_| {}));
    assert!(!opens(|one| one.prepared.clear()));
    assert!(!opens(|one| one.prepared[0] = proven(Prepare(proposal(0, 22, 6)))));
    assert!(!opens(|one| one.prepared.push(proven(Prepare(proposal(0, 22, 6))))));
    assert!(!opens(|one| one.prepared[0].statement.0.batch = Digest::default()));
    assert!(!opens(|one| one.checkpoint = Proven { statement: BASE, by: Vec::new() }));
    assert!(!opens(|one| one.checkpoint.statement.order = 21));
    assert!(!opens(|one| _ = one.view_changes.remove(0)));
    assert!(!opens(|one| one.view_changes[0] = one.view_changes[1].clone()));
    assert!(!opens(|one| one.view_changes[0].statement.committed.clear()));
    assert!(!opens(|one| one.view = 6));
}

#[test]
fn confirmation_owns_up_to_its_commits_and_makes_none_in_a_view_that_it_has_left() {
    let mut confirmation = Confirmation::new(outsider(3, Role::Confirmation));
    confirmation.answer(ToConfirmation::EnterEpoch(epoch(1, &[0, 1])));
    let commit = |view, order| ToConfirmation::Commit(proven(Prepare(proposal(view, order, 1))));
    let window = Settings::default().window;
    for (order, commits) in [(10, false), (11, true), (13, true), (11 + window, false)] {
        assert_eq!(confirmation.answer(commit(0, order)).is_some(), commits);
    }
    let stable = proven(Checkpoint { order: 12, ..BASE });
    let false_stable = Proven { statement: Checkpoint { order: 14, ..BASE }, ..stable.clone() };
    for proof in [stable, false_stable] {
        confirmation.answer(ToConfirmation::Stabilize(proof));
    }
    let Some((1, Vote::ViewChange(said))) = confirmation.answer(ToConfirmation::LeaveFor(2)) else {
        panic!("it did not leave")
    };
    assert_eq!(said.statement, ViewChange { view: 2, checkpoint: 12, committed: vec![(13, 0)] });
    assert!(confirmation.answer(ToConfirmation::LeaveFor(1)).is_none());
    assert!(confirmation.answer(commit(1, 14)).is_none());
    assert!(confirmation.answer(commit(2, 14)).is_some());
}

#[test]
fn the_gate_lets_in_only_what_is_proven_and_no_earlier_checkpoint() {
    let mut gate = Gate::new(outsider(3, Role::Execution));
    gate.pass_on(ToOrdering::Enter(epoch(1, &[0, 1])));
    let empty = Proposal { view: 0, order: 11, batch: Batch::empty().digest() };
    let committed =
        |order, proof: Vec<u8>| FromOrdering::Committed(order, Batch::empty(), proof.into());
    let good = committed(11, encode(&proven(Commit(empty))));
    assert!(gate.admits(1, &good) && !gate.admits(2, &good));
    assert!(audit(member(3, Role::Execution).seat(), &good).is_some());
    for bad in [
        committed(12, encode(&proven(Commit(empty)))),
        committed(11, encode(&proven(Commit(proposal(0, 11, 1))))),
        committed(11, encode(&proven(Prepare(empty)))),
        committed(11, Vec::new()),
    ] {
        assert!(!gate.admits(1, &bad) && audit(member(3, Role::Execution).seat(), &bad).is_none());
    }

    let stable = |order, signed_order| {
        let proof = proven(Checkpoint { order: signed_order, ..BASE });
        FromOrdering::Stable(Checkpoint { order, ..BASE }, encode(&proof.by).into())
    };
    let admitted = [stable(40, 30), stable(30, 30), stable(20, 20)].map(|one| gate.admits(1, &one));
    assert_eq!(admitted, [false, true, false]);
}
