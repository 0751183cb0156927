//! Confirmation commits proposals that a quorum has prepared, and reports them in its VIEW-CHANGE.

use std::collections::BTreeMap;

use troika_wire::{OrderNumber, View};

use crate::{
    Commit, CompartmentResponse, CompartmentSigner, Prepare, Proposal, QuorumProof, SignedVote,
    ToConfirmation, ViewChange,
};

pub struct Confirmation {
    signer: CompartmentSigner,
    /// Confirmation never commits in an earlier view.
    view: View,
    stable: OrderNumber,
    committed: BTreeMap<OrderNumber, View>,
}

impl Confirmation {
    pub fn new(signer: CompartmentSigner) -> Self {
        Self { signer, view: 0, stable: 0, committed: BTreeMap::new() }
    }

    pub fn handle(&mut self, call: ToConfirmation) -> CompartmentResponse {
        let vote = match call {
            ToConfirmation::EnterEpoch(certificate) => {
                if self.signer.enter_epoch(&certificate) {
                    (self.view, self.stable) = (0, certificate.members().base().order);
                    self.committed.clear();
                }
                None
            }
            ToConfirmation::Stabilize(proof) => {
                let order = proof.statement.order;
                if order > self.stable && self.signer.verifier().is_stable(&proof) {
                    self.stable = order;
                    self.committed.retain(|committed, _| *committed > order);
                }
                None
            }
            ToConfirmation::Commit(prepared) => self.commit(&prepared),
            ToConfirmation::StartViewChange(view) => self.start_view_change(view),
        };
        Some((self.signer.epoch(), vote?))
    }

    fn commit(&mut self, prepared: &QuorumProof<Prepare>) -> Option<SignedVote> {
        let proposal @ Proposal { view, order, .. } = prepared.statement.0;
        let is_in_window =
            order > self.stable && order - self.stable <= self.signer.context().settings.window;
        if view < self.view || !is_in_window || !self.signer.verifier().is_proven(prepared) {
            return None;
        }
        self.view = view;
        self.committed.insert(order, view);
        self.signer.sign(Commit(proposal)).map(SignedVote::Commit)
    }

    fn start_view_change(&mut self, view: View) -> Option<SignedVote> {
        if view <= self.view {
            return None;
        }
        self.view = view;
        let committed = self.committed.iter().map(|(order, view)| (*order, *view)).collect();
        let view_change = ViewChange { view, checkpoint: self.stable, committed };
        self.signer.sign(view_change).map(SignedVote::ViewChange)
    }
}
