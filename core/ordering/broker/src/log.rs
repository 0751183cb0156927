//! What a broker knows of each order number above its stable checkpoint.

use std::collections::BTreeMap;

use troika_splitbft::{Commit, Endorsement, Prepare, Proposal, Proven, Verifier};
use troika_wire::bundle::Batch;
use troika_wire::{Digest, OrderNumber, View};

use crate::ballots::Ballots;

pub type Log = BTreeMap<OrderNumber, Slot>;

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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use troika_splitbft::{Memo, Signed};
    use troika_wire::epoch::Signature;
    use troika_wire::keyring::Keyring;
    use troika_wire::ordering::Checkpoint;
    use troika_wire::term::PublicKey;
    use troika_wire::{Membership, NodeId, Protocol, ReplicaContext, Settings};

    use super::*;

    #[test]
    fn a_proof_of_false_votes_that_were_vouched_for_is_dropped_and_not_made_again() {
        let keyring = Keyring { keys: [PublicKey([1; 32]); 3], salt: [0; 16] };
        let (incarnation, me) = (keyring.incarnation(), NodeId(0));
        let members = Membership::new(1, vec![incarnation; 4], Checkpoint::default(), me).unwrap();
        let (settings, protocol) = (Settings::default(), Protocol::SplitBft);
        let seat = ReplicaContext { me, incarnation, members, settings, protocol };
        let verifier = Verifier { seat, memo: Memo::default() };

        let proposal = Proposal { view: 0, order: 1, batch: Batch::empty().digest() };
        let mut slot = Slot::default();
        for node in (0..3).map(NodeId) {
            let by = Endorsement { node, keyring, signature: Signature([0; 64]) };
            slot.prepares.cast_vouched(Signed { statement: Prepare(proposal), by });
            slot.commits.cast_vouched(Signed { statement: Commit(proposal), by });
        }
        let gather = |slot: &mut Slot| {
            let prepared = slot.prepares.proof(Prepare(proposal), &verifier, &mut BTreeSet::new());
            let decided = slot.commits.proof(Commit(proposal), &verifier, &mut BTreeSet::new());
            (slot.prepared, slot.decided) =
                (prepared.zip(Some(Batch::empty())), decided.zip(Some(Batch::empty())));
        };
        gather(&mut slot);
        assert!(slot.prepared.is_some() && slot.decided.is_some());
        assert!(
            slot.drop_false_proofs(&verifier) && slot.prepared.is_none() && slot.decided.is_none()
        );
        gather(&mut slot);
        assert!(slot.prepared.is_none() && slot.decided.is_none());
    }
}
