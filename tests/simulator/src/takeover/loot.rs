//! What passes through the attacker's brokers in one epoch.

use std::collections::BTreeMap;

use troika_splitbft::{Call, Prepare, Proposal, Proven, ToConfirmation, ToPreparation};
use troika_wire::bundle::Bundle;
use troika_wire::ordering::Checkpoint;
use troika_wire::{OrderNumber, View};

#[derive(Default)]
pub struct Loot {
    /// The highest that a Preparation was asked to vote in, and on.
    pub view: View,
    pub order: OrderNumber,
    /// The highest that a Confirmation was asked to leave for.
    pub view_asked: View,
    pub stable: Option<Proven<Checkpoint>>,
    pub prepared: BTreeMap<OrderNumber, Vec<Proven<Prepare>>>,
    pub bundles: Vec<Bundle>,
}

impl Loot {
    pub fn add_call(&mut self, call: &Call) {
        match call {
            Call::Preparation(ToPreparation::Propose(proposal)) => self.add_proposal(*proposal),
            Call::Preparation(ToPreparation::Second(first)) => self.add_proposal(first.statement.0),
            Call::Confirmation(ToConfirmation::Commit(proof)) => self.add_proof(proof),
            Call::Confirmation(ToConfirmation::LeaveFor(view)) => {
                self.view_asked = self.view_asked.max(*view)
            }
            Call::Confirmation(ToConfirmation::Stabilize(proof))
                if self.stable.as_ref().is_none_or(|held| held.statement < proof.statement) =>
            {
                self.stable = Some(proof.clone());
            }
            _ => {}
        }
    }

    pub fn add_proof(&mut self, proof: &Proven<Prepare>) {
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
