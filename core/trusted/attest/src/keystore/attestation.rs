//! A node's evidence, policy and peers while it runs.

use std::time::SystemTime;

use troika_api::{
    AttestationClaims, AttestationStatus, Blob, Collateral, Compartments, ConfigHistory, Evidence,
    Genesis, Mode, PolicyOrder, PublicKey, SiteEvidence, Versioned,
};
use troika_control::start_config::{AttestationRequest, AttestationResult, Verdict};
use troika_platform::is_signed_by;
use troika_wire::{Digest, NodeId};

use super::{Keystore, SealedMembership};
use crate::examination::digest_of;
use crate::{Error, Refusal, Terms};

impl Keystore {
    pub fn answer(&mut self, inquiry: AttestationRequest) -> AttestationResult {
        match inquiry {
            AttestationRequest::OwnEvidence => {
                AttestationResult::OwnEvidence(Box::new(self.evidence.clone()))
            }
            AttestationRequest::Examine(peer, evidence) => {
                let verdict = self.examine(peer, &evidence);
                verdict.iter().for_each(|verdict| self.peers.record(peer, &evidence, verdict));
                AttestationResult::Examined(verdict.unwrap_or_else(stranger))
            }
            AttestationRequest::ExamineOffRecord(peer, evidence) => {
                AttestationResult::Examined(self.examine(peer, &evidence).unwrap_or_else(stranger))
            }
            AttestationRequest::Address(peer) => {
                let key =
                    self.enrolment().and_then(|one| one.lineage.term().nodes.get(peer.index()));
                AttestationResult::Address(key.and_then(|key| self.address_of(key)))
            }
            AttestationRequest::MayOpenData => AttestationResult::MayOpenData(self.may_open_data()),
            AttestationRequest::Note(peer, verdict) => {
                self.peers.note(peer, verdict);
                AttestationResult::Noted
            }
        }
    }

    /// Returns the alarm that remains.
    pub fn take_collateral(&mut self, delivery: Result<Collateral, String>) -> Option<String> {
        self.collateral.deliver(delivery, &mut self.evidence, &self.verifier, SystemTime::now());
        self.collateral_alarm()
    }

    /// `imported_key` is the public half, in DER, of the key that the asker was served with.
    pub fn site_evidence(&self, imported_key: Option<&[u8]>) -> Result<SiteEvidence, Error> {
        let lineage = self.enrolment().filter(|one| one.secrets.is_some()).map(|one| &one.lineage);
        let cluster = lineage.map(ConfigHistory::cluster);
        let signed =
            imported_key.map(|key| self.signing_key.sign(holding(&self.evidence, cluster, key)));
        Ok(SiteEvidence {
            evidence: self.evidence.clone(),
            imported_key: signed.transpose()?,
            cluster,
            lineage: lineage.map(Blob::of),
        })
    }

    pub fn status(&self) -> Option<AttestationStatus> {
        let SealedMembership { lineage, government, .. } = self.enrolment()?;
        let Versioned { serial, value: policy, .. } = government.statutes.policy.clone();
        let own = self.platform.enclave().map(|enclave| (self.platform.role(), enclave));
        let siblings = self.evidence.identity.replica.iter().flat_map(Compartments::compartments);
        let siblings = siblings.filter_map(|(role, enclave)| Some((role, enclave?)));
        Some(AttestationStatus {
            isolation: lineage.charter.isolation,
            in_force: PolicyOrder { cluster: lineage.cluster(), serial, policy },
            makeup: AttestationClaims {
                enclaves: own.into_iter().chain(siblings).collect(),
                tcb: self.collateral.tcb.clone(),
            },
            collateral_alarm: self.collateral_alarm(),
            refused: self.peers.refused(),
            refused_by: self.peers.refused_by(),
        })
    }

    /// Where to dial a node's peer port.
    pub fn address_of(&self, node_key: &PublicKey) -> Option<String> {
        let listed = &self.enrolment()?.government.statutes.addresses.value.get(node_key)?.peer;
        Some(self.detours.get(listed).unwrap_or(listed).clone())
    }

    /// An older release's data is opened only once enough nodes of this one are there to migrate it.
    fn may_open_data(&self) -> bool {
        self.enrolment().is_some_and(|SealedMembership { lineage, government, .. }| {
            let quorum = lineage.charter.protocol.all_but_faulty(lineage.term().nodes.len());
            government.level >= troika_wire::level::LEVEL_MIN || self.peers.accepted() + 1 >= quorum
        })
    }

    /// Nothing if the evidence is not that peer's, so that a stranger leaves no mark on it.
    fn examine(&self, peer: NodeId, evidence: &Evidence) -> Option<Verdict> {
        let SealedMembership { lineage, government, .. } = self.enrolment()?;
        if lineage.term().id_of(&evidence.identity.node_key) != Some(peer) {
            return None;
        }
        let Genesis { mode, isolation, .. } = lineage.charter;
        let terms = Terms { mode, isolation, policy: &government.statutes.policy.value };
        self.peers.recall(peer, evidence).or_else(|| {
            let examined = self.verifier.examine(evidence, terms, SystemTime::now());
            Some(examined.map(drop).map_err(|why| why.to_string().into()))
        })
    }

    fn collateral_alarm(&self) -> Option<String> {
        self.collateral.alarm(SystemTime::now()).filter(|_| self.platform.mode() == Mode::Sgx)
    }
}

fn stranger() -> Verdict {
    Err(Refusal::OtherNode.to_string().into())
}

/// Whether the node says that this incarnation holds `key`, a public key in DER, for that cluster.
pub fn is_imported_key(
    SiteEvidence { evidence, imported_key, cluster, .. }: &SiteEvidence,
    key: &[u8],
) -> bool {
    imported_key.is_some_and(|word| {
        is_signed_by(&evidence.identity.node_key, holding(evidence, *cluster, key), &word)
    })
}

/// A node that is rolled back to before it joined keeps its key, and could found another cluster.
fn holding(evidence: &Evidence, cluster: Option<Digest>, key: &[u8]) -> Digest {
    Digest::of("imported-key", &(digest_of(&evidence.identity), cluster, key))
}
