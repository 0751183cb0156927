//! Serves a running node's evidence and attestation status, and verifies its peers.

use std::time::SystemTime;

use troika_api::{
    ActivePolicy, AttestationClaims, AttestationStatus, Blob, Collateral, Compartments,
    ConfigHistory, Evidence, Genesis, Mode, PublicKey, SiteEvidence, Versioned,
};
use troika_control::start_config::{AttestationRequest, AttestationResult, AttestationVerdict};
use troika_platform::is_signed_by;
use troika_wire::{Digest, NodeId};

use super::{Keystore, SealedMembership};
use crate::verification::identity_digest;
use crate::{ClusterRequirements, EvidenceError, Result};

impl Keystore {
    pub fn handle_request(&mut self, request: AttestationRequest) -> AttestationResult {
        match request {
            AttestationRequest::OwnEvidence => {
                AttestationResult::OwnEvidence(Box::new(self.evidence.clone()))
            }
            AttestationRequest::Verify(peer, evidence) => {
                let verdict = self.verify_peer(peer, &evidence);
                verdict.iter().for_each(|verdict| self.peers.record(peer, &evidence, verdict));
                AttestationResult::Verified(verdict.unwrap_or_else(wrong_node))
            }
            AttestationRequest::VerifyUnrecorded(peer, evidence) => AttestationResult::Verified(
                self.verify_peer(peer, &evidence).unwrap_or_else(wrong_node),
            ),
            AttestationRequest::Address(peer) => {
                let key =
                    self.membership().and_then(|one| one.history.term().nodes.get(peer.index()));
                AttestationResult::Address(key.and_then(|key| self.address_of(key)))
            }
            AttestationRequest::IsUpgrading => AttestationResult::IsUpgrading(self.is_upgrading()),
            AttestationRequest::RecordVerdict(peer, verdict) => {
                self.peers.record_remote_verdict(peer, verdict);
                AttestationResult::Recorded
            }
        }
    }

    /// Returns the collateral alarm, if there still is one.
    pub fn update_collateral(&mut self, delivery: Result<Collateral, String>) -> Option<String> {
        self.collateral.update(delivery, &mut self.evidence, &self.verifier, SystemTime::now());
        self.collateral_alarm()
    }

    /// `imported_key` is the public key, in DER, of the certificate that the client was served.
    pub fn site_evidence(&self, imported_key: Option<&[u8]>) -> Result<SiteEvidence> {
        let history = self.membership().filter(|one| one.secrets.is_some()).map(|one| &one.history);
        let cluster = history.map(ConfigHistory::cluster);
        let signed = imported_key
            .map(|key| self.signing_key.sign(imported_key_statement(&self.evidence, cluster, key)));
        Ok(SiteEvidence {
            evidence: self.evidence.clone(),
            imported_key: signed.transpose()?,
            cluster,
            history: history.map(Blob::encode),
        })
    }

    pub fn status(&self) -> Option<AttestationStatus> {
        let SealedMembership { history, config, .. } = self.membership()?;
        let Versioned { serial, value: policy, .. } = config.access.policy.clone();
        let own = self.platform.enclave().map(|enclave| (self.platform.role(), enclave));
        let compartments = self.evidence.identity.replica.iter().flat_map(Compartments::enclaves);
        let compartments = compartments.filter_map(|(role, enclave)| Some((role, enclave?)));
        Some(AttestationStatus {
            isolation: history.genesis.isolation,
            in_force: ActivePolicy { cluster: history.cluster(), serial, policy },
            claims: AttestationClaims {
                enclaves: own.into_iter().chain(compartments).collect(),
                tcb: self.collateral.tcb.clone(),
            },
            collateral_alarm: self.collateral_alarm(),
            refused: self.peers.refused(),
            refused_by: self.peers.refused_by(),
        })
    }

    /// Where to dial a node's peer port.
    pub fn address_of(&self, node_key: &PublicKey) -> Option<String> {
        let listed = &self.membership()?.config.access.addresses.value.get(node_key)?.peer;
        Some(self.address_overrides.get(listed).unwrap_or(listed).clone())
    }

    fn is_upgrading(&self) -> bool {
        self.membership().is_some_and(|own| own.config.level < troika_wire::level::LEVEL_MIN)
    }

    /// Returns `None` for another node's evidence, so that an impostor cannot get the peer
    /// rejected.
    fn verify_peer(&self, peer: NodeId, evidence: &Evidence) -> Option<AttestationVerdict> {
        let SealedMembership { history, config, .. } = self.membership()?;
        if history.term().id_of(&evidence.identity.node_key) != Some(peer) {
            return None;
        }
        let Genesis { mode, isolation, .. } = history.genesis;
        let requirements =
            ClusterRequirements { mode, isolation, policy: &config.access.policy.value };
        self.peers.cached_verdict(peer, evidence).or_else(|| {
            let verified = self.verifier.appraise(evidence, requirements, SystemTime::now());
            Some(verified.map(drop).map_err(|why| why.to_string().into()))
        })
    }

    fn collateral_alarm(&self) -> Option<String> {
        self.collateral.alarm(SystemTime::now()).filter(|_| self.platform.mode() == Mode::Sgx)
    }
}

fn wrong_node() -> AttestationVerdict {
    Err(EvidenceError::OtherNode.to_string().into())
}

/// Whether the node has signed that this incarnation holds `key`, a public key in DER, for that
/// cluster.
pub fn is_imported_key(site: &SiteEvidence, key: &[u8]) -> bool {
    let statement = imported_key_statement(&site.evidence, site.cluster, key);
    let node_key = &site.evidence.identity.node_key;
    site.imported_key.is_some_and(|signature| is_signed_by(node_key, statement, &signature))
}

/// Includes the cluster id: a node that is rolled back to before it joined keeps its key, and could
/// bootstrap another cluster.
fn imported_key_statement(evidence: &Evidence, cluster: Option<Digest>, key: &[u8]) -> Digest {
    Digest::of("imported-key", &(identity_digest(&evidence.identity), cluster, key))
}
