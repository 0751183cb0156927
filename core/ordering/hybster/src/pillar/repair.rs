//! Retransmits lost messages. Each pillar reports its progress, and peers send what it is missing,
//! including messages that other replicas created.

use troika_wire::{NodeId, OrderNumber};

use super::Pillar;
use crate::internal::Out;
use crate::messages::{PillarMessage, PillarProgress};
use crate::view_change::ViewChangePart;

/// The limit on batch bytes in one response to a peer.
pub const REPAIR_BYTES_MAX: usize = 2 * 1024 * 1024;
/// Bounds the work that a peer's requests can cause.
const REQUESTS_PER_TICK_MAX: u8 = 6;
/// A peer that lacks a decision made here this many ticks ago is repaired, even if it is advancing.
pub const LAG_TICKS: usize = 3;

#[derive(Clone, Default)]
pub struct PeerProgress {
    last: Option<PillarProgress>,
    requests: u8,
    /// This pillar's progress when it last asked this peer for a missing PREPARE.
    gap: Option<PillarProgress>,
}

impl PeerProgress {
    pub fn tick(&mut self) {
        self.requests = 0;
    }

    pub fn allow_request(&mut self) -> bool {
        self.requests = self.requests.saturating_add(1);
        self.requests <= REQUESTS_PER_TICK_MAX
    }
}

impl Pillar {
    pub(super) fn progress(&self) -> PillarProgress {
        PillarProgress {
            view: self.view,
            established: self.established,
            stable: self.stable.order(),
            next_vote: self.log.next_vote,
            next_decision: self.log.next_decision(),
        }
    }

    pub(super) fn accept_progress(&mut self, from: NodeId, theirs: PillarProgress, out: &mut Out) {
        let earlier = self.peers[from.index()].progress.last.replace(theirs);
        // A peer can keep deciding while its voting is stuck, and vice versa.
        let stuck = earlier.is_some_and(|earlier| {
            (earlier.next_vote, earlier.view) == (theirs.next_vote, theirs.view)
                || earlier.next_decision == theirs.next_decision
        });
        if stuck || theirs.next_decision < self.earlier_decisions[0] {
            self.repair(from, theirs, out);
        }
        // A leader's NEW-VIEW needs acknowledgments even from replicas that are in a later view.
        let unproven = self.transition.new_view.as_ref().filter(|_| !self.established);
        if let Some(new_view) = unproven {
            let part = ViewChangePart::NewView(new_view.clone());
            out.send(from, PillarMessage::Part(Box::new(part)));
        } else if stuck || theirs.view < self.view || !theirs.established {
            self.repair_view(from, theirs, out);
        }
    }

    pub(super) fn report_gap_before(&mut self, order: OrderNumber, to: NodeId, out: &mut Out) {
        let progress = self.progress();
        let next_is_here =
            self.log.slot(progress.next_vote).is_some_and(|one| one.pending_prepare.is_some());
        if !self.established || order < progress.next_vote || next_is_here {
            return;
        }
        let asked = self.peers[to.index()].progress.gap.replace(progress);
        if asked.is_none_or(|old| (old.view, old.next_vote) != (self.view, progress.next_vote)) {
            out.send(to, PillarMessage::Gap(progress));
        }
    }

    pub(super) fn repair(&self, to: NodeId, theirs: PillarProgress, out: &mut Out) {
        if self.index == 0 && theirs.stable < self.stable.order() {
            out.send(to, PillarMessage::CheckpointProof(self.stable.clone()));
        }

        let votes_with_us = self.established && theirs.view == self.view;
        let first = match votes_with_us {
            true => theirs.next_decision.min(theirs.next_vote),
            false => theirs.next_decision,
        };
        let last = self.log.last_order().min(theirs.stable + 2 * self.context.settings.window);
        let orders =
            self.context.orders_after(self.index, first.saturating_sub(1).max(theirs.stable));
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

    /// Returns the number of batch bytes sent.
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
                out.send(to, PillarMessage::Decision(decision.clone()));
                bytes += decision.batch.size_bytes();
                if has_prepare {
                    return bytes;
                }
            }
        }
        let Some(slot) = self.log.slot(order) else { return bytes };
        let mut current = slot.prepares().filter(|(one, _)| one.proposal.view == self.view);
        if lacks_prepare && let Some((prepare, batch)) = current.next() {
            out.send(to, PillarMessage::Prepare(*prepare, batch.clone()));
            bytes += batch.size_bytes();
        }
        if lacks_decision && decision.is_none() {
            for (proposal, by) in slot.commits.iter().filter(|(_, by)| by.node != to) {
                out.send(to, PillarMessage::Commit(*proposal, *by));
            }
        }
        bytes
    }

    fn repair_view(&self, to: NodeId, theirs: PillarProgress, out: &mut Out) {
        if theirs.view > self.view || (theirs.view == self.view && theirs.established) {
            return;
        }
        let transition = &self.transition;
        let mut send = |part| out.send(to, PillarMessage::Part(Box::new(part)));
        if let (Some(new_view), Some(proof)) = (&transition.new_view, &transition.proof) {
            send(ViewChangePart::NewView(new_view.clone()));
            if self.index == 0 {
                out.send(to, PillarMessage::ViewProof((**proof).clone()));
            }
            return;
        }
        if let Some(certificate) = &transition.certificate
            && theirs.view <= certificate.part.view
        {
            send(ViewChangePart::Certificate(certificate.part.clone()));
        }
        if let Some(view_change) = &transition.view_change {
            send(ViewChangePart::ViewChange(view_change.clone()));
        }
    }
}
