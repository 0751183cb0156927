//! A term's nodes by their keys, and what their signatures prove.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::epoch::{EpochCertificate, EpochStart, Signature};
use crate::ordering::Checkpoint;
use crate::term::{PublicKey, Successor};
use crate::{Digest, Epoch, Incarnation, Membership, MembershipError, NodeId, Protocol};

const GENUINE_KEPT: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberKeys {
    /// Of this term and all before it.
    lineage: Digest,
    protocol: Protocol,
    keys: Vec<PublicKey>,
    genesis: EpochCertificate,
    /// The latest signatures that held, each with its message. Every stage checks the same
    /// certificate, so the copies in one program share them. They never travel.
    #[serde(skip)]
    genuine: Arc<Mutex<VecDeque<(NodeId, Digest, Signature)>>>,
}

impl MemberKeys {
    /// A cluster's first, which begins with the empty state.
    pub fn new(
        protocol: Protocol,
        cluster: Digest,
        node_keys: &[[u8; 32]],
    ) -> Result<Self, MembershipError> {
        let keys = node_keys.iter().copied().map(PublicKey).collect();
        Self::beginning(protocol, cluster, keys, 0, Checkpoint::default())
    }

    /// The next term's, if the certificate hands over to one.
    pub fn after(&self, handover: &EpochCertificate) -> Option<Self> {
        let successor = handover.start.successor.as_deref().filter(|_| self.verify(handover))?;
        let (Successor { term, epoch }, base) = (successor, handover.members().base());
        let lineage = Digest::of("term", &(self.lineage, successor, base));
        Self::beginning(self.protocol, lineage, term.nodes.clone(), *epoch, base).ok()
    }

    fn beginning(
        protocol: Protocol,
        lineage: Digest,
        keys: Vec<PublicKey>,
        epoch: Epoch,
        base: Checkpoint,
    ) -> Result<Self, MembershipError> {
        protocol.check_size(keys.len())?;
        let members =
            Membership::new(epoch, vec![Incarnation::NOBODY; keys.len()], base, NodeId(0))?;
        let start = EpochStart { members, follows: None, successor: None };
        let genesis = EpochCertificate { start, signatures: Vec::new() };
        Ok(Self { lineage, protocol, keys, genesis, genuine: Arc::default() })
    }

    pub fn lineage(&self) -> Digest {
        self.lineage
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub fn keys(&self) -> &[PublicKey] {
        &self.keys
    }

    /// Where the term begins. Nobody votes in it, so a term's first start is a cold one.
    pub fn genesis(&self) -> &EpochCertificate {
        &self.genesis
    }

    pub fn stays(&self, node: NodeId, successor: &Successor) -> bool {
        self.keys.get(node.index()).is_some_and(|key| successor.term.nodes.contains(key))
    }

    pub fn is_signed_by(&self, node: NodeId, start: &EpochStart, signature: &Signature) -> bool {
        let claim @ (_, message, _) = (node, self.message(start), *signature);
        let mut genuine = self.genuine.lock().unwrap_or_else(PoisonError::into_inner);
        if genuine.contains(&claim) {
            return true;
        }
        let key = self.keys.get(node.index()).and_then(|key| VerifyingKey::from_bytes(&key.0).ok());
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        let holds = start.members.size() == self.keys.len()
            && key.is_some_and(|key| key.verify_strict(&message.0, &signature).is_ok());
        if holds {
            genuine.truncate(GENUINE_KEPT - 1);
            genuine.push_front(claim);
        }
        holds
    }

    /// Whether these distinct signers are enough.
    pub fn suffice(&self, start: &EpochStart, signers: &[NodeId]) -> bool {
        let (members, protocol) = (&start.members, self.protocol);
        let has_all_needed = match (&start.successor, start.is_cold()) {
            (_, true) => {
                members.seated().all(|node| signers.contains(&node))
                    && signers.len() >= protocol.all_but_faulty(members.size())
            }
            // So the next term has the state on a quorum of its own nodes.
            (Some(next), _) => {
                signers.iter().filter(|node| self.stays(**node, next)).count()
                    >= protocol.quorum(next.term.nodes.len())
            }
            (None, _) => true,
        };
        has_all_needed && signers.len() >= protocol.quorum(members.size())
    }

    /// A certificate stands without the term's earlier ones: one of its signers is correct.
    pub fn verify(&self, certificate: &EpochCertificate) -> bool {
        let EpochCertificate { start, signatures } = certificate;
        let signers: Vec<_> = signatures.iter().map(|(node, _)| *node).collect();
        *certificate == self.genesis
            || signers.is_sorted_by(|a, b| a < b)
                && self.suffice(start, &signers)
                && signatures.iter().all(|(node, one)| self.is_signed_by(*node, start, one))
    }

    fn message(&self, start: &EpochStart) -> Digest {
        Digest::of("epoch-start", &(self.lineage, start))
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

    pub fn sign(&self, roster: &MemberKeys, start: &EpochStart) -> Signature {
        Signature(self.0.sign(&roster.message(start).0).to_bytes())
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

    fn roster(cluster: u8) -> MemberKeys {
        MemberKeys::new(
            Protocol::Hybster,
            Digest([cluster; 32]),
            &[0, 1, 2].map(|node| key(node).public()),
        )
        .unwrap()
    }

    fn start(seats: &[u8], follows: Option<Epoch>) -> EpochStart {
        let seats = seats.iter().map(|seat| Incarnation([*seat; 16])).collect();
        let members = Membership::new(5, seats, Checkpoint::default(), NodeId(0)).unwrap();
        EpochStart { members, follows, successor: None }
    }

    fn signed(start: &EpochStart, signers: &[u8]) -> EpochCertificate {
        let sign = |node: &u8| (NodeId(*node), key(*node).sign(&roster(1), start));
        EpochCertificate { signatures: signers.iter().map(sign).collect(), start: start.clone() }
    }

    #[test]
    fn an_epoch_needs_a_quorum_of_distinct_signers_and_a_cold_start_all_that_it_seats() {
        let holds = |start: &EpochStart, signers: &[u8]| roster(1).verify(&signed(start, signers));
        let (warm, cold) = (start(&[1; 3], Some(4)), start(&[1; 3], None));
        assert!(holds(&warm, &[0, 2]) && holds(&cold, &[0, 1, 2]));
        assert!(!holds(&warm, &[0]) && !holds(&warm, &[1, 1]));
        assert!(!holds(&cold, &[0, 2]) && !holds(&cold, &[]));
        assert!(holds(&start(&[1, 0, 1], None), &[0, 2]));
        assert!(!holds(&start(&[1, 0, 1], None), &[0, 1]));
        assert!(!holds(&start(&[1, 0, 0], None), &[0]));
        assert!(!holds(&start(&[1; 5], Some(4)), &[0, 1, 2]));
        assert!(
            !roster(1).verify(&EpochCertificate { start: warm.clone(), ..signed(&cold, &[0, 2]) })
        );
        assert!(!roster(2).verify(&signed(&warm, &[0, 2])));
    }

    #[test]
    fn a_cold_start_leaves_out_no_more_nodes_than_may_be_faulty() {
        let keys = [0, 1, 2, 3, 4, 5].map(|node| key(node).public());
        let roster = MemberKeys::new(Protocol::SplitBft, Digest::default(), &keys).unwrap();
        let signers = [0, 1, 2, 3, 4].map(NodeId);
        assert!(roster.suffice(&start(&[1, 1, 1, 1, 1, 0], None), &signers));
        assert!(!roster.suffice(&start(&[1, 1, 1, 1, 0, 0], None), &signers[..4]));
    }

    #[test]
    fn a_signature_that_held_vouches_for_no_other_signer_or_start() {
        let (roster, warm) = (roster(1), start(&[1; 3], Some(4)));
        let signature = key(0).sign(&roster, &warm);
        for _ in 0..2 {
            assert!(roster.is_signed_by(NodeId(0), &warm, &signature));
            assert!(!roster.is_signed_by(NodeId(1), &warm, &signature));
            assert!(!roster.is_signed_by(NodeId(0), &start(&[1; 3], None), &signature));
            assert!(!roster.is_signed_by(NodeId(0), &warm, &key(1).sign(&roster, &warm)));
        }
    }

    #[test]
    fn a_handover_needs_a_quorum_of_the_next_term_and_outdates_this_terms_signatures() {
        let nodes = [0, 1, 9].map(|node| PublicKey(key(node).public())).into();
        let term = Term { number: 1, nodes, settings: Settings::default(), secrets: "".into() };
        let warm = start(&[1; 3], Some(4));
        let handover =
            EpochStart { successor: Some(Box::new(Successor { term, epoch: 5 })), ..warm.clone() };
        assert!(roster(1).after(&signed(&handover, &[0, 2])).is_none());
        assert!(roster(1).after(&signed(&warm, &[0, 1])).is_none());
        let next = roster(1).after(&signed(&handover, &[0, 1])).unwrap();
        assert_eq!(next.genesis().epoch(), 5);
        assert!(!next.verify(&signed(&warm, &[0, 1])));
    }
}
