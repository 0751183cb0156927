//! Which enclaves and platforms are accepted. A debug enclave never is.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_platform::{Enclave, Role};
use troika_wire::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// If there are none, any. An `sgx` cluster must name some, because a signer can unseal.
    pub signers: Vec<Digest>,
    pub version_min: u16,
    /// If there are none, all that an allowed signer has signed.
    pub measurements: Vec<Digest>,
    /// Besides `UpToDate`.
    pub tcb_statuses: Vec<TcbStatus>,
    /// If given, a platform that any other of Intel's advisories applies to is refused.
    pub advisories: Option<Vec<String>>,
}

/// What a policy is held against. Only with a `tcb` is any of it attested.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttestationClaims {
    pub enclaves: BTreeMap<Role, Enclave>,
    pub tcb: Option<Tcb>,
}

/// What the collateral says of a quote's platform.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tcb {
    pub status: TcbStatus,
    pub advisories: Vec<String>,
    /// RFC 3339.
    pub collateral_expires: String,
}

/// Intel's verdict on a platform's microcode and settings, under Intel's names. A revoked platform
/// has none here, because no policy can allow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TcbStatus {
    UpToDate,
    SWHardeningNeeded,
    ConfigurationNeeded,
    ConfigurationAndSWHardeningNeeded,
    OutOfDate,
    OutOfDateConfigurationNeeded,
}

/// The policy in force. A cluster's first has serial 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyOrder {
    pub cluster: Digest,
    pub serial: u64,
    pub policy: Policy,
}
