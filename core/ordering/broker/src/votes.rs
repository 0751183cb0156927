//! Collects one vote per node. Links authenticate the sender, so signatures are verified only once
//! the votes could form a quorum.

use std::collections::{BTreeMap, BTreeSet};

use troika_splitbft::{QuorumProof, Signable, SignatureVerifier, Signed};
use troika_wire::NodeId;

pub struct VoteSet<T>(BTreeMap<NodeId, StoredVote<T>>);

struct StoredVote<T> {
    vote: Signed<T>,
    is_trusted: bool,
}

impl<T> Default for VoteSet<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Signable + Copy + PartialEq> VoteSet<T> {
    pub fn add(&mut self, vote: Signed<T>, supersedes: impl FnOnce(&T) -> bool) {
        if self.get(vote.by.node).is_none_or(|earlier| supersedes(&earlier.statement)) {
            self.0.insert(vote.by.node, StoredVote { vote, is_trusted: false });
        }
    }

    /// Adds a vote that a local compartment signed or verified, and skips verifying it. The
    /// receiver of the proof verifies it again, so an invalid vote only stalls this node until
    /// [`Self::distrust_all`].
    pub fn add_trusted(&mut self, vote: Signed<T>) {
        self.0.insert(vote.by.node, StoredVote { vote, is_trusted: true });
    }

    pub fn distrust_all(&mut self) {
        self.0.values_mut().for_each(|stored| stored.is_trusted = false);
    }

    pub fn get(&self, node: NodeId) -> Option<&Signed<T>> {
        self.0.get(&node).map(|stored| &stored.vote)
    }

    /// Builds a proof if a quorum voted for `statement`. Removes votes with invalid signatures and
    /// adds their senders to `invalid_senders`.
    pub fn quorum_proof(
        &mut self,
        statement: T,
        verifier: &SignatureVerifier,
        invalid_senders: &mut BTreeSet<NodeId>,
    ) -> Option<QuorumProof<T>> {
        let quorum = verifier.context.ordering_quorum();
        if self.0.values().filter(|one| one.vote.statement == statement).count() < quorum {
            return None;
        }
        let mut by = Vec::with_capacity(quorum);
        self.0.retain(|_, StoredVote { vote, is_trusted }| {
            if vote.statement != statement || by.len() == quorum {
                return true;
            }
            let is_valid = *is_trusted || verifier.is_signed(vote);
            by.extend(is_valid.then_some(vote.by));
            invalid_senders.extend((!is_valid).then_some(vote.by.node));
            is_valid
        });
        (by.len() == quorum).then_some(QuorumProof { statement, by })
    }
}
