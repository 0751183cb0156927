//! Confirmation commits what a quorum has prepared, and owns up to all of it in a view change.

use std::collections::BTreeMap;

use troika_wire::{OrderNumber, View};

use crate::{Answer, Commit, Prepare, Proposal, Proven, ToConfirmation, ViewChange, Vote, Voter};

pub struct Confirmation {
    voter: Voter,
    /// It commits in no earlier one.
    view: View,
    stable: OrderNumber,
    committed: BTreeMap<OrderNumber, View>,
}

impl Confirmation {
    pub fn new(voter: Voter) -> Self {
        Self { voter, view: 0, stable: 0, committed: BTreeMap::new() }
    }

    pub fn answer(&mut self, call: ToConfirmation) -> Answer {
        let vote = match call {
            ToConfirmation::EnterEpoch(certificate) => {
                if self.voter.enter(&certificate) {
                    (self.view, self.stable) = (0, certificate.members().base().order);
                    self.committed.clear();
                }
                None
            }
            ToConfirmation::Stabilize(proof) => {
                let order = proof.statement.order;
                if order > self.stable && self.voter.verifier().is_stable(&proof) {
                    self.stable = order;
                    self.committed.retain(|committed, _| *committed > order);
                }
                None
            }
            ToConfirmation::Commit(prepared) => self.commit(&prepared),
            ToConfirmation::LeaveFor(view) => self.leave_for(view),
        };
        Some((self.voter.epoch(), vote?))
    }

    fn commit(&mut self, prepared: &Proven<Prepare>) -> Option<Vote> {
        let proposal @ Proposal { view, order, .. } = prepared.statement.0;
        let is_in_window =
            order > self.stable && order - self.stable <= self.voter.seat().settings.window;
        if view < self.view || !is_in_window || !self.voter.verifier().is_proven(prepared) {
            return None;
        }
        self.view = view;
        self.committed.insert(order, view);
        self.voter.sign(Commit(proposal)).map(Vote::Commit)
    }

    fn leave_for(&mut self, view: View) -> Option<Vote> {
        if view <= self.view {
            return None;
        }
        self.view = view;
        let committed = self.committed.iter().map(|(order, view)| (*order, *view)).collect();
        let view_change = ViewChange { view, checkpoint: self.stable, committed };
        self.voter.sign(view_change).map(Vote::ViewChange)
    }
}
