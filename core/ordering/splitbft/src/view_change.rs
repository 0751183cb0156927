//! VIEW-CHANGE and NEW-VIEW messages, which determine what a new view keeps from earlier views.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_wire::keyring::VoterRole;
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, OrderNumber, View};

use crate::{Prepare, Proposal, QuorumProof, Signable, SignatureVerifier, Signed};

/// A Confirmation's promise not to commit in any view below `view`, with a list of its commits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewChange {
    pub view: View,
    pub checkpoint: OrderNumber,
    /// Each committed order number above `checkpoint`, with the last view in which it was
    /// committed.
    pub committed: Vec<(OrderNumber, View)>,
}

/// VIEW-CHANGEs with proofs that cover everything they claim. With a quorum of VIEW-CHANGEs and the
/// leader's signature, this is a NEW-VIEW.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewChangeSet {
    pub view: View,
    /// Sorted by node.
    pub view_changes: Vec<Signed<ViewChange>>,
    pub checkpoint: QuorumProof<Checkpoint>,
    /// Sorted by order number, and within one window above the checkpoint.
    pub prepared: Vec<QuorumProof<Prepare>>,
}

impl Signable for ViewChange {
    const SIGNER: VoterRole = VoterRole::Confirmation;
    const KIND: &str = "splitbft-view-change";
}

impl Signable for ViewChangeSet {
    const SIGNER: VoterRole = VoterRole::Preparation;
    const KIND: &str = "splitbft-new-view";
}

impl ViewChangeSet {
    /// The new view votes only on order numbers above this one.
    pub fn checkpoint_order(&self) -> OrderNumber {
        self.checkpoint.statement.order
    }

    pub fn proposals(&self) -> impl DoubleEndedIterator<Item = Proposal> {
        self.prepared.iter().map(|proof| proof.statement.0)
    }

    /// The batches that keep their order numbers in the new view.
    pub fn required_batches(&self) -> BTreeMap<OrderNumber, Digest> {
        self.proposals().map(|one| (one.order, one.batch)).collect()
    }

    pub fn is_valid_new_view(&self, verifier: &SignatureVerifier) -> bool {
        verifier.is_quorum(self.view_changes.iter().map(|one| &one.by)) && self.is_valid(verifier)
    }

    /// Validates the contents without requiring a quorum of VIEW-CHANGEs.
    pub fn is_valid(&self, verifier: &SignatureVerifier) -> bool {
        let window = verifier.context.settings.window;
        let fits = |one: Proposal| {
            one.view < self.view
                && one.order > self.checkpoint_order()
                && one.order - self.checkpoint_order() <= window
        };
        self.proposals().all(fits)
            && self.proposals().is_sorted_by(|a, b| a.order < b.order)
            && self.view_changes.iter().all(|one| self.covers(&one.statement, window))
            && self.view_changes.iter().all(|one| verifier.is_signed(one))
            && verifier.is_stable(&self.checkpoint)
            && self.prepared.iter().all(|proof| verifier.is_proven(proof))
    }

    fn covers(&self, claims: &ViewChange, window: u64) -> bool {
        let is_covered = |(order, view): &(OrderNumber, View)| {
            let found = self.prepared.binary_search_by_key(order, |proof| proof.statement.0.order);
            *order <= self.checkpoint_order()
                || found.is_ok_and(|at| self.prepared[at].statement.0.view >= *view)
        };
        claims.view == self.view
            && claims.checkpoint <= self.checkpoint_order()
            && claims.committed.len() as u64 <= window
            && claims.committed.iter().all(is_covered)
    }
}
