//! Checks an enclave and its platform against an attestation policy.

use troika_api::{AttestationClaims, Enclave, Mode, Policy, Tcb, TcbStatus};

use crate::{AttestError, EvidenceError, Result};

/// Checks that a cluster in `mode` may use the policy.
pub fn validate(policy: &Policy, mode: Mode) -> Result<()> {
    if mode == Mode::Sgx && policy.signers.is_empty() { Err(AttestError::NoSigner) } else { Ok(()) }
}

/// Blank nodes run only two of SplitBFT's four enclaves, and a policy that lists only those would
/// reject every member. The other measurements are not known yet, so this only checks the count.
pub fn check_splitbft_measurements(policy: &Policy) -> Result<()> {
    if (1..4).contains(&policy.measurements.len()) {
        Err(AttestError::FewMeasurements)
    } else {
        Ok(())
    }
}

pub fn check(policy: &Policy, claims: &AttestationClaims) -> Result<(), EvidenceError> {
    for (&role, enclave) in &claims.enclaves {
        if enclave.product != role as u16 {
            return Err(EvidenceError::WrongProduct { role, product: enclave.product });
        }
        check_enclave(policy, enclave)?;
    }
    claims.tcb.iter().try_for_each(|tcb| check_tcb(policy, tcb))
}

pub fn check_enclave(policy: &Policy, enclave: &Enclave) -> Result<(), EvidenceError> {
    let Enclave { measurement, signer, version, is_debug, .. } = *enclave;
    let allows = |allowed: &[_], one| allowed.is_empty() || allowed.contains(&one);
    if is_debug {
        Err(EvidenceError::Debug)
    } else if !allows(&policy.signers, signer) {
        Err(EvidenceError::Signer(signer))
    } else if version < policy.version_min {
        Err(EvidenceError::Version { version, allowed: policy.version_min })
    } else if !allows(&policy.measurements, measurement) {
        Err(EvidenceError::Measurement(measurement))
    } else {
        Ok(())
    }
}

pub fn check_tcb(policy: &Policy, tcb: &Tcb) -> Result<(), EvidenceError> {
    if tcb.status != TcbStatus::UpToDate && !policy.tcb_statuses.contains(&tcb.status) {
        return Err(EvidenceError::Tcb(tcb.status));
    }
    let Some(allowed) = &policy.advisories else { return Ok(()) };
    let is_allowed = |advisory: &str| allowed.iter().any(|one| one.eq_ignore_ascii_case(advisory));
    let other = tcb.advisories.iter().find(|advisory| !is_allowed(advisory));
    other.map_or(Ok(()), |advisory| Err(EvidenceError::Advisory(advisory.clone())))
}
