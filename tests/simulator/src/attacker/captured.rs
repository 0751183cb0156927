//! Messages captured by the attacker's brokers in one epoch.

use std::collections::BTreeMap;

use troika_splitbft::{
    CompartmentRequest, Prepare, Proposal, QuorumProof, ToConfirmation, ToPreparation,
};
use troika_wire::bundle::Bundle;
use troika_wire::ordering::Checkpoint;
use troika_wire::{OrderNumber, View};

#[derive(Default)]
pub struct CapturedMessages {
    /// The highest view, and below it the highest order number, that a Preparation was asked to
    /// vote on.
    pub view: View,
    pub order: OrderNumber,
    /// The highest view that a Confirmation was asked to change to.
    pub view_requested: View,
    pub stable: Option<QuorumProof<Checkpoint>>,
    pub prepared: BTreeMap<OrderNumber, Vec<QuorumProof<Prepare>>>,
    pub bundles: Vec<Bundle>,
}

impl CapturedMessages {
    pub fn add_call(&mut self, call: &CompartmentRequest) {
        match call {
            CompartmentRequest::Preparation(ToPreparation::Propose(proposal)) => {
                self.add_proposal(*proposal)
            }
            CompartmentRequest::Preparation(ToPreparation::PrePrepare(pre_prepare)) => {
                self.add_proposal(pre_prepare.statement.0)
            }
            CompartmentRequest::Confirmation(ToConfirmation::Commit(proof)) => {
                self.add_proof(proof)
            }
            CompartmentRequest::Confirmation(ToConfirmation::StartViewChange(view)) => {
                self.view_requested = self.view_requested.max(*view)
            }
            CompartmentRequest::Confirmation(ToConfirmation::Stabilize(proof))
                if self.stable.as_ref().is_none_or(|held| held.statement < proof.statement) =>
            {
                self.stable = Some(proof.clone());
            }
            _ => {}
        }
    }

    pub fn add_proof(&mut self, proof: &QuorumProof<Prepare>) {
        let proofs = self.prepared.entry(proof.statement.0.order).or_default();
        if proofs.iter().all(|held| held.statement != proof.statement) {
            proofs.push(proof.clone());
            proofs.sort_by_key(|held| held.statement.0.view);
        }
    }

    fn add_proposal(&mut self, proposal: Proposal) {
        (self.view, self.order) = (self.view.max(proposal.view), self.order.max(proposal.order));
    }
}
