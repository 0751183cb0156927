//! Whether a node's evidence meets a cluster's terms.

use std::collections::BTreeMap;
use std::time::SystemTime;

use troika_api::{AttestationClaims, Compartments, Evidence, Identity, Isolation, Mode, Policy};
use troika_platform::{Report, is_signed_by};
use troika_wire::Digest;

use crate::{Genuine, Refusal, Verifier, policy};

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub mode: Mode,
    pub isolation: Isolation,
    pub policy: &'a Policy,
}

/// What a node's quote is made for.
pub(crate) fn digest_of(identity: &Identity) -> Digest {
    Digest::of("identity", identity)
}

/// Enough for a node whose key is known already.
pub fn is_self_signed(Evidence { identity, signature, .. }: &Evidence) -> bool {
    is_signed_by(&identity.node_key, digest_of(identity), signature)
}

impl Verifier {
    pub fn examine(
        &self,
        evidence: &Evidence,
        Terms { mode, isolation, policy }: Terms,
        now: SystemTime,
    ) -> Result<AttestationClaims, Refusal> {
        let identity = &evidence.identity;
        if identity.mode != mode {
            return Err(Refusal::WrongMode { offered: identity.mode, required: mode });
        }
        if identity.isolation() != isolation {
            return Err(Refusal::WrongIsolation {
                offered: identity.isolation(),
                required: isolation,
            });
        }
        let makeup = self.read(evidence, now)?;
        policy::check(policy, &makeup).map(|()| makeup)
    }

    /// In whatever mode it claims, and before any policy.
    pub fn read(&self, evidence: &Evidence, now: SystemTime) -> Result<AttestationClaims, Refusal> {
        let Evidence { identity, quote, collateral, .. } = evidence;
        if !is_self_signed(evidence) {
            return Err(Refusal::Forged);
        }
        let (report, tcb) = match identity.mode {
            Mode::Native => return Ok(AttestationClaims::default()),
            Mode::SgxSim => (Report::read(quote).ok_or(Refusal::NoQuote)?, None),
            Mode::Sgx => {
                let collateral = collateral.as_ref().ok_or(Refusal::NoCollateral)?;
                let Genuine { report, tcb, .. } = self.verify(quote, collateral, now)?;
                (report, Some(tcb))
            }
        };
        if report.data != Report::padded(digest_of(identity)) {
            return Err(Refusal::OtherKey);
        }
        let mut enclaves = BTreeMap::from([(identity.isolation().trusted_role(), report.enclave)]);
        for (role, enclave) in identity.replica.iter().flat_map(Compartments::compartments) {
            enclaves.insert(role, enclave.ok_or(Refusal::NoQuote)?);
        }
        Ok(AttestationClaims { enclaves, tcb })
    }
}
