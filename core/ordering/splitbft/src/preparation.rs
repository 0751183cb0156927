//! Preparation signs at most one batch per order number and view, and only a batch that is
//! consistent with earlier views.

use std::collections::BTreeMap;

use troika_wire::{Digest, OrderNumber, View};

use crate::{
    CompartmentResponse, CompartmentSigner, Prepare, Proposal, SignedVote, ToPreparation,
    ViewChangeSet,
};

pub struct Preparation {
    signer: CompartmentSigner,
    view: View,
    /// The order number of the last vote in this view, or of the view's starting checkpoint.
    last_order: OrderNumber,
    required_batches: BTreeMap<OrderNumber, Digest>,
}

impl Preparation {
    pub fn new(signer: CompartmentSigner) -> Self {
        Self { signer, view: 0, last_order: 0, required_batches: BTreeMap::new() }
    }

    pub fn handle(&mut self, call: ToPreparation) -> CompartmentResponse {
        let verifier = self.signer.verifier();
        let vote = match call {
            ToPreparation::EnterEpoch(certificate) => {
                if self.signer.enter_epoch(&certificate) {
                    (self.view, self.last_order) = (0, certificate.members().base().order);
                    self.required_batches.clear();
                }
                None
            }
            ToPreparation::Propose(proposal) if self.is_leader(proposal.view) => {
                self.prepare(proposal)
            }
            ToPreparation::PrePrepare(pre_prepare)
                if verifier.is_signed_by_leader(&pre_prepare, self.view) =>
            {
                self.prepare(pre_prepare.statement.0)
            }
            ToPreparation::CreateNewView(set) if self.is_leader(set.view) => {
                self.enter_view(&set)?;
                Some(SignedVote::NewView(Box::new(self.signer.sign(*set)?)))
            }
            ToPreparation::EnterView(new_view)
                if verifier.is_signed_by_leader(&new_view, new_view.statement.view) =>
            {
                self.enter_view(&new_view.statement);
                None
            }
            _ => None,
        };
        Some((self.signer.epoch(), vote?))
    }

    fn is_leader(&self, view: View) -> bool {
        self.signer.context().leader(view) == self.signer.context().me
    }

    fn prepare(&mut self, proposal: Proposal) -> Option<SignedVote> {
        let Proposal { view, order, batch } = proposal;
        let is_allowed =
            self.required_batches.get(&order).is_none_or(|required| *required == batch);
        if view != self.view || order <= self.last_order || !is_allowed {
            return None;
        }
        self.last_order = order;
        self.signer.sign(Prepare(proposal)).map(SignedVote::Prepare)
    }

    fn enter_view(&mut self, set: &ViewChangeSet) -> Option<()> {
        if set.view <= self.view || !set.is_valid_new_view(self.signer.verifier()) {
            return None;
        }
        (self.view, self.last_order) = (set.view, set.checkpoint_order());
        self.required_batches = set.required_batches();
        Some(())
    }
}
