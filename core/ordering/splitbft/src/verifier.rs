//! Verifies signatures against the members of one epoch.

use troika_wire::ordering::Checkpoint;
use troika_wire::{ReplicaContext, View};

use crate::{CompartmentSignature, QuorumProof, Signable, SignatureCache, Signed};

#[derive(Clone)]
pub struct SignatureVerifier {
    pub context: ReplicaContext,
    pub cache: SignatureCache,
}

impl SignatureVerifier {
    pub fn is_signed<T: Signable>(&self, signed: &Signed<T>) -> bool {
        let Signed { statement, by } = signed;
        let (key, message) = (by.keyring.key_of(T::SIGNER), statement.digest(self.context.epoch()));
        self.is_member(by) && self.cache.verify(&key, &message, &by.signature)
    }

    pub fn is_signed_by_leader<T: Signable>(&self, signed: &Signed<T>, view: View) -> bool {
        signed.by.node == self.context.leader(view) && self.is_signed(signed)
    }

    pub fn is_proven<T: Signable>(&self, QuorumProof { statement, by }: &QuorumProof<T>) -> bool {
        let message = statement.digest(self.context.epoch());
        let signed = by.iter().map(|one| (one.keyring.key_of(T::SIGNER), one.signature));
        self.is_quorum(by.iter())
            && by.iter().all(|one| self.is_member(one))
            && self.cache.verify_all(&message, &signed.collect::<Vec<_>>())
    }

    pub fn is_stable(&self, proof: &QuorumProof<Checkpoint>) -> bool {
        (proof.statement == self.context.members.base() && proof.by.is_empty())
            || self.is_proven(proof)
    }

    /// Whether the signers are exactly a quorum of distinct nodes. Verifies no signature.
    pub(crate) fn is_quorum<'a>(
        &self,
        by: impl ExactSizeIterator<Item = &'a CompartmentSignature>,
    ) -> bool {
        by.len() == self.context.ordering_quorum() && by.is_sorted_by(|a, b| a.node < b.node)
    }

    fn is_member(&self, by: &CompartmentSignature) -> bool {
        self.context.members.includes(by.node, by.keyring.incarnation())
    }
}
