//! Counting the Execution compartments' checkpoints, and moving the window.

use troika_splitbft::{Call, Proven, Signed, ToConfirmation};
use troika_wire::NodeId;
use troika_wire::codec::encode;
use troika_wire::ordering::{Checkpoint, FromOrdering, LaneOutput};

use super::Broker;
use crate::messages::Message;

impl Broker {
    pub fn send_checkpoint_vote(&mut self, vote: Signed<Checkpoint>) {
        self.out.broadcast(Message::CheckpointVote(vote.clone()));
        self.count_checkpoint_vote(vote);
    }

    pub(super) fn count_checkpoint_vote(&mut self, vote: Signed<Checkpoint>) {
        let checkpoint @ Checkpoint { order, .. } = vote.statement;
        if self.is_of_interest(order)
            && order.is_multiple_of(self.seat().settings.checkpoint_interval)
        {
            let ballots = self.checkpoint_votes.entry(order).or_default();
            ballots.cast(vote, |_| true);
            if let Some(proof) = ballots.proof(checkpoint, &self.verifier, &mut self.forgers) {
                self.add_proof(proof);
            }
        }
    }

    pub(super) fn hear_stable(&mut self, from: NodeId, proof: Proven<Checkpoint>) {
        if proof.statement.order > self.window.stable() && self.believes(from, &proof) {
            self.add_proof(proof);
        }
    }

    pub(super) fn add_proof(&mut self, proof: Proven<Checkpoint>) {
        self.window.add_proof(proof.statement.order, proof);
        self.move_window();
    }

    pub(super) fn move_window(&mut self) {
        if let Some(proof) = self.window.destination() {
            self.stabilize(proof);
        }
    }

    pub(super) fn stabilize(&mut self, proof: Proven<Checkpoint>) {
        let (order, old_top) = (proof.statement.order, self.window_top());
        if !self.window.advance(order) {
            return;
        }
        if order > self.window.last_executed() {
            // Execution will skip batches, and never report the bundles in them.
            self.backlog.propose_all_again();
        }
        let stable = FromOrdering::Stable(proof.statement, encode(&proof.by).into());
        self.out.output(LaneOutput::Execution(self.seat().members.epoch(), stable));
        self.calls.push(Call::Confirmation(ToConfirmation::Stabilize(proof.clone())));
        self.stable = proof;

        let first = order + 1;
        self.log = self.log.split_off(&first);
        self.checkpoint_votes = self.checkpoint_votes.split_off(&first);
        self.standing.owed = self.standing.owed.split_off(&first);
        self.next_vote = self.next_vote.max(first);
        self.next_decision = self.next_decision.max(first);
        self.pass_decisions();
        self.second();
        (first.max(old_top + 1)..=self.window_top())
            .for_each(|order| self.commit_if_prepared(order));
    }
}
