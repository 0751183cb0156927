//! Shared checkpoints: one pillar counts a checkpoint's votes, and all pillars advance their
//! window.

use std::collections::BTreeMap;

use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, OrderNumber, ReplicaContext, Tag};

use super::Pillar;
use crate::internal::{Out, PillarReport};
use crate::messages::{CheckpointProof, PillarMessage, ReplicaTag};

/// Each replica's highest votes, even beyond the window, so that a lagging replica can catch up.
pub struct CheckpointVotes {
    votes: Vec<BTreeMap<OrderNumber, (Digest, Tag)>>,
    votes_per_node_max: usize,
}

impl CheckpointVotes {
    pub fn new(context: &ReplicaContext) -> Self {
        let per_window = context.settings.window / context.settings.checkpoint_interval;
        Self {
            votes: vec![BTreeMap::new(); context.members.size()],
            votes_per_node_max: 2 * per_window as usize + 2,
        }
    }

    pub fn retained(&self) -> usize {
        self.votes.iter().map(BTreeMap::len).sum()
    }
}

impl Pillar {
    pub(super) fn accept_checkpoint_vote(&mut self, checkpoint: Checkpoint, by: ReplicaTag) {
        if checkpoint.order <= self.stable.order() {
            return;
        }
        let CheckpointVotes { votes, votes_per_node_max } = &mut self.checkpoint_votes;
        let of_node = &mut votes[by.node.index()];
        of_node.insert(checkpoint.order, (checkpoint.state, by.tag));
        if of_node.len() > *votes_per_node_max {
            of_node.pop_first();
        }
        let matching = self.context.members.nodes().zip(&*votes).filter_map(|(node, of_node)| {
            let (state, tag) = *of_node.get(&checkpoint.order)?;
            (state == checkpoint.state).then_some(ReplicaTag { node, tag })
        });
        let votes: Vec<_> = matching.take(self.context.quorum()).collect();
        if votes.len() == self.context.quorum() {
            self.reports.push(PillarReport::Checkpoint(CheckpointProof { checkpoint, votes }));
        }
    }

    pub(super) fn resend_checkpoint_votes(&self, out: &mut Out) {
        let node = self.context.me;
        for (&order, &(state, tag)) in &self.checkpoint_votes.votes[node.index()] {
            let checkpoint = Checkpoint { order, state };
            out.broadcast(PillarMessage::CheckpointVote(checkpoint, ReplicaTag { node, tag }));
        }
    }

    pub(super) fn stabilize(&mut self, proof: CheckpointProof) {
        let order = proof.order();
        self.stable = proof;
        self.log.stabilize(order);
        for node_votes in &mut self.checkpoint_votes.votes {
            node_votes.retain(|voted, _| *voted > order);
        }
        self.release_parts();
        self.vote();
    }
}
