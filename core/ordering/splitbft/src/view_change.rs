//! What a new view must carry over from the earlier ones.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_wire::keyring::Role;
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, OrderNumber, View};

use crate::{Prepare, Proposal, Proven, Signed, Statement, Verifier};

/// A Confirmation's promise to commit in no view below `view`, with all that it has committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewChange {
    pub view: View,
    pub checkpoint: OrderNumber,
    /// Each order number above that, with the last view in which it was committed.
    pub committed: Vec<(OrderNumber, View)>,
}

/// VIEW-CHANGEs, and proofs that reach at least as far as each of their claims. With a quorum of
/// them, and signed by the leader, it is a NEW-VIEW.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dossier {
    pub view: View,
    /// By ascending node.
    pub view_changes: Vec<Signed<ViewChange>>,
    pub checkpoint: Proven<Checkpoint>,
    /// By ascending order number, within a window above the checkpoint.
    pub prepared: Vec<Proven<Prepare>>,
}

impl Statement for ViewChange {
    const SIGNER: Role = Role::Confirmation;
    const KIND: &str = "splitbft-view-change";
}

impl Statement for Dossier {
    const SIGNER: Role = Role::Preparation;
    const KIND: &str = "splitbft-new-view";
}

impl Dossier {
    /// The view votes on nothing up to here.
    pub fn floor(&self) -> OrderNumber {
        self.checkpoint.statement.order
    }

    pub fn proposals(&self) -> impl DoubleEndedIterator<Item = Proposal> {
        self.prepared.iter().map(|proof| proof.statement.0)
    }

    /// The batches that keep their order numbers in the new view.
    pub fn obligations(&self) -> BTreeMap<OrderNumber, Digest> {
        self.proposals().map(|one| (one.order, one.batch)).collect()
    }

    pub fn opens_its_view(&self, verifier: &Verifier) -> bool {
        verifier.is_quorum(self.view_changes.iter().map(|one| &one.by)) && self.holds(verifier)
    }

    /// However few its VIEW-CHANGEs are.
    pub fn holds(&self, verifier: &Verifier) -> bool {
        let window = verifier.seat.settings.window;
        let fits = |one: Proposal| {
            one.view < self.view && one.order > self.floor() && one.order - self.floor() <= window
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
            *order <= self.floor()
                || found.is_ok_and(|at| self.prepared[at].statement.0.view >= *view)
        };
        claims.view == self.view
            && claims.checkpoint <= self.floor()
            && claims.committed.len() as u64 <= window
            && claims.committed.iter().all(is_covered)
    }
}
