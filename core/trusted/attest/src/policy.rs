//! Holding an enclave and its platform against a policy.

use troika_api::{AttestationClaims, Enclave, Mode, Policy, Tcb, TcbStatus};

use crate::{Error, Refusal};

/// Whether a cluster may have it.
pub fn validate(policy: &Policy, mode: Mode) -> Result<(), Error> {
    if mode == Mode::Sgx && policy.signers.is_empty() { Err(Error::NoSigner) } else { Ok(()) }
}

/// Blank nodes show two of SplitBFT's four enclaves. A list of only those would refuse every member.
/// The others are not known yet, so this can only count.
pub fn leaves_room_for_voters(policy: &Policy) -> Result<(), Error> {
    if (1..4).contains(&policy.measurements.len()) { Err(Error::FewMeasurements) } else { Ok(()) }
}

pub fn check(
    policy: &Policy,
    AttestationClaims { enclaves, tcb }: &AttestationClaims,
) -> Result<(), Refusal> {
    for (&role, enclave) in enclaves {
        if enclave.product != role as u16 {
            return Err(Refusal::WrongProduct { role, product: enclave.product });
        }
        check_enclave(policy, enclave)?;
    }
    tcb.iter().try_for_each(|tcb| check_tcb(policy, tcb))
}

pub fn check_enclave(policy: &Policy, enclave: &Enclave) -> Result<(), Refusal> {
    let Enclave { measurement, signer, version, is_debug, .. } = *enclave;
    let allows = |allowed: &[_], one| allowed.is_empty() || allowed.contains(&one);
    if is_debug {
        Err(Refusal::Debug)
    } else if !allows(&policy.signers, signer) {
        Err(Refusal::Signer(signer))
    } else if version < policy.version_min {
        Err(Refusal::Version { version, allowed: policy.version_min })
    } else if !allows(&policy.measurements, measurement) {
        Err(Refusal::Measurement(measurement))
    } else {
        Ok(())
    }
}

pub fn check_tcb(policy: &Policy, tcb: &Tcb) -> Result<(), Refusal> {
    if tcb.status != TcbStatus::UpToDate && !policy.tcb_statuses.contains(&tcb.status) {
        return Err(Refusal::Tcb(tcb.status));
    }
    let Some(allowed) = &policy.advisories else { return Ok(()) };
    let is_allowed = |advisory: &str| allowed.iter().any(|one| one.eq_ignore_ascii_case(advisory));
    let other = tcb.advisories.iter().find(|advisory| !is_allowed(advisory));
    other.map_or(Ok(()), |advisory| Err(Refusal::Advisory(advisory.clone())))
}
