//! Verifies a node's evidence, and appraises it against a cluster's requirements.

use std::collections::BTreeMap;
use std::time::SystemTime;

use troika_api::{
    AttestationClaims, Compartments, Evidence, Isolation, Mode, NodeIdentity, Policy,
};
use troika_platform::{SgxReport, is_signed_by};
use troika_wire::Digest;

use crate::{EvidenceError, EvidenceVerifier, VerifiedQuote, policy};

#[derive(Clone, Copy)]
pub struct ClusterRequirements<'a> {
    pub mode: Mode,
    pub isolation: Isolation,
    pub policy: &'a Policy,
}

/// The digest that a node's quote and signature are bound to.
pub(crate) fn identity_digest(identity: &NodeIdentity) -> Digest {
    Digest::of("identity", identity)
}

/// This check is sufficient for a node whose key is already known.
pub fn is_self_signed(Evidence { identity, signature, .. }: &Evidence) -> bool {
    is_signed_by(&identity.node_key, identity_digest(identity), signature)
}

impl EvidenceVerifier {
    pub fn appraise(
        &self,
        evidence: &Evidence,
        ClusterRequirements { mode, isolation, policy }: ClusterRequirements,
        now: SystemTime,
    ) -> Result<AttestationClaims, EvidenceError> {
        let offered = evidence.identity.mode;
        if offered != mode {
            return Err(EvidenceError::WrongMode { offered, required: mode });
        }
        let offered = evidence.identity.isolation();
        if offered != isolation {
            return Err(EvidenceError::WrongIsolation { offered, required: isolation });
        }
        let claims = self.verify_evidence(evidence, now)?;
        policy::check(policy, &claims).map(|()| claims)
    }

    /// Verifies the evidence in the mode that it claims, without applying a policy.
    pub fn verify_evidence(
        &self,
        evidence: &Evidence,
        now: SystemTime,
    ) -> Result<AttestationClaims, EvidenceError> {
        let Evidence { identity, quote, collateral, .. } = evidence;
        if !is_self_signed(evidence) {
            return Err(EvidenceError::Forged);
        }
        let (report, tcb) = match identity.mode {
            Mode::Native => return Ok(AttestationClaims::default()),
            Mode::SgxSim => (SgxReport::parse(quote).ok_or(EvidenceError::NoQuote)?, None),
            Mode::Sgx => {
                let collateral = collateral.as_ref().ok_or(EvidenceError::NoCollateral)?;
                let VerifiedQuote { report, tcb, .. } =
                    self.verify_quote(quote, collateral, now)?;
                (report, Some(tcb))
            }
        };
        if report.data != SgxReport::padded(identity_digest(identity)) {
            return Err(EvidenceError::OtherKey);
        }
        let mut enclaves = BTreeMap::from([(identity.isolation().trusted_role(), report.enclave)]);
        for (role, enclave) in identity.replica.iter().flat_map(Compartments::enclaves) {
            enclaves.insert(role, enclave.ok_or(EvidenceError::NoQuote)?);
        }
        Ok(AttestationClaims { enclaves, tcb })
    }
}
