//! Preparation signs at most one batch for an order number in a view, and only one that the
//! earlier views allow.

use std::collections::BTreeMap;

use troika_wire::{Digest, OrderNumber, View};

use crate::{Answer, Dossier, Prepare, Proposal, ToPreparation, Vote, Voter};

pub struct Preparation {
    voter: Voter,
    view: View,
    /// Its last vote in this view, or the checkpoint that the view began at.
    last: OrderNumber,
    obligations: BTreeMap<OrderNumber, Digest>,
}

impl Preparation {
    pub fn new(voter: Voter) -> Self {
        Self { voter, view: 0, last: 0, obligations: BTreeMap::new() }
    }

    pub fn answer(&mut self, call: ToPreparation) -> Answer {
        let verifier = self.voter.verifier();
        let vote = match call {
            ToPreparation::EnterEpoch(certificate) => {
                if self.voter.enter(&certificate) {
                    self.begin(0, certificate.members().base().order, BTreeMap::new());
                }
                None
            }
            ToPreparation::Propose(proposal) if self.leads(proposal.view) => self.prepare(proposal),
            ToPreparation::Second(first) if verifier.is_signed_by_leader(&first, self.view) => {
                self.prepare(first.statement.0)
            }
            ToPreparation::OpenView(dossier) if self.leads(dossier.view) => {
                self.enter_view(&dossier)?;
                Some(Vote::NewView(Box::new(self.voter.sign(*dossier)?)))
            }
            ToPreparation::EnterView(new_view)
                if verifier.is_signed_by_leader(&new_view, new_view.statement.view) =>
            {
                self.enter_view(&new_view.statement);
                None
            }
            _ => None,
        };
        Some((self.voter.epoch(), vote?))
    }

    fn leads(&self, view: View) -> bool {
        self.voter.seat().members.leader(view) == self.voter.seat().me
    }

    fn prepare(&mut self, proposal @ Proposal { view, order, batch }: Proposal) -> Option<Vote> {
        let is_allowed = self.obligations.get(&order).is_none_or(|owed| *owed == batch);
        if view != self.view || order <= self.last || !is_allowed {
            return None;
        }
        self.last = order;
        self.voter.sign(Prepare(proposal)).map(Vote::Prepare)
    }

    fn enter_view(&mut self, dossier: &Dossier) -> Option<()> {
        (dossier.view > self.view && dossier.opens_its_view(self.voter.verifier()))
            .then(|| self.begin(dossier.view, dossier.floor(), dossier.obligations()))
    }

    fn begin(
        &mut self,
        view: View,
        floor: OrderNumber,
        obligations: BTreeMap<OrderNumber, Digest>,
    ) {
        (self.view, self.last, self.obligations) = (view, floor, obligations);
    }
}
