//! Two-phase ordering: the leader's PREPARE, and a COMMIT from each follower.

use troika_wire::bundle::Batch;
use troika_wire::ordering::LaneOutput;
use troika_wire::{OrderNumber, Tag};

use super::log::Carried;
use super::{Certifying, Pillar};
use crate::internal::Out;
use crate::messages::{Decision, Endorsement, Message, Prepare, Proposal};
use crate::roles::Roles;
use crate::{audit, statements};

impl Pillar {
    pub(super) fn leads(&self) -> bool {
        self.seat.leader(self.view) == self.seat.me
    }

    pub(super) fn propose(&mut self, order: OrderNumber, batch: Batch) {
        let proposal = Proposal { view: self.view, order, batch: batch.digest() };
        let statement = statements::prepare(self.seat.members.epoch(), &proposal);
        self.log.next_vote = self.seat.next_order(self.index, order);
        self.certify(statement, Certifying::Prepare(proposal, batch));
    }

    pub(super) fn send_prepare(
        &mut self,
        proposal: Proposal,
        batch: Batch,
        tag: Tag,
        out: &mut Out,
    ) {
        let prepare = Prepare { proposal, tag };
        out.broadcast(Message::Prepare(prepare, batch.clone()));
        self.log.carry(Carried { prepare, batch, proof: self.transition.proof.clone() });
    }

    pub(super) fn wants_prepare(&self, proposal: &Proposal) -> bool {
        proposal.view == self.view
            && !self.leads()
            && proposal.order >= self.log.next_vote
            && self.log.has_room_for(proposal.order)
    }

    pub(super) fn accept_prepare(&mut self, prepare: Prepare, batch: Batch, out: &mut Out) {
        let order = prepare.proposal.order;
        if self.wants_prepare(&prepare.proposal)
            && let Some(slot) = self.log.slot_mut(order)
        {
            slot.offered = Some((prepare, batch));
            self.vote();
            self.try_to_decide(order, out);
            // Links keep their order, so a PREPARE that overtakes another shows a loss.
            self.report_gap_before(order, self.seat.leader(self.view), out);
        }
    }

    pub(super) fn accept_commit(&mut self, proposal: Proposal, by: Endorsement, out: &mut Out) {
        if let Some(slot) = self.log.slot_mut(proposal.order) {
            slot.add_commit(proposal, by);
            self.try_to_decide(proposal.order, out);
            // The leader may be leaving this replica out. By the next tick, the others could have
            // dropped what it lacks.
            if by.node != self.seat.me
                && proposal.order > self.log.next_vote + self.seat.settings.window / 4
            {
                self.report_gap_before(proposal.order, by.node, out);
            }
        }
    }

    pub(super) fn accept_decision(&mut self, decision: Decision, out: &mut Out) {
        let (prepare, batch) = (decision.prepare, decision.batch.clone());
        if self.log.is_undecided(prepare.proposal.order) {
            self.deliver(decision, out);
        }
        // The order numbers after it may need this pillar's vote, and votes cannot skip one.
        self.accept_prepare(prepare, batch, out);
    }

    /// Votes for every PREPARE that is next in line and inside the window.
    pub(super) fn vote(&mut self) {
        while self.established
            && self.log.next_vote <= self.stable.order() + self.seat.settings.window
            && let Some(slot) = self.log.slot_mut(self.log.next_vote)
            && let Some((prepare, batch)) = slot.offered.take()
        {
            let proposal = prepare.proposal;
            slot.carried = Some(Carried { prepare, batch, proof: self.transition.proof.clone() });
            self.log.next_vote = self.seat.next_order(self.index, proposal.order);
            let statement = statements::commit(self.seat.members.epoch(), &proposal);
            self.certify(statement, Certifying::Commit(proposal));
        }
    }

    pub(super) fn try_to_decide(&mut self, order: OrderNumber, out: &mut Out) {
        if let Some(decision) = self.log.fresh_decision(order) {
            self.deliver(decision, out);
        }
    }

    fn deliver(&mut self, decision: Decision, out: &mut Out) {
        out.output(LaneOutput::Execution(self.seat.members.epoch(), audit::committed(&decision)));
        self.log.decide(decision);
    }
}
