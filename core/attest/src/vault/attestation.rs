//! A node's evidence, policy and peers while it runs.

use std::time::SystemTime;

use troika_api::briefing::{Finding, Inquiry, Papers, Verdict};
use troika_api::{
    AttestationStatus, Collateral, Command, Evidence, Makeup, Mode, PolicyOrder, Role,
    SignedCommand, SiteEvidence,
};
use troika_platform::is_signed_by;
use troika_wire::{Digest, NodeId};

use super::{Enrolment, Vault};
use crate::examination::digest_of;
use crate::{Error, Refusal, Terms, policy};

impl Vault {
    pub(crate) fn answer(&mut self, inquiry: Inquiry) -> Finding {
        match inquiry {
            Inquiry::OwnPapers => Finding::OwnPapers(Box::new(Papers {
                evidence: self.evidence.clone(),
                policy: self.enrolment().and_then(Enrolment::policy_order),
            })),
            Inquiry::Examine(peer, papers) => {
                Finding::Examined(self.examine(peer, &papers.evidence))
            }
            Inquiry::Note(peer, verdict) => {
                self.peers.note(peer, verdict);
                Finding::Noted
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
        let signed = imported_key.map(|key| self.node_key.sign(holding(&self.evidence, key)));
        Ok(SiteEvidence { evidence: self.evidence.clone(), imported_key: signed.transpose()? })
    }

    pub fn status(&self) -> Option<AttestationStatus> {
        let Enrolment { charter, in_force, .. } = self.enrolment()?;
        let own = self.platform.enclave().map(|enclave| (self.platform.role(), enclave));
        let replica =
            self.evidence.identity.replica.and_then(|one| Some((Role::Replica, one.enclave?)));
        Some(AttestationStatus {
            isolation: charter.isolation,
            in_force: in_force.clone(),
            makeup: Makeup {
                enclaves: own.into_iter().chain(replica).collect(),
                tcb: self.collateral.tcb.clone(),
            },
            collateral_alarm: self.collateral_alarm(),
            refused: self.peers.refused(),
            refused_by: self.peers.refused_by(),
        })
    }

    /// Returns the order, if it is the one in force or may replace it.
    pub fn check_policy<'a>(&self, signed: &'a SignedCommand) -> Result<&'a PolicyOrder, Error> {
        let Enrolment { charter, in_force, .. } = self.enrolment().ok_or(Error::NoMember)?;
        match self.authorize(signed)? {
            Command::SetPolicy(order) if order.cluster == in_force.cluster => {
                if order.serial <= in_force.serial && order != in_force {
                    return Err(Error::StalePolicy {
                        offered: order.serial,
                        in_force: in_force.serial,
                    });
                }
                policy::validate(&order.policy, charter.mode).map(|()| order)
            }
            _ => Err(Error::ForeignPolicy),
        }
    }

    /// Returns whether it is new.
    pub(crate) fn set_policy(&mut self, signed: &SignedCommand) -> Result<bool, Error> {
        let order = self.check_policy(signed)?;
        let enrolment = self.lasting.enrolment.as_mut().ok_or(Error::NoMember)?;
        enrolment.policy_signature = Some(signed.signature);
        Ok(std::mem::replace(&mut enrolment.in_force, order.clone()) != *order)
    }

    fn examine(&mut self, peer: NodeId, evidence: &Evidence) -> Verdict {
        let stranger = || Refusal::OtherNode.to_string().into();
        let Enrolment { charter, in_force, .. } =
            self.lasting.enrolment.as_ref().ok_or_else(stranger)?;
        let named = charter.members.get(peer.index()).map(|member| member.identity.node_key);
        if named != Some(evidence.identity.node_key) {
            return Err(stranger());
        }
        let terms =
            Terms { mode: charter.mode, isolation: charter.isolation, policy: &in_force.policy };
        let examine = || self.verifier.examine(evidence, terms, SystemTime::now()).map(drop);
        self.peers.accept(peer, evidence, examine)
    }

    fn collateral_alarm(&self) -> Option<String> {
        self.collateral.alarm(SystemTime::now()).filter(|_| self.platform.mode() == Mode::Sgx)
    }
}

/// Whether the node says that this incarnation holds `key`, a public key in DER.
pub fn is_imported_key(SiteEvidence { evidence, imported_key }: &SiteEvidence, key: &[u8]) -> bool {
    imported_key.is_some_and(|word| {
        is_signed_by(&evidence.identity.node_key, holding(evidence, key), &word)
    })
}

fn holding(evidence: &Evidence, key: &[u8]) -> Digest {
    Digest::of("imported-key", &(digest_of(&evidence.identity), key))
}
