//! Shared checkpoints: one pillar counts the votes for each, and all move their window by it.

use std::collections::BTreeMap;

use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, OrderNumber, ReplicaContext, Tag};

use super::Pillar;
use crate::internal::{Out, Report};
use crate::messages::{CheckpointProof, Endorsement, Message};

/// Each replica's highest votes, however far ahead: they are how a laggard learns where to go.
pub struct Tally {
    votes: Vec<BTreeMap<OrderNumber, (Digest, Tag)>>,
    votes_per_node_max: usize,
}

impl Tally {
    pub fn new(seat: &ReplicaContext) -> Self {
        let per_window = seat.settings.window / seat.settings.checkpoint_interval;
        Self {
            votes: vec![BTreeMap::new(); seat.members.size()],
            votes_per_node_max: 2 * per_window as usize + 2,
        }
    }

    pub fn retained(&self) -> usize {
        self.votes.iter().map(BTreeMap::len).sum()
    }
}

impl Pillar {
    pub(super) fn accept_checkpoint_vote(&mut self, checkpoint: Checkpoint, by: Endorsement) {
        if checkpoint.order <= self.stable.order() {
            return;
        }
        let tally = &mut self.checkpoint_votes;
        let cast = &mut tally.votes[by.node.index()];
        cast.insert(checkpoint.order, (checkpoint.state, by.tag));
        if cast.len() > tally.votes_per_node_max {
            cast.pop_first();
        }

        let matching = self.seat.members.nodes().zip(&tally.votes).filter_map(|(node, cast)| {
            let (state, tag) = *cast.get(&checkpoint.order)?;
            (state == checkpoint.state).then_some(Endorsement { node, tag })
        });
        let votes: Vec<_> = matching.take(self.seat.quorum()).collect();
        if votes.len() == self.seat.quorum() {
            self.reports.push(Report::Checkpoint(CheckpointProof { checkpoint, votes }));
        }
    }

    pub(super) fn resend_checkpoint_votes(&self, out: &mut Out) {
        let node = self.seat.me;
        for (&order, &(state, tag)) in &self.checkpoint_votes.votes[node.index()] {
            let checkpoint = Checkpoint { order, state };
            out.broadcast(Message::CheckpointVote(checkpoint, Endorsement { node, tag }));
        }
    }

    pub(super) fn stabilize(&mut self, proof: CheckpointProof) {
        let order = proof.order();
        self.stable = proof;
        self.log.stabilize(order);
        for cast in &mut self.checkpoint_votes.votes {
            cast.retain(|voted, _| *voted > order);
        }
        self.release_parts();
        self.vote();
    }
}
