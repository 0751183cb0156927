//! Two-phase ordering: the leader's PREPARE, and a COMMIT from each follower.

use troika_wire::OrderNumber;
use troika_wire::bundle::Batch;
use troika_wire::ordering::LaneOutput;

use super::log::CarriedPrepare;
use super::{AwaitingCertificate, Pillar};
use crate::internal::Out;
use crate::messages::{Decision, PillarMessage, Prepare, Proposal, ReplicaTag};
use crate::{statements, stored_proofs};

impl Pillar {
    pub(super) fn is_leader(&self) -> bool {
        self.context.leader(self.view) == self.context.me
    }

    pub(super) fn propose(&mut self, order: OrderNumber, batch: Batch) {
        let proposal = Proposal { view: self.view, order, batch: batch.digest() };
        let statement = statements::prepare(self.context.epoch(), &proposal);
        self.log.next_vote = self.context.next_order(self.index, order);
        self.certify(statement, AwaitingCertificate::Prepare(proposal, batch));
    }

    pub(super) fn send_prepare(&mut self, prepare: Prepare, batch: Batch, out: &mut Out) {
        out.broadcast(PillarMessage::Prepare(prepare, batch.clone()));
        self.log.keep_for_view_change(CarriedPrepare {
            prepare,
            batch,
            proof: self.transition.proof.clone(),
        });
    }

    pub(super) fn wants_prepare(&self, proposal: &Proposal) -> bool {
        proposal.view == self.view
            && !self.is_leader()
            && proposal.order >= self.log.next_vote
            && self.log.is_in_receive_window(proposal.order)
    }

    pub(super) fn accept_prepare(&mut self, prepare: Prepare, batch: Batch, out: &mut Out) {
        let order = prepare.proposal.order;
        if self.wants_prepare(&prepare.proposal)
            && let Some(slot) = self.log.slot_mut(order)
        {
            slot.pending_prepare = Some((prepare, batch));
            self.vote();
            self.try_decide(order, out);
            // Links deliver in order, so an out-of-order PREPARE means that one was lost.
            self.report_gap_before(order, self.context.leader(self.view), out);
        }
    }

    pub(super) fn accept_commit(&mut self, proposal: Proposal, by: ReplicaTag, out: &mut Out) {
        if let Some(slot) = self.log.slot_mut(proposal.order) {
            slot.add_commit(proposal, by);
            self.try_decide(proposal.order, out);
            // The leader may be excluding this replica. Ask now, because by the next tick peers may
            // have discarded the missing messages.
            if by.node != self.context.me
                && proposal.order > self.log.next_vote + self.context.settings.window / 4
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
        // Later order numbers may need this pillar's vote, and votes must be consecutive.
        self.accept_prepare(prepare, batch, out);
    }

    /// Votes for each consecutive pending PREPARE inside the window.
    pub(super) fn vote(&mut self) {
        while self.established
            && self.log.next_vote <= self.stable.order() + self.context.settings.window
            && let Some(slot) = self.log.slot_mut(self.log.next_vote)
            && let Some((prepare, batch)) = slot.pending_prepare.take()
        {
            let proposal = prepare.proposal;
            slot.carried =
                Some(CarriedPrepare { prepare, batch, proof: self.transition.proof.clone() });
            self.log.next_vote = self.context.next_order(self.index, proposal.order);
            let statement = statements::commit(self.context.epoch(), &proposal);
            self.certify(statement, AwaitingCertificate::Commit(proposal));
        }
    }

    pub(super) fn try_decide(&mut self, order: OrderNumber, out: &mut Out) {
        if let Some(decision) = self.log.new_decision(order) {
            self.deliver(decision, out);
        }
    }

    fn deliver(&mut self, decision: Decision, out: &mut Out) {
        out.output(LaneOutput::Execution(
            self.context.epoch(),
            stored_proofs::committed(&decision),
        ));
        self.log.decide(decision);
    }
}
