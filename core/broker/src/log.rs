//! What a broker knows of each order number above its stable checkpoint.

use std::collections::BTreeMap;

use troika_splitbft::{Commit, Endorsement, Prepare, Proposal, Proven, Verifier};
use troika_wire::bundle::Batch;
use troika_wire::{Digest, Order, View};

use crate::ballots::Ballots;

pub type Log = BTreeMap<Order, Slot>;

#[derive(Default)]
pub struct Slot {
    pub proposed: Option<Proposed>,
    pub prepares: Ballots<Prepare>,
    /// What Confirmation was last asked to commit, and so will name in a view change.
    pub prepared: Option<(Proven<Prepare>, Batch)>,
    pub commits: Ballots<Commit>,
    pub decided: Option<(Proven<Commit>, Batch)>,
}

pub struct Proposed {
    pub proposal: Proposal,
    pub batch: Batch,
    /// At the leader, it is missing until Preparation has answered.
    pub by_leader: Option<Endorsement>,
}

impl Slot {
    pub fn proposed_in(&self, view: View) -> Option<&Proposed> {
        self.proposed.as_ref().filter(|proposed| proposed.proposal.view == view)
    }

    /// Those that a compartment of this node has spoilt with a vote that was taken on its word.
    /// Returns whether a decision was among them.
    pub fn drop_false_proofs(&mut self, verifier: &Verifier) -> bool {
        self.prepares.doubt_all();
        self.commits.doubt_all();
        self.prepared.take_if(|(proof, _)| !verifier.is_proven(proof));
        self.decided.take_if(|(proof, _)| !verifier.is_proven(proof)).is_some()
    }

    pub fn batch(&self, digest: Digest) -> Option<&Batch> {
        let proposed = self.proposed.iter().map(|proposed| &proposed.batch);
        let prepared = self.prepared.iter().map(|(_, batch)| batch);
        let decided = self.decided.iter().map(|(_, batch)| batch);
        proposed.chain(prepared).chain(decided).find(|batch| batch.digest() == digest)
    }
}
