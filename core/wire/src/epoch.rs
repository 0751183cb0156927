//! How one epoch follows another.
//!
//! An epoch ends when an admission executes, and f+1 of its members sign the next one's start. If
//! no quorum of it is left, all n nodes sign a cold start. Signatures are Ed25519 by the node
//! keys, so that a holder of no MAC key can check them.

use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::codec::byte_array;
use crate::ordering::Checkpoint;
use crate::{Digest, Epoch, Incarnation, Membership, MembershipError, NodeId, Order};

/// A point in history. Order numbers run on from one epoch into the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub epoch: Epoch,
    pub order: Order,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochStart {
    pub members: Membership,
    /// The epoch whose members sign it. A cold start has none.
    pub follows: Option<Epoch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(#[serde(with = "byte_array")] pub [u8; 64]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochCertificate {
    pub start: EpochStart,
    /// By ascending node.
    pub signatures: Vec<(NodeId, Signature)>,
}

impl EpochStart {
    pub fn is_cold(&self) -> bool {
        self.follows.is_none()
    }

    pub fn signatures_needed(&self) -> usize {
        if self.is_cold() { self.members.size() } else { self.members.quorum() }
    }
}

impl EpochCertificate {
    pub fn members(&self) -> &Membership {
        &self.start.members
    }

    pub fn epoch(&self) -> Epoch {
        self.members().epoch()
    }
}

/// A cluster's nodes, by their keys.
#[derive(Clone, Debug)]
pub struct Roster {
    cluster: Digest,
    keys: Vec<Option<VerifyingKey>>,
    genesis: EpochCertificate,
}

impl Roster {
    pub fn new(cluster: Digest, node_keys: &[[u8; 32]]) -> Result<Self, MembershipError> {
        let nobody = vec![Incarnation([0; 16]); node_keys.len()];
        let members = Membership::new(0, nobody, Checkpoint::default(), NodeId(0))?;
        let genesis = EpochCertificate {
            start: EpochStart { members, follows: None },
            signatures: Vec::new(),
        };
        let keys = node_keys.iter().map(|key| VerifyingKey::from_bytes(key).ok()).collect();
        Ok(Self { cluster, keys, genesis })
    }

    /// Epoch 0: the empty state, in which nobody votes. A new cluster's first start is a cold one.
    pub fn genesis(&self) -> &EpochCertificate {
        &self.genesis
    }

    pub fn is_signed_by(&self, node: NodeId, start: &EpochStart, signature: &Signature) -> bool {
        let Some(Some(key)) = self.keys.get(node.index()) else { return false };
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        start.members.size() == self.keys.len()
            && key.verify_strict(&self.message(start).0, &signature).is_ok()
    }

    /// A certificate stands without those before it: one of its signers is correct.
    pub fn verify(&self, certificate: &EpochCertificate) -> bool {
        let EpochCertificate { start, signatures } = certificate;
        *certificate == self.genesis
            || !signatures.is_empty()
                && signatures.len() == start.signatures_needed()
                && signatures.is_sorted_by(|a, b| a.0 < b.0)
                && signatures
                    .iter()
                    .all(|(node, signature)| self.is_signed_by(*node, start, signature))
    }

    fn message(&self, start: &EpochStart) -> Digest {
        Digest::of("epoch-start", &(self.cluster, start))
    }
}

/// The private half of a node key. Only the trusted part has it.
#[derive(Clone)]
pub struct NodeKey(SigningKey);

impl NodeKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn public(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }

    pub fn sign(&self, roster: &Roster, start: &EpochStart) -> Signature {
        Signature(self.0.sign(&roster.message(start).0).to_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_needs_a_quorum_of_distinct_signers_and_a_cold_start_needs_all() {
        let keys = [1, 2, 3].map(|seed| NodeKey::from_seed(&[seed; 32]));
        let public = keys.each_ref().map(NodeKey::public);
        let roster = Roster::new(Digest([1; 32]), &public).unwrap();
        let members =
            Membership::new(5, vec![Incarnation([1; 16]); 3], Checkpoint::default(), NodeId(0))
                .unwrap();
        let signed = |is_cold: bool, signers: &[u8]| {
            let start = EpochStart { members: members.clone(), follows: (!is_cold).then_some(4) };
            let sign = |node: &u8| (NodeId(*node), keys[usize::from(*node)].sign(&roster, &start));
            EpochCertificate { signatures: signers.iter().map(sign).collect(), start }
        };
        assert!(roster.verify(&signed(false, &[0, 2])) && roster.verify(&signed(true, &[0, 1, 2])));
        for short in
            [signed(false, &[0]), signed(false, &[1, 1]), signed(true, &[0, 2]), signed(true, &[])]
        {
            assert!(!roster.verify(&short));
        }
        let five =
            Membership::new(5, vec![Incarnation([1; 16]); 5], Checkpoint::default(), NodeId(0));
        let misfit = EpochStart { members: five.unwrap(), follows: Some(4) };
        assert!(!roster.is_signed_by(NodeId(0), &misfit, &keys[0].sign(&roster, &misfit)));
        let mut warmed = signed(true, &[0, 2]);
        warmed.start.follows = Some(4);
        assert!(!roster.verify(&warmed));
        assert!(!Roster::new(Digest([2; 32]), &public).unwrap().verify(&signed(false, &[0, 2])));
    }
}
