//! Collects checkpoint votes from the Execution compartments and advances the ordering window.

use troika_splitbft::{CompartmentRequest, QuorumProof, Signed, ToConfirmation};
use troika_wire::NodeId;
use troika_wire::codec::encode;
use troika_wire::ordering::{Checkpoint, FromOrdering, LaneOutput};

use super::Broker;
use crate::messages::BrokerMessage;

impl Broker {
    pub fn send_checkpoint_vote(&mut self, vote: Signed<Checkpoint>) {
        self.out.broadcast(BrokerMessage::CheckpointVote(vote.clone()));
        self.handle_checkpoint_vote(vote);
    }

    pub(super) fn handle_checkpoint_vote(&mut self, vote: Signed<Checkpoint>) {
        let checkpoint @ Checkpoint { order, .. } = vote.statement;
        if self.is_in_receive_window(order)
            && order.is_multiple_of(self.context().settings.checkpoint_interval)
        {
            let votes = self.checkpoint_votes.entry(order).or_default();
            votes.add(vote, |_| true);
            if let Some(proof) =
                votes.quorum_proof(checkpoint, &self.verifier, &mut self.invalid_senders)
            {
                self.add_proof(proof);
            }
        }
    }

    pub(super) fn handle_stable_checkpoint(
        &mut self,
        from: NodeId,
        proof: QuorumProof<Checkpoint>,
    ) {
        if proof.statement.order > self.window.stable() && self.verify_proof(from, &proof) {
            self.add_proof(proof);
        }
    }

    pub(super) fn add_proof(&mut self, proof: QuorumProof<Checkpoint>) {
        self.window.add_proof(proof.statement.order, proof);
        self.advance_window();
    }

    pub(super) fn advance_window(&mut self) {
        if let Some(proof) = self.window.next_stable() {
            self.stabilize(proof);
        }
    }

    pub(super) fn stabilize(&mut self, proof: QuorumProof<Checkpoint>) {
        let (order, old_high_water_mark) = (proof.statement.order, self.high_water_mark());
        if !self.window.advance(order) {
            return;
        }
        if order > self.window.last_executed() {
            // Execution will skip batches, so it will never report their bundles as executed.
            self.backlog.propose_all_again();
        }
        let stable = FromOrdering::Stable(proof.statement, encode(&proof.by).into());
        self.out.output(LaneOutput::Execution(self.context().epoch(), stable));
        self.calls.push(CompartmentRequest::Confirmation(ToConfirmation::Stabilize(proof.clone())));
        self.stable = proof;

        let first = order + 1;
        self.log = self.log.split_off(&first);
        self.checkpoint_votes = self.checkpoint_votes.split_off(&first);
        self.current.reproposals = self.current.reproposals.split_off(&first);
        self.next_vote = self.next_vote.max(first);
        self.next_decision = self.next_decision.max(first);
        self.skip_decided();
        self.prepare_pending();
        (first.max(old_high_water_mark + 1)..=self.high_water_mark())
            .for_each(|order| self.commit_if_prepared(order));
    }
}
