//! The attestation policy: which enclaves and platforms are accepted. Debug enclaves never are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_platform::{CompartmentRole, Enclave};
use troika_wire::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Allowed enclave signers. Empty allows any. An `sgx` cluster must name some, because a signer
    /// can unseal.
    pub signers: Vec<Digest>,
    pub version_min: u16,
    /// Allowed enclave measurements. Empty allows any enclave from an allowed signer.
    pub measurements: Vec<Digest>,
    /// The statuses allowed besides `UpToDate`.
    pub tcb_statuses: Vec<TcbStatus>,
    /// If set, a platform affected by any Intel advisory not listed here is rejected.
    pub advisories: Option<Vec<String>>,
}

impl Policy {
    /// The default policy: it allows the signers of these enclaves, from their lowest version on.
    pub fn allowing(enclaves: &[Enclave]) -> Self {
        let mut signers: Vec<_> = enclaves.iter().map(|one| one.signer).collect();
        signers.dedup();
        let version_min = enclaves.iter().map(|one| one.version).min().unwrap_or_default();
        Self { signers, version_min, ..Self::default() }
    }
}

/// The claims that a policy is checked against. They are attested only if `tcb` is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AttestationClaims {
    pub enclaves: BTreeMap<CompartmentRole, Enclave>,
    pub tcb: Option<Tcb>,
}

/// The status of a quote's platform, according to the collateral.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Tcb {
    pub status: TcbStatus,
    pub advisories: Vec<String>,
    /// RFC 3339.
    pub collateral_expires: String,
}

/// Intel's verdict on a platform's microcode and settings, under Intel's names. A revoked platform
/// has none here, because no policy can allow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum TcbStatus {
    UpToDate,
    SWHardeningNeeded,
    ConfigurationNeeded,
    ConfigurationAndSWHardeningNeeded,
    OutOfDate,
    OutOfDateConfigurationNeeded,
}

/// The policy in force. A cluster's first policy has serial 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ActivePolicy {
    pub cluster: Digest,
    pub serial: u64,
    pub policy: Policy,
}
