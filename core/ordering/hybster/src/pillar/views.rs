//! A pillar's role in a view change: it creates its parts of the VIEW-CHANGE and the NEW-VIEW.

use std::sync::Arc;

use troika_wire::bundle::Batch;
use troika_wire::{Digest, OrderNumber, Tag, View};

use super::log::CarriedPrepare;
use super::{AwaitingCertificate, Pillar};
use crate::internal::{HeldCertificate, Out, PillarReport, WithPayloads};
use crate::messages::{PillarMessage, Prepare, Proposal};
use crate::statements;
use crate::view_change::{NewView, ViewChange, ViewChangeBody, ViewChangePart, ViewProof};

/// The messages that led to the current view, kept for retransmission to lagging peers.
#[derive(Default)]
pub struct ViewTransition {
    /// The highest view-change certificate that this pillar has acted on.
    pub certificate: Option<HeldCertificate>,
    pub view_change: Option<ViewChange>,
    pub new_view: Option<NewView>,
    pub proof: Option<Arc<ViewProof>>,
    /// The leader's PREPAREs for a NEW-VIEW that is still being certified.
    pub reproposals: Vec<Prepare>,
}

impl ViewTransition {
    pub fn payload(&self, digest: Digest) -> Option<&Batch> {
        self.certificate.as_ref()?.payloads.get(&digest)
    }
}

impl Pillar {
    pub(super) fn leave_view(&mut self, to: View, certificate: Option<Box<HeldCertificate>>) {
        let certificate = certificate.map(|boxed| *boxed);
        self.view = to;
        self.established = false;
        self.log.restart_voting();
        self.transition = ViewTransition { certificate, ..ViewTransition::default() };
        self.learn_prepares();

        let mut proofs: Vec<ViewProof> = Vec::new();
        for proof in self.log.carried().filter_map(|carried| carried.proof.as_deref()) {
            if proofs.iter().all(|known| known.start != proof.start) {
                proofs.push(proof.clone());
            }
        }
        let body = ViewChangeBody {
            author: self.context.me,
            view: to,
            checkpoint: self.stable.clone(),
            prepares: self.log.carried().map(|carried| carried.prepare).collect(),
            proofs,
        };
        let statement = statements::view_change(self.context.epoch(), &body, self.counter);
        self.certify(statement, AwaitingCertificate::ViewChange(Box::new(body), self.counter));
    }

    /// A faulty replica can hide its votes by skipping a view. That is safe because every quorum
    /// includes a correct replica, which carries the PREPAREs from the skipped view's certificate.
    fn learn_prepares(&mut self) {
        let Some(WithPayloads { part, payloads }) = &self.transition.certificate else { return };
        for (prepare, proof) in part.latest_prepares().into_values() {
            if let Some(batch) = payloads.get(&prepare.proposal.batch).cloned() {
                let proof = proof.cloned().map(Arc::new);
                self.log.keep_for_view_change(CarriedPrepare { prepare: *prepare, batch, proof });
            }
        }
    }

    pub(super) fn send_view_change(&mut self, view_change: ViewChange, out: &mut Out) {
        if view_change.body.view != self.view {
            return;
        }
        self.transition.view_change = Some(view_change.clone());
        let part = ViewChangePart::ViewChange(view_change);
        out.broadcast(PillarMessage::Part(Box::new(part.clone())));
        self.accept_part(self.context.me, part, out);
    }

    pub(super) fn create_new_view(
        &mut self,
        certificate: HeldCertificate,
        last_order: OrderNumber,
    ) {
        let proposals = certificate.part.proposals(&self.context, self.index, last_order);
        for proposal in &proposals {
            let statement = statements::prepare(self.context.epoch(), proposal);
            self.certify(statement, AwaitingCertificate::Reproposal(*proposal));
        }
        self.certify(
            statements::new_view(&certificate.part, proposals.len()),
            AwaitingCertificate::NewView,
        );
        self.transition.certificate = Some(certificate);
    }

    pub(super) fn send_new_view(&mut self, tag: Tag, out: &mut Out) {
        let Some(held) = self.transition.certificate.clone() else { return };
        let WithPayloads { part: certificate, payloads } = held;
        let prepares = std::mem::take(&mut self.transition.reproposals);
        let new_view = NewView { certificate, prepares, tag };
        self.transition.new_view = Some(new_view.clone());
        let part = ViewChangePart::NewView(new_view);
        out.broadcast(PillarMessage::Part(Box::new(part.clone())));
        let held = Box::new(WithPayloads { part, payloads });
        self.reports.push(PillarReport::Part { from: self.context.me, pillar: self.index, held });
    }

    pub(super) fn enter_view(
        &mut self,
        new_view: WithPayloads<NewView>,
        proof: ViewProof,
        out: &mut Out,
    ) {
        let WithPayloads { part: new_view, payloads } = new_view;
        if self.index == 0 && self.is_leader() {
            out.broadcast(PillarMessage::ViewProof(proof.clone()));
        }
        let proof = Some(Arc::new(proof));
        self.established = true;

        let empty = Batch::empty();
        for prepare in &new_view.prepares {
            let Proposal { order, batch: digest, .. } = prepare.proposal;
            let filler = (digest == empty.digest()).then_some(&empty);
            let Some(batch) = payloads.get(&digest).or(filler).cloned() else { continue };
            if self.is_leader() {
                self.log.next_vote =
                    self.log.next_vote.max(self.context.next_order(self.index, order));
            } else if let Some(slot) = self.log.slot_mut(order) {
                slot.pending_prepare = Some((*prepare, batch.clone()));
            }
            self.log.keep_for_view_change(CarriedPrepare {
                prepare: *prepare,
                batch,
                proof: proof.clone(),
            });
            self.try_decide(order, out);
        }

        self.transition = ViewTransition {
            certificate: Some(WithPayloads { part: new_view.certificate.clone(), payloads }),
            new_view: Some(new_view),
            proof,
            ..ViewTransition::default()
        };
        self.vote();
    }
}
