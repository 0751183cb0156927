//! Normal-case operation: PRE-PREPARE, PREPARE and COMMIT for each order number.

use troika_splitbft::CompartmentRequest::{Confirmation, Preparation};
use troika_splitbft::{
    Commit, Prepare, Proposal, QuorumProof, Signed, ToConfirmation, ToPreparation,
};
use troika_wire::bundle::Batch;
use troika_wire::codec::encode;
use troika_wire::ordering::{FromOrdering, LaneOutput};
use troika_wire::{NodeId, OrderNumber};

use super::Broker;
use crate::log::{BrokerSlot, ProposedBatch};
use crate::messages::BrokerMessage;

/// Once this many batches are in flight, only full batches are proposed. One round of signatures
/// costs as much as a thousand requests.
const PIPELINE_DEPTH: u64 = 1;

impl Broker {
    pub(super) fn propose(&mut self) {
        while self.next_vote <= self.high_water_mark() {
            let order = self.next_vote;
            let reproposals = self.current.reproposals.remove(&order);
            if !self.is_decided(order) {
                let Some(batch) = reproposals.or_else(|| self.next_batch(order)) else { return };
                let proposal = Proposal { view: self.current.view, order, batch: batch.digest() };
                let proposed = ProposedBatch { proposal, batch, leader_signature: None };
                self.log.entry(order).or_default().proposed = Some(proposed);
                self.calls.push(Preparation(ToPreparation::Propose(proposal)));
            }
            self.next_vote += 1;
        }
    }

    fn next_batch(&mut self, order: OrderNumber) -> Option<Batch> {
        if order < self.current.last_reproposal {
            return Some(Batch::empty());
        }
        let is_busy = order > self.window.last_executed() + PIPELINE_DEPTH;
        let bundles_max = self.context().settings.batch_bundles_max();
        self.backlog.next_batch(bundles_max, is_busy).map(Batch::new)
    }

    pub(super) fn handle_pre_prepare(&mut self, pre_prepare: Signed<Prepare>, batch: Batch) {
        let proposal @ Proposal { view, order, .. } = pre_prepare.statement.0;
        let is_acceptable = self.current.established
            && (view, pre_prepare.by.node) == (self.current.view, self.leader())
            && proposal.batch == batch.digest()
            && batch.is_within_limits();
        let slot = is_acceptable.then(|| self.slot(order)).flatten();
        let Some(slot) = slot.filter(|slot| slot.proposed_in(view).is_none()) else { return };
        slot.proposed =
            Some(ProposedBatch { proposal, batch, leader_signature: Some(pre_prepare.by) });
        self.prepare_pending();
        if self.next_vote < order && self.next_vote <= self.high_water_mark() {
            self.report_gap();
        }
        self.handle_prepare(pre_prepare);
        self.decide_if_committed(Commit(proposal));
    }

    /// Asks a follower's Preparation to vote on pending PRE-PREPAREs in order. Skips order numbers
    /// that were decided without this node.
    pub(super) fn prepare_pending(&mut self) {
        while self.current.established
            && !self.is_leader()
            && self.next_vote <= self.high_water_mark()
        {
            let Some(slot) = self.log.get(&self.next_vote) else { return };
            match slot.proposed_in(self.current.view) {
                Some(&ProposedBatch { proposal, leader_signature: Some(by), .. }) => {
                    let pre_prepare = Box::new(Signed { statement: Prepare(proposal), by });
                    self.calls.push(Preparation(ToPreparation::PrePrepare(pre_prepare)));
                }
                _ if slot.decided.is_some() => {}
                _ => return,
            }
            self.next_vote += 1;
        }
    }

    pub(super) fn send_prepare(&mut self, vote: Signed<Prepare>) {
        let Prepare(proposal) = vote.statement;
        let proposed = self.log.get_mut(&proposal.order).and_then(|slot| slot.proposed.as_mut());
        let Some(proposed) = proposed.filter(|one| one.proposal == proposal) else { return };
        self.out.broadcast(match proposed.leader_signature {
            Some(_) => BrokerMessage::Prepare(vote.clone()),
            None => BrokerMessage::PrePrepare(vote.clone(), proposed.batch.clone()),
        });
        let pre_prepare = Signed { by: *proposed.leader_signature.get_or_insert(vote.by), ..vote };
        if let Some(slot) = self.slot(proposal.order) {
            [pre_prepare, vote].into_iter().for_each(|vote| slot.prepares.add_trusted(vote));
            // An invalid proof must not replace one that Confirmation will report in a VIEW-CHANGE.
            if slot.prepared.is_some() {
                slot.prepares.distrust_all();
            }
            self.commit_if_prepared(proposal.order);
        }
    }

    pub(super) fn send_commit(&mut self, vote: Signed<Commit>) {
        let commit @ Commit(proposal) = vote.statement;
        self.out.broadcast(BrokerMessage::Commit(vote.clone()));
        if let Some(slot) = self.slot(proposal.order) {
            slot.commits.add_trusted(vote);
            self.decide_if_committed(commit);
        }
    }

    /// Keeps a PREPARE of any view, because it may arrive before that view's NEW-VIEW.
    pub(super) fn handle_prepare(&mut self, vote: Signed<Prepare>) {
        let Prepare(Proposal { view, order, .. }) = vote.statement;
        if let Some(slot) = self.slot(order) {
            slot.prepares.add(vote, |Prepare(earlier)| earlier.view <= view);
            self.commit_if_prepared(order);
        }
    }

    /// Commits only if this node holds the batch, because the next leader may fetch it from here.
    pub(super) fn commit_if_prepared(&mut self, order: OrderNumber) {
        let (view, may_vote) = (self.current.view, order <= self.high_water_mark());
        let Some(slot) = self.log.get_mut(&order).filter(|_| may_vote) else { return };
        let is_done =
            slot.prepared.as_ref().is_some_and(|(proof, _)| proof.statement.0.view == view);
        let Some(proposed) = slot.proposed_in(view).filter(|_| !is_done) else { return };
        let (prepare, batch) = (Prepare(proposed.proposal), proposed.batch.clone());
        let proof = slot.prepares.quorum_proof(prepare, &self.verifier, &mut self.invalid_senders);
        if let Some(proof) = proof {
            self.calls.push(Confirmation(ToConfirmation::Commit(proof.clone())));
            slot.prepared = Some((proof, batch));
        }
    }

    pub(super) fn handle_commit(&mut self, vote: Signed<Commit>) {
        let commit @ Commit(Proposal { view, order, .. }) = vote.statement;
        if let Some(slot) = self.slot(order) {
            slot.commits.add(vote, |Commit(earlier)| earlier.view <= view);
            self.decide_if_committed(commit);
        }
    }

    fn decide_if_committed(&mut self, commit @ Commit(proposal): Commit) {
        let undecided = self.log.get_mut(&proposal.order).filter(|slot| slot.decided.is_none());
        if let Some(slot) = undecided
            && let Some(batch) = slot.batch(proposal.batch).cloned()
            && let Some(proof) =
                slot.commits.quorum_proof(commit, &self.verifier, &mut self.invalid_senders)
        {
            self.decide(proof, batch);
        }
    }

    pub(super) fn handle_decision(
        &mut self,
        from: NodeId,
        proof: QuorumProof<Commit>,
        batch: Batch,
    ) {
        let Commit(proposal) = proof.statement;
        if self.is_in_receive_window(proposal.order)
            && !self.is_decided(proposal.order)
            && proposal.batch == batch.digest()
            && self.verify_proof(from, &proof)
        {
            self.decide(proof, batch);
        }
    }

    fn decide(&mut self, proof: QuorumProof<Commit>, batch: Batch) {
        let order = proof.statement.0.order;
        let committed = FromOrdering::Committed(order, batch.clone(), encode(&proof).into());
        self.out.output(LaneOutput::Execution(self.context().epoch(), committed));
        self.log.entry(order).or_default().decided = Some((proof, batch));
        self.skip_decided();
        self.prepare_pending();
    }

    pub(super) fn skip_decided(&mut self) {
        while self.is_decided(self.next_decision) {
            self.next_decision += 1;
        }
    }

    fn is_decided(&self, order: OrderNumber) -> bool {
        self.log.get(&order).is_some_and(|slot| slot.decided.is_some())
    }

    fn slot(&mut self, order: OrderNumber) -> Option<&mut BrokerSlot> {
        self.is_in_receive_window(order).then(|| self.log.entry(order).or_default())
    }
}
