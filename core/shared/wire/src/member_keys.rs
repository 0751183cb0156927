//! The public keys of a term's nodes, and the verification of epoch certificates.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::epoch::{EpochCertificate, EpochStart, Signature};
use crate::ordering::Checkpoint;
use crate::term::{PublicKey, Successor};
use crate::{Digest, Epoch, Incarnation, Membership, MembershipError, NodeId, Protocol};

const VERIFIED_CACHE_SIZE: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberKeys {
    /// The digest of this term and all earlier ones.
    history_digest: Digest,
    protocol: Protocol,
    keys: Vec<PublicKey>,
    genesis: EpochCertificate,
    /// A cache of recently verified signatures, with their messages. Every stage checks the same
    /// certificate, so all clones in one program share the cache. It is never serialized.
    #[serde(skip)]
    verified: Arc<Mutex<VecDeque<(NodeId, Digest, Signature)>>>,
}

impl MemberKeys {
    /// The keys of a cluster's first term, which begins with the empty state.
    pub fn new(
        protocol: Protocol,
        cluster: Digest,
        node_keys: &[[u8; 32]],
    ) -> Result<Self, MembershipError> {
        let keys = node_keys.iter().copied().map(PublicKey).collect();
        Self::for_term(protocol, cluster, keys, 0, Checkpoint::default())
    }

    /// The next term's keys, if the certificate is a valid handover.
    pub fn next_term(&self, handover: &EpochCertificate) -> Option<Self> {
        let successor = handover.start.successor.as_deref().filter(|_| self.verify(handover))?;
        let (Successor { term, epoch }, base) = (successor, handover.members().base());
        let history_digest = Digest::of("term", &(self.history_digest, successor, base));
        Self::for_term(self.protocol, history_digest, term.nodes.clone(), *epoch, base).ok()
    }

    fn for_term(
        protocol: Protocol,
        history_digest: Digest,
        keys: Vec<PublicKey>,
        epoch: Epoch,
        base: Checkpoint,
    ) -> Result<Self, MembershipError> {
        protocol.check_size(keys.len())?;
        let members =
            Membership::new(epoch, vec![Incarnation::ABSENT; keys.len()], base, NodeId(0))?;
        let start = EpochStart { members, follows: None, successor: None };
        let genesis = EpochCertificate { start, signatures: Vec::new() };
        Ok(Self { history_digest, protocol, keys, genesis, verified: Arc::default() })
    }

    pub fn history_digest(&self) -> Digest {
        self.history_digest
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub fn keys(&self) -> &[PublicKey] {
        &self.keys
    }

    /// The epoch that begins the term. No node votes in it, so a term's first start is a cold
    /// start.
    pub fn genesis(&self) -> &EpochCertificate {
        &self.genesis
    }

    pub fn stays(&self, node: NodeId, successor: &Successor) -> bool {
        self.keys.get(node.index()).is_some_and(|key| successor.term.nodes.contains(key))
    }

    pub fn is_signed_by(&self, node: NodeId, start: &EpochStart, signature: &Signature) -> bool {
        let claim @ (_, message, _) = (node, self.message(start), *signature);
        let mut verified = self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        if verified.contains(&claim) {
            return true;
        }
        let key = self.keys.get(node.index()).and_then(|key| VerifyingKey::from_bytes(&key.0).ok());
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        let is_valid = start.members.size() == self.keys.len()
            && key.is_some_and(|key| key.verify_strict(&message.0, &signature).is_ok());
        if is_valid {
            verified.truncate(VERIFIED_CACHE_SIZE - 1);
            verified.push_front(claim);
        }
        is_valid
    }

    /// Whether these distinct signers are enough.
    pub fn has_enough_signers(&self, start: &EpochStart, signers: &[NodeId]) -> bool {
        let (members, protocol) = (&start.members, self.protocol);
        let has_all_needed = match (&start.successor, start.is_cold()) {
            (_, true) => {
                members.present().all(|node| signers.contains(&node))
                    && signers.len() >= protocol.all_but_faulty(members.size())
            }
            // This ensures that a quorum of the next term's nodes has the state.
            (Some(next), _) => {
                signers.iter().filter(|node| self.stays(**node, next)).count()
                    >= protocol.quorum(next.term.nodes.len())
            }
            (None, _) => true,
        };
        has_all_needed && signers.len() >= protocol.quorum(members.size())
    }

    /// A certificate can be verified without the term's earlier ones, since one signer is correct.
    pub fn verify(&self, certificate: &EpochCertificate) -> bool {
        let EpochCertificate { start, signatures } = certificate;
        let signers: Vec<_> = signatures.iter().map(|(node, _)| *node).collect();
        *certificate == self.genesis
            || signers.is_sorted_by(|a, b| a < b)
                && self.has_enough_signers(start, &signers)
                && signatures.iter().all(|(node, one)| self.is_signed_by(*node, start, one))
    }

    fn message(&self, start: &EpochStart) -> Digest {
        Digest::of("epoch-start", &(self.history_digest, start))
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

    pub fn sign(&self, member_keys: &MemberKeys, start: &EpochStart) -> Signature {
        Signature(self.0.sign(&member_keys.message(start).0).to_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;
    use crate::term::Term;

    fn key(node: u8) -> NodeKey {
        NodeKey::from_seed(&[node + 1; 32])
    }

    fn member_keys(cluster: u8) -> MemberKeys {
        MemberKeys::new(
            Protocol::Hybster,
            Digest([cluster; 32]),
            &[0, 1, 2].map(|node| key(node).public()),
        )
        .unwrap()
    }

    fn start(incarnations: &[u8], follows: Option<Epoch>) -> EpochStart {
        let incarnations = incarnations.iter().map(|byte| Incarnation([*byte; 16])).collect();
        let members = Membership::new(5, incarnations, Checkpoint::default(), NodeId(0)).unwrap();
        EpochStart { members, follows, successor: None }
    }

    fn signed(start: &EpochStart, signers: &[u8]) -> EpochCertificate {
        let sign = |node: &u8| (NodeId(*node), key(*node).sign(&member_keys(1), start));
        EpochCertificate { signatures: signers.iter().map(sign).collect(), start: start.clone() }
    }

    #[test]
    fn an_epoch_needs_a_quorum_of_distinct_signers_and_a_cold_start_all_present_nodes() {
        let is_valid =
            |start: &EpochStart, signers: &[u8]| member_keys(1).verify(&signed(start, signers));
        let (warm, cold) = (start(&[1; 3], Some(4)), start(&[1; 3], None));
        assert!(is_valid(&warm, &[0, 2]) && is_valid(&cold, &[0, 1, 2]));
        assert!(!is_valid(&warm, &[0]) && !is_valid(&warm, &[1, 1]));
        assert!(!is_valid(&cold, &[0, 2]) && !is_valid(&cold, &[]));
        assert!(is_valid(&start(&[1, 0, 1], None), &[0, 2]));
        assert!(!is_valid(&start(&[1, 0, 1], None), &[0, 1]));
        assert!(!is_valid(&start(&[1, 0, 0], None), &[0]));
        assert!(!is_valid(&start(&[1; 5], Some(4)), &[0, 1, 2]));
        assert!(
            !member_keys(1)
                .verify(&EpochCertificate { start: warm.clone(), ..signed(&cold, &[0, 2]) })
        );
        assert!(!member_keys(2).verify(&signed(&warm, &[0, 2])));
    }

    #[test]
    fn a_cold_start_leaves_out_no_more_nodes_than_may_be_faulty() {
        let keys = [0, 1, 2, 3, 4, 5].map(|node| key(node).public());
        let member_keys = MemberKeys::new(Protocol::SplitBft, Digest::default(), &keys).unwrap();
        let signers = [0, 1, 2, 3, 4].map(NodeId);
        assert!(member_keys.has_enough_signers(&start(&[1, 1, 1, 1, 1, 0], None), &signers));
        assert!(!member_keys.has_enough_signers(&start(&[1, 1, 1, 1, 0, 0], None), &signers[..4]));
    }

    #[test]
    fn a_cached_signature_is_not_valid_for_another_signer_or_start() {
        let (member_keys, warm) = (member_keys(1), start(&[1; 3], Some(4)));
        let signature = key(0).sign(&member_keys, &warm);
        for _ in 0..2 {
            assert!(member_keys.is_signed_by(NodeId(0), &warm, &signature));
            assert!(!member_keys.is_signed_by(NodeId(1), &warm, &signature));
            assert!(!member_keys.is_signed_by(NodeId(0), &start(&[1; 3], None), &signature));
            assert!(!member_keys.is_signed_by(NodeId(0), &warm, &key(1).sign(&member_keys, &warm)));
        }
    }

    #[test]
    fn a_handover_needs_a_quorum_of_the_next_term_and_invalidates_old_signatures() {
        let nodes = [0, 1, 9].map(|node| PublicKey(key(node).public())).into();
        let term = Term { number: 1, nodes, settings: Settings::default(), secrets: "".into() };
        let warm = start(&[1; 3], Some(4));
        let handover =
            EpochStart { successor: Some(Box::new(Successor { term, epoch: 5 })), ..warm.clone() };
        assert!(member_keys(1).next_term(&signed(&handover, &[0, 2])).is_none());
        assert!(member_keys(1).next_term(&signed(&warm, &[0, 1])).is_none());
        let next = member_keys(1).next_term(&signed(&handover, &[0, 1])).unwrap();
        assert_eq!(next.genesis().epoch(), 5);
        assert!(!next.verify(&signed(&warm, &[0, 1])));
    }
}
