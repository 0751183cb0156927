//! Tests each compartment against a faulty broker.

use troika_wire::bundle::Batch;
use troika_wire::codec::encode;
use troika_wire::epoch::{EpochCertificate, EpochStart, MemberKeys, NodeKey};
use troika_wire::keyring::{Keyring, VoterRole};
use troika_wire::ordering::{Checkpoint, FromOrdering, ToOrdering};
use troika_wire::{
    Digest, Epoch, Membership, NodeId, OrderNumber, Protocol, ReplicaContext, Settings, View,
};

use crate::*;

const BASE: Checkpoint = Checkpoint { order: 10, state: Digest([0; 32]) };

fn node_key(node: u8) -> NodeKey {
    NodeKey::from_seed(&[node; 32])
}

fn member_keys() -> MemberKeys {
    let keys = [0, 1, 2, 3].map(|node| node_key(node).public());
    MemberKeys::new(Protocol::SplitBft, Digest::default(), &keys).unwrap()
}

fn key(node: u8, role: VoterRole) -> CompartmentKey {
    CompartmentKey::from_seed(&[100 + 3 * node + role as u8; 32])
}

fn keyring(node: u8) -> Keyring {
    let roles = [VoterRole::Preparation, VoterRole::Confirmation, VoterRole::Execution];
    Keyring { keys: roles.map(|role| key(node, role).public()), salt: [node; 16] }
}

fn epoch(epoch: Epoch, signers: &[u8]) -> Box<EpochCertificate> {
    let incarnations = (0..4).map(|node| keyring(node).incarnation()).collect();
    let members = Membership::new(epoch, incarnations, BASE, NodeId(0)).unwrap();
    let start = EpochStart { members, follows: Some(0), successor: None };
    let sign = |node: &u8| (NodeId(*node), node_key(*node).sign(&member_keys(), &start));
    Box::new(EpochCertificate { signatures: signers.iter().map(sign).collect(), start })
}

fn non_member(node: u8, role: VoterRole) -> CompartmentSigner {
    let context = ReplicaContext::new(
        NodeId(node),
        keyring(node).incarnation(),
        &member_keys(),
        Settings::default(),
    );
    CompartmentSigner::new(
        key(node, role),
        keyring(node),
        &context,
        &member_keys(),
        SignatureCache::default(),
    )
}

fn member(node: u8, role: VoterRole) -> CompartmentSigner {
    let mut signer = non_member(node, role);
    assert!(signer.enter_epoch(&epoch(1, &[0, 1])));
    signer
}

fn signed<T: Signable>(node: u8, statement: T) -> Signed<T> {
    member(node, T::SIGNER).sign(statement).unwrap()
}

fn proven<T: Signable + Copy>(statement: T) -> QuorumProof<T> {
    QuorumProof { statement, by: (0..3).map(|node| signed(node, statement).by).collect() }
}

fn proposal(view: View, order: OrderNumber, batch: u8) -> Proposal {
    Proposal { view, order, batch: Digest([batch; 32]) }
}

fn preparation(node: u8) -> Preparation {
    let mut preparation = Preparation::new(non_member(node, VoterRole::Preparation));
    preparation.handle(ToPreparation::EnterEpoch(epoch(1, &[0, 1])));
    preparation
}

fn prepares(preparation: &mut Preparation, leader: u8, proposal: Proposal) -> bool {
    preparation
        .handle(ToPreparation::PrePrepare(Box::new(signed(leader, Prepare(proposal)))))
        .is_some()
}

/// A valid set for view 2, where node 0 committed order number 22 in view 1.
fn view_change_set() -> ViewChangeSet {
    let view_change =
        |node, committed| signed(node, ViewChange { view: 2, checkpoint: 20, committed });
    ViewChangeSet {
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
    let (signer, good) = (member(3, VoterRole::Execution), proven(Commit(proposal(0, 11, 1))));
    let verifiers = [SignatureCache::default(), SignatureCache::unshared()]
        .map(|cache| SignatureVerifier { context: signer.context().clone(), cache });
    assert!(verifiers.iter().all(|verifier| verifier.is_proven(&good)));

    let mut later = member(2, VoterRole::Confirmation);
    assert!(later.enter_epoch(&epoch(2, &[0, 1])));
    let wrong_role = member(2, VoterRole::Preparation).sign(good.statement).unwrap().by;
    let borrowed_keyring =
        Keyring { keys: [key(2, VoterRole::Preparation).public(); 3], ..keyring(2) };
    for third in [
        None,
        Some(good.by[1]),
        Some(CompartmentSignature { node: NodeId(2), ..good.by[1] }),
        Some(CompartmentSignature { node: NodeId(200), ..good.by[2] }),
        Some(wrong_role),
        Some(CompartmentSignature { keyring: borrowed_keyring, ..wrong_role }),
        Some(later.sign(good.statement).unwrap().by),
        Some(signed(2, Commit(proposal(0, 11, 2))).by),
    ] {
        let bad = QuorumProof { by: good.by[..2].iter().copied().chain(third).collect(), ..good };
        assert!(!verifiers.iter().any(|verifier| verifier.is_proven(&bad)), "{third:?}");
    }
}

#[test]
fn an_epoch_is_entered_only_once_and_only_with_a_valid_certificate() {
    let mut leader = Preparation::new(non_member(0, VoterRole::Preparation));
    let mut proposes_after = |certificate, batch| {
        leader.handle(ToPreparation::EnterEpoch(certificate));
        leader.handle(ToPreparation::Propose(proposal(0, 11, batch))).is_some()
    };
    assert!(!proposes_after(epoch(2, &[0]), 1));
    assert!(proposes_after(epoch(2, &[0, 1]), 1));
    assert!(!proposes_after(epoch(2, &[2, 3]), 2));
    assert!(!proposes_after(epoch(1, &[0, 1]), 2));
}

#[test]
fn preparation_votes_once_for_an_order_number_and_only_after_the_leader() {
    let mut follower = preparation(1);
    assert!(follower.handle(ToPreparation::Propose(proposal(0, 11, 1))).is_none());
    assert!(follower.handle(ToPreparation::Propose(proposal(1, 11, 1))).is_none());
    assert!(!prepares(&mut follower, 2, proposal(0, 11, 1)));
    assert!(!prepares(&mut follower, 0, proposal(0, BASE.order, 1)));
    assert!(prepares(&mut follower, 0, proposal(0, 11, 1)));
    assert!(!prepares(&mut follower, 0, proposal(0, 11, 2)));
}

#[test]
fn a_new_view_binds_preparation_to_its_proofs_and_its_checkpoint() {
    let (mut follower, new_view) = (preparation(1), Box::new(signed(2, view_change_set())));
    follower.handle(ToPreparation::EnterView(new_view.clone()));
    assert!(!prepares(&mut follower, 0, proposal(0, 21, 1)));
    assert!(!prepares(&mut follower, 2, proposal(2, 20, 1)));
    assert!(prepares(&mut follower, 2, proposal(2, 21, 1)));
    assert!(!prepares(&mut follower, 2, proposal(2, 22, 1)));
    assert!(prepares(&mut follower, 2, proposal(2, 22, 7)));
    follower.handle(ToPreparation::EnterView(new_view));
    assert!(!prepares(&mut follower, 2, proposal(2, 21, 2)));
}

#[test]
fn a_new_view_must_prove_everything_that_its_view_changes_claim() {
    let is_accepted = |change: fn(&mut ViewChangeSet)| {
        let mut view_change_set = view_change_set();
        change(&mut view_change_set);
        preparation(2).handle(ToPreparation::CreateNewView(Box::new(view_change_set))).is_some()
    };
    assert!(is_accepted(|_| {}));
    assert!(!is_accepted(|one| one.prepared.clear()));
    assert!(!is_accepted(|one| one.prepared[0] = proven(Prepare(proposal(0, 22, 6)))));
    assert!(!is_accepted(|one| one.prepared.push(proven(Prepare(proposal(0, 22, 6))))));
    assert!(!is_accepted(|one| one.prepared[0].statement.0.batch = Digest::default()));
    assert!(!is_accepted(|one| one.checkpoint = QuorumProof { statement: BASE, by: Vec::new() }));
    assert!(!is_accepted(|one| one.checkpoint.statement.order = 21));
    assert!(!is_accepted(|one| _ = one.view_changes.remove(0)));
    assert!(!is_accepted(|one| one.view_changes[0] = one.view_changes[1].clone()));
    assert!(!is_accepted(|one| one.view_changes[0].statement.committed.clear()));
    assert!(!is_accepted(|one| one.view = 6));
}

#[test]
fn confirmation_reports_its_commits_and_never_commits_in_a_view_it_left() {
    let mut confirmation = Confirmation::new(non_member(3, VoterRole::Confirmation));
    confirmation.handle(ToConfirmation::EnterEpoch(epoch(1, &[0, 1])));
    let commit = |view, order| ToConfirmation::Commit(proven(Prepare(proposal(view, order, 1))));
    let window = Settings::default().window;
    for (order, commits) in [(10, false), (11, true), (13, true), (11 + window, false)] {
        assert_eq!(confirmation.handle(commit(0, order)).is_some(), commits);
    }
    let stable = proven(Checkpoint { order: 12, ..BASE });
    let invalid_stable =
        QuorumProof { statement: Checkpoint { order: 14, ..BASE }, ..stable.clone() };
    for proof in [stable, invalid_stable] {
        confirmation.handle(ToConfirmation::Stabilize(proof));
    }
    let Some((1, SignedVote::ViewChange(view_change))) =
        confirmation.handle(ToConfirmation::StartViewChange(2))
    else {
        panic!("Confirmation sent no VIEW-CHANGE")
    };
    assert_eq!(
        view_change.statement,
        ViewChange { view: 2, checkpoint: 12, committed: vec![(13, 0)] }
    );
    assert!(confirmation.handle(ToConfirmation::StartViewChange(1)).is_none());
    assert!(confirmation.handle(commit(1, 14)).is_none());
    assert!(confirmation.handle(commit(2, 14)).is_some());
}

#[test]
fn the_gate_rejects_invalid_proofs_and_older_checkpoints() {
    let mut gate = ExecutionGate::new(non_member(3, VoterRole::Execution));
    gate.forward(ToOrdering::Enter(epoch(1, &[0, 1])));
    let empty = Proposal { view: 0, order: 11, batch: Batch::empty().digest() };
    let committed =
        |order, proof: Vec<u8>| FromOrdering::Committed(order, Batch::empty(), proof.into());
    let good = committed(11, encode(&proven(Commit(empty))));
    assert!(gate.accepts(1, &good) && !gate.accepts(2, &good));
    assert!(audit(member(3, VoterRole::Execution).context(), &good).is_some());
    for bad in [
        committed(12, encode(&proven(Commit(empty)))),
        committed(11, encode(&proven(Commit(proposal(0, 11, 1))))),
        committed(11, encode(&proven(Prepare(empty)))),
        committed(11, Vec::new()),
    ] {
        assert!(
            !gate.accepts(1, &bad)
                && audit(member(3, VoterRole::Execution).context(), &bad).is_none()
        );
    }

    let stable = |order, signed_order| {
        let proof = proven(Checkpoint { order: signed_order, ..BASE });
        FromOrdering::Stable(Checkpoint { order, ..BASE }, encode(&proof.by).into())
    };
    let admitted =
        [stable(40, 30), stable(30, 30), stable(20, 20)].map(|one| gate.accepts(1, &one));
    assert_eq!(admitted, [false, true, false]);
}
