//! A pillar's share of leaving one view and entering the next.

use std::sync::Arc;

use troika_wire::bundle::Batch;
use troika_wire::counters::CounterValue;
use troika_wire::{Digest, OrderNumber, Tag, View};

use super::log::Carried;
use super::{Certifying, Pillar};
use crate::internal::{Held, Out, Report};
use crate::messages::{Message, Prepare, Proposal};
use crate::roles::Roles;
use crate::statements;
use crate::view_change::{NewView, Part, Testimony, ViewCertificate, ViewChange, ViewProof};

/// How this pillar came to its view. It is kept to bring others along.
#[derive(Default)]
pub struct Transition {
    /// The highest view-change certificate that it has acted on.
    pub certificate: Option<Held<ViewCertificate>>,
    pub view_change: Option<ViewChange>,
    pub new_view: Option<NewView>,
    pub proof: Option<Arc<ViewProof>>,
    /// The leader's PREPAREs for a NEW-VIEW that is still being certified.
    reproposals: Vec<Prepare>,
}

impl Transition {
    pub fn payload(&self, digest: Digest) -> Option<&Batch> {
        self.certificate.as_ref()?.payloads.get(&digest)
    }
}

impl Pillar {
    pub(super) fn leave(&mut self, to: View, certificate: Option<Held<ViewCertificate>>) {
        self.view = to;
        self.established = false;
        self.log.restart_voting();
        self.transition = Transition { certificate, ..Transition::default() };
        self.learn_survivors();

        let mut proofs: Vec<ViewProof> = Vec::new();
        for proof in self.log.carried().filter_map(|carried| carried.proof.as_deref()) {
            if proofs.iter().all(|known| known.start != proof.start) {
                proofs.push(proof.clone());
            }
        }
        let testimony = Testimony {
            author: self.seat.me,
            view: to,
            checkpoint: self.stable.clone(),
            prepares: self.log.carried().map(|carried| carried.prepare).collect(),
            proofs,
        };
        let statement =
            statements::view_change(self.seat.members.epoch(), &testimony, self.counter);
        self.certify(statement, Certifying::ViewChange(Box::new(testimony), self.counter));
    }

    /// A faulty replica can shed its votes by skipping a view. A correct one that carries what the
    /// skipped view's certificate showed is in every quorum, so nothing is lost by it.
    fn learn_survivors(&mut self) {
        let Some(Held { part, payloads }) = &self.transition.certificate else { return };
        for (prepare, proof) in part.survivors().into_values() {
            if let Some(batch) = payloads.get(&prepare.proposal.batch).cloned() {
                let proof = proof.cloned().map(Arc::new);
                self.log.carry(Carried { prepare: *prepare, batch, proof });
            }
        }
    }

    pub(super) fn send_view_change(
        &mut self,
        testimony: Testimony,
        previous: CounterValue,
        tag: Tag,
        out: &mut Out,
    ) {
        if testimony.view != self.view {
            return;
        }
        let view_change = ViewChange { testimony, previous, tag };
        self.transition.view_change = Some(view_change.clone());
        let part = Part::ViewChange(view_change);
        out.broadcast(Message::Part(Box::new(part.clone())));
        self.accept_part(self.seat.me, part, out);
    }

    pub(super) fn announce(&mut self, certificate: Held<ViewCertificate>, top: OrderNumber) {
        let proposals = certificate.part.proposals(&self.seat, self.index, top);
        for proposal in &proposals {
            let statement = statements::prepare(self.seat.members.epoch(), proposal);
            self.certify(statement, Certifying::Reproposal(*proposal));
        }
        self.certify(statements::new_view(&certificate.part, proposals.len()), Certifying::NewView);
        self.transition.certificate = Some(certificate);
    }

    pub(super) fn add_reproposal(&mut self, proposal: Proposal, tag: Tag) {
        self.transition.reproposals.push(Prepare { proposal, tag });
    }

    pub(super) fn send_new_view(&mut self, tag: Tag, out: &mut Out) {
        let Some(Held { part: certificate, payloads }) = self.transition.certificate.clone() else {
            return;
        };
        let prepares = std::mem::take(&mut self.transition.reproposals);
        let new_view = NewView { certificate, prepares, tag };
        self.transition.new_view = Some(new_view.clone());
        let part = Part::NewView(new_view);
        out.broadcast(Message::Part(Box::new(part.clone())));
        let held = Box::new(Held { part, payloads });
        self.reports.push(Report::Part { from: self.seat.me, pillar: self.index, held });
    }

    pub(super) fn enter(&mut self, new_view: Held<NewView>, proof: ViewProof, out: &mut Out) {
        let Held { part: new_view, payloads } = new_view;
        if self.index == 0 && self.leads() {
            out.broadcast(Message::ViewProof(proof.clone()));
        }
        let proof = Some(Arc::new(proof));
        self.established = true;

        let empty = Batch::empty();
        for prepare in &new_view.prepares {
            let Proposal { order, batch: digest, .. } = prepare.proposal;
            let filler = (digest == empty.digest()).then_some(&empty);
            let Some(batch) = payloads.get(&digest).or(filler).cloned() else { continue };
            if self.leads() {
                self.log.next_vote =
                    self.log.next_vote.max(self.seat.next_order(self.index, order));
            } else if let Some(slot) = self.log.slot_mut(order) {
                slot.offered = Some((*prepare, batch.clone()));
            }
            self.log.carry(Carried { prepare: *prepare, batch, proof: proof.clone() });
            self.try_to_decide(order, out);
        }

        self.transition = Transition {
            certificate: Some(Held { part: new_view.certificate.clone(), payloads }),
            new_view: Some(new_view),
            proof,
            ..Transition::default()
        };
        self.vote();
    }
}
