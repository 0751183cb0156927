//! The three phases of one order number.

use troika_splitbft::{
    Call, Commit, Prepare, Proposal, Proven, Signed, ToConfirmation, ToPreparation,
};
use troika_wire::bundle::Batch;
use troika_wire::codec::encode;
use troika_wire::ordering::{FromOrdering, LaneOutput};
use troika_wire::{NodeId, OrderNumber};

use super::Broker;
use crate::log::{Proposed, Slot};
use crate::messages::Message;

/// With this many batches under way, bundles gather until they fill one. A round of signatures costs
/// as much as a thousand requests in it.
const PIPELINE_DEPTH: u64 = 1;

impl Broker {
    pub(super) fn propose(&mut self) {
        while self.next_vote <= self.window_top() {
            let order = self.next_vote;
            let owed = self.standing.owed.remove(&order);
            if !self.is_decided(order) {
                let Some(batch) = owed.or_else(|| self.next_batch(order)) else { return };
                let proposal = Proposal { view: self.standing.view, order, batch: batch.digest() };
                let proposed = Proposed { proposal, batch, by_leader: None };
                self.log.entry(order).or_default().proposed = Some(proposed);
                self.calls.push(Call::Preparation(ToPreparation::Propose(proposal)));
            }
            self.next_vote += 1;
        }
    }

    fn next_batch(&mut self, order: OrderNumber) -> Option<Batch> {
        if order < self.standing.last_obligation {
            return Some(Batch::empty());
        }
        let is_busy = order > self.window.last_executed() + PIPELINE_DEPTH;
        self.backlog.next_batch(self.seat().settings.batch_bundles_max(), is_busy).map(Batch::new)
    }

    pub(super) fn hear_leader(&mut self, first: Signed<Prepare>, batch: Batch) {
        let proposal @ Proposal { view, order, .. } = first.statement.0;
        let is_fit = self.standing.established
            && (view, first.by.node) == (self.standing.view, self.leader())
            && proposal.batch == batch.digest()
            && batch.is_within_limits();
        let slot = is_fit.then(|| self.slot(order)).flatten();
        let Some(slot) = slot.filter(|slot| slot.proposed_in(view).is_none()) else { return };
        slot.proposed = Some(Proposed { proposal, batch, by_leader: Some(first.by) });
        self.second();
        if self.next_vote < order && self.next_vote <= self.window_top() {
            self.report_gap();
        }
        self.count_prepare(first);
        self.decide_if_committed(Commit(proposal));
    }

    /// A follower votes in order, and passes over what was decided without it.
    pub(super) fn second(&mut self) {
        while self.standing.established && !self.leads() && self.next_vote <= self.window_top() {
            let Some(slot) = self.log.get(&self.next_vote) else { return };
            match slot.proposed_in(self.standing.view) {
                Some(&Proposed { proposal, by_leader: Some(by), .. }) => {
                    let first = Box::new(Signed { statement: Prepare(proposal), by });
                    self.calls.push(Call::Preparation(ToPreparation::Second(first)));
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
        self.out.broadcast(match proposed.by_leader {
            Some(_) => Message::Prepare(vote.clone()),
            None => Message::PrePrepare(vote.clone(), proposed.batch.clone()),
        });
        let first = Signed { by: *proposed.by_leader.get_or_insert(vote.by), ..vote };
        if let Some(slot) = self.slot(proposal.order) {
            [first, vote].into_iter().for_each(|vote| slot.prepares.cast_vouched(vote));
            // A false proof must not take the place of one that Confirmation will claim.
            if slot.prepared.is_some() {
                slot.prepares.doubt_all();
            }
            self.commit_if_prepared(proposal.order);
        }
    }

    pub(super) fn send_commit(&mut self, vote: Signed<Commit>) {
        let commit @ Commit(proposal) = vote.statement;
        self.out.broadcast(Message::Commit(vote.clone()));
        if let Some(slot) = self.slot(proposal.order) {
            slot.commits.cast_vouched(vote);
            self.decide_if_committed(commit);
        }
    }

    /// A vote may come before its view's NEW-VIEW, so it is kept whatever its view.
    pub(super) fn count_prepare(&mut self, vote: Signed<Prepare>) {
        let Prepare(Proposal { view, order, .. }) = vote.statement;
        if let Some(slot) = self.slot(order) {
            slot.prepares.cast(vote, |Prepare(earlier)| earlier.view <= view);
            self.commit_if_prepared(order);
        }
    }

    /// Only while it holds the batch, which the next leader may ask it for.
    pub(super) fn commit_if_prepared(&mut self, order: OrderNumber) {
        let (view, may_vote) = (self.standing.view, order <= self.window_top());
        let Some(slot) = self.log.get_mut(&order).filter(|_| may_vote) else { return };
        let is_done =
            slot.prepared.as_ref().is_some_and(|(proof, _)| proof.statement.0.view == view);
        let Some(Proposed { proposal, batch, .. }) = slot.proposed_in(view).filter(|_| !is_done)
        else {
            return;
        };
        let (prepare, batch) = (Prepare(*proposal), batch.clone());
        if let Some(proof) = slot.prepares.proof(prepare, &self.verifier, &mut self.forgers) {
            self.calls.push(Call::Confirmation(ToConfirmation::Commit(proof.clone())));
            slot.prepared = Some((proof, batch));
        }
    }

    pub(super) fn count_commit(&mut self, vote: Signed<Commit>) {
        let commit @ Commit(Proposal { view, order, .. }) = vote.statement;
        if let Some(slot) = self.slot(order) {
            slot.commits.cast(vote, |Commit(earlier)| earlier.view <= view);
            self.decide_if_committed(commit);
        }
    }

    fn decide_if_committed(&mut self, commit @ Commit(proposal): Commit) {
        let undecided = self.log.get_mut(&proposal.order).filter(|slot| slot.decided.is_none());
        if let Some(slot) = undecided
            && let Some(batch) = slot.batch(proposal.batch).cloned()
            && let Some(proof) = slot.commits.proof(commit, &self.verifier, &mut self.forgers)
        {
            self.decide(proof, batch);
        }
    }

    pub(super) fn hear_decision(&mut self, from: NodeId, proof: Proven<Commit>, batch: Batch) {
        let Commit(proposal) = proof.statement;
        if self.is_of_interest(proposal.order)
            && !self.is_decided(proposal.order)
            && proposal.batch == batch.digest()
            && self.believes(from, &proof)
        {
            self.decide(proof, batch);
        }
    }

    fn decide(&mut self, proof: Proven<Commit>, batch: Batch) {
        let order = proof.statement.0.order;
        let committed = FromOrdering::Committed(order, batch.clone(), encode(&proof).into());
        self.out.output(LaneOutput::Execution(self.seat().members.epoch(), committed));
        self.log.entry(order).or_default().decided = Some((proof, batch));
        self.pass_decisions();
        self.second();
    }

    pub(super) fn pass_decisions(&mut self) {
        while self.is_decided(self.next_decision) {
            self.next_decision += 1;
        }
    }

    fn is_decided(&self, order: OrderNumber) -> bool {
        self.log.get(&order).is_some_and(|slot| slot.decided.is_some())
    }

    fn slot(&mut self, order: OrderNumber) -> Option<&mut Slot> {
        self.is_of_interest(order).then(|| self.log.entry(order).or_default())
    }
}
