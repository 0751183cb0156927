//! The broker's message log: one slot per order number above the stable checkpoint.

use std::collections::BTreeMap;

use troika_splitbft::{
    Commit, CompartmentSignature, Prepare, Proposal, QuorumProof, SignatureVerifier,
};
use troika_wire::bundle::Batch;
use troika_wire::{Digest, OrderNumber, View};

use crate::votes::VoteSet;

pub type BrokerLog = BTreeMap<OrderNumber, BrokerSlot>;

#[derive(Default)]
pub struct BrokerSlot {
    pub proposed: Option<ProposedBatch>,
    pub prepares: VoteSet<Prepare>,
    /// The proof that Confirmation was last asked to commit, and so will report in a VIEW-CHANGE.
    pub prepared: Option<(QuorumProof<Prepare>, Batch)>,
    pub commits: VoteSet<Commit>,
    pub decided: Option<(QuorumProof<Commit>, Batch)>,
}

pub struct ProposedBatch {
    pub proposal: Proposal,
    pub batch: Batch,
    /// On the leader, this is `None` until Preparation has signed.
    pub leader_signature: Option<CompartmentSignature>,
}

impl BrokerSlot {
    pub fn proposed_in(&self, view: View) -> Option<&ProposedBatch> {
        self.proposed.as_ref().filter(|proposed| proposed.proposal.view == view)
    }

    /// Removes proofs that contain an invalid vote from a local compartment, which was trusted
    /// without verification. Returns whether a decision was removed.
    pub fn remove_invalid_proofs(&mut self, verifier: &SignatureVerifier) -> bool {
        self.prepares.distrust_all();
        self.commits.distrust_all();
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

    use troika_splitbft::{SignatureCache, Signed};
    use troika_wire::epoch::Signature;
    use troika_wire::keyring::Keyring;
    use troika_wire::ordering::Checkpoint;
    use troika_wire::term::PublicKey;
    use troika_wire::{Membership, NodeId, Protocol, ReplicaContext, Settings};

    use super::*;

    #[test]
    fn a_proof_built_from_invalid_trusted_votes_is_removed_and_not_rebuilt() {
        let keyring = Keyring { keys: [PublicKey([1; 32]); 3], salt: [0; 16] };
        let (incarnation, me) = (keyring.incarnation(), NodeId(0));
        let members = Membership::new(1, vec![incarnation; 4], Checkpoint::default(), me).unwrap();
        let (settings, protocol) = (Settings::default(), Protocol::SplitBft);
        let context = ReplicaContext { me, incarnation, members, settings, protocol };
        let verifier = SignatureVerifier { context, cache: SignatureCache::default() };

        let proposal = Proposal { view: 0, order: 1, batch: Batch::empty().digest() };
        let mut slot = BrokerSlot::default();
        for node in (0..3).map(NodeId) {
            let by = CompartmentSignature { node, keyring, signature: Signature([0; 64]) };
            slot.prepares.add_trusted(Signed { statement: Prepare(proposal), by });
            slot.commits.add_trusted(Signed { statement: Commit(proposal), by });
        }
        let gather = |slot: &mut BrokerSlot| {
            let prepared =
                slot.prepares.quorum_proof(Prepare(proposal), &verifier, &mut BTreeSet::new());
            let decided =
                slot.commits.quorum_proof(Commit(proposal), &verifier, &mut BTreeSet::new());
            (slot.prepared, slot.decided) =
                (prepared.zip(Some(Batch::empty())), decided.zip(Some(Batch::empty())));
        };
        gather(&mut slot);
        assert!(slot.prepared.is_some() && slot.decided.is_some());
        assert!(
            slot.remove_invalid_proofs(&verifier)
                && slot.prepared.is_none()
                && slot.decided.is_none()
        );
        gather(&mut slot);
        assert!(slot.prepared.is_none() && slot.decided.is_none());
    }
}
