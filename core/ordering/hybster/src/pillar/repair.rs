//! Sending again what was lost. Each pillar says how far it is, and the others fill in the rest,
//! whoever first sent it.

use troika_wire::{NodeId, OrderNumber};

use super::Pillar;
use crate::internal::Out;
use crate::messages::{Message, Progress};
use crate::roles::Roles;
use crate::view_change::Part;

/// The batches in one answer to a peer.
pub const REPAIR_BYTES_MAX: usize = 2 * 1024 * 1024;
/// Bounds the work that a peer can cause by asking.
const ANSWERS_PER_TICK_MAX: u8 = 6;
/// A peer is helped when it lacks what was decided here this long ago, even if it is moving.
pub const LAG_TICKS: usize = 3;

#[derive(Clone, Default)]
pub struct PeerProgress {
    last: Option<Progress>,
    answers: u8,
    /// The missing PREPARE that this peer was last asked for.
    gap: Option<Progress>,
}

impl PeerProgress {
    pub fn tick(&mut self) {
        self.answers = 0;
    }

    pub fn may_be_answered(&mut self) -> bool {
        self.answers = self.answers.saturating_add(1);
        self.answers <= ANSWERS_PER_TICK_MAX
    }
}

impl Pillar {
    pub(super) fn progress(&self) -> Progress {
        Progress {
            view: self.view,
            established: self.established,
            stable: self.stable.order(),
            next_vote: self.log.next_vote,
            next_decision: self.log.next_decision(),
        }
    }

    pub(super) fn accept_progress(&mut self, from: NodeId, theirs: Progress, out: &mut Out) {
        let earlier = self.peers[from.index()].progress.last.replace(theirs);
        // A peer can go on deciding while it is stuck in voting, and the other way round.
        let stuck = earlier.is_some_and(|earlier| {
            (earlier.next_vote, earlier.view) == (theirs.next_vote, theirs.view)
                || earlier.next_decision == theirs.next_decision
        });
        if stuck || theirs.next_decision < self.earlier_decisions[0] {
            self.repair(from, theirs, out);
        }
        // The NEW-VIEW of a leader needs acknowledging even by those who have moved on.
        let unproven = self.transition.new_view.as_ref().filter(|_| !self.established);
        if let Some(new_view) = unproven {
            out.send(from, Message::Part(Box::new(Part::NewView(new_view.clone()))));
        } else if stuck || theirs.view < self.view || !theirs.established {
            self.repair_view(from, theirs, out);
        }
    }

    pub(super) fn report_gap_before(&mut self, order: OrderNumber, to: NodeId, out: &mut Out) {
        let progress = self.progress();
        let next_is_here =
            self.log.slot(progress.next_vote).is_some_and(|one| one.offered.is_some());
        if !self.established || order < progress.next_vote || next_is_here {
            return;
        }
        let asked = self.peers[to.index()].progress.gap.replace(progress);
        if asked
            .is_none_or(|asked| (asked.view, asked.next_vote) != (self.view, progress.next_vote))
        {
            out.send(to, Message::Gap(progress));
        }
    }

    pub(super) fn repair(&self, to: NodeId, theirs: Progress, out: &mut Out) {
        if self.index == 0 && theirs.stable < self.stable.order() {
            out.send(to, Message::CheckpointProof(self.stable.clone()));
        }

        let votes_with_us = self.established && theirs.view == self.view;
        let first = match votes_with_us {
            true => theirs.next_decision.min(theirs.next_vote),
            false => theirs.next_decision,
        };
        let last = self.log.last().min(theirs.stable + 2 * self.seat.settings.window);
        let orders = self.seat.orders_after(self.index, first.saturating_sub(1).max(theirs.stable));
        let mut bytes = 0;
        for order in orders.take_while(|order| *order <= last) {
            let lacks_prepare = votes_with_us && order >= theirs.next_vote;
            bytes +=
                self.repair_order(to, order, order >= theirs.next_decision, lacks_prepare, out);
            if bytes >= REPAIR_BYTES_MAX {
                return;
            }
        }
    }

    /// Returns the bytes of batches that it sent.
    fn repair_order(
        &self,
        to: NodeId,
        order: OrderNumber,
        lacks_decision: bool,
        lacks_prepare: bool,
        out: &mut Out,
    ) -> usize {
        let mut bytes = 0;
        let decision = self.log.decision(order);
        if let Some(decision) = decision {
            let has_prepare = decision.prepare.proposal.view == self.view;
            if lacks_decision || (lacks_prepare && has_prepare) {
                out.send(to, Message::Decision(decision.clone()));
                bytes += decision.batch.size_bytes();
                if has_prepare {
                    return bytes;
                }
            }
        }
        let Some(slot) = self.log.slot(order) else { return bytes };
        let mut current = slot.prepares().filter(|(one, _)| one.proposal.view == self.view);
        if lacks_prepare && let Some((prepare, batch)) = current.next() {
            out.send(to, Message::Prepare(*prepare, batch.clone()));
            bytes += batch.size_bytes();
        }
        if lacks_decision && decision.is_none() {
            for (proposal, by) in slot.commits().iter().filter(|(_, by)| by.node != to) {
                out.send(to, Message::Commit(*proposal, *by));
            }
        }
        bytes
    }

    fn repair_view(&self, to: NodeId, theirs: Progress, out: &mut Out) {
        if theirs.view > self.view || (theirs.view == self.view && theirs.established) {
            return;
        }
        let transition = &self.transition;
        let mut send = |part| out.send(to, Message::Part(Box::new(part)));
        if let (Some(new_view), Some(proof)) = (&transition.new_view, &transition.proof) {
            send(Part::NewView(new_view.clone()));
            if self.index == 0 {
                out.send(to, Message::ViewProof((**proof).clone()));
            }
            return;
        }
        if let Some(certificate) = &transition.certificate
            && theirs.view <= certificate.part.view
        {
            send(Part::Certificate(certificate.part.clone()));
        }
        if let Some(view_change) = &transition.view_change {
            send(Part::ViewChange(view_change.clone()));
        }
    }
}
