//! The modes, isolation levels and roles of a node's compartments, and their SGX identities.

use std::fmt;

use serde::{Deserialize, Serialize};
use troika_wire::Digest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Runs in a hardware enclave. This is the only attested mode.
    Sgx,
    SgxSim,
    /// Runs without an enclave. It tolerates crashes and corruption, but not a hostile host.
    #[default]
    Native,
}

impl Mode {
    pub fn default_isolation(self) -> Isolation {
        if self == Self::Native { Isolation::Single } else { Isolation::Split }
    }

    /// What the mode means, for an operator.
    pub fn description(self) -> &'static str {
        match self {
            Self::Sgx => "in hardware enclaves",
            Self::SgxSim => "the enclaves are simulated, and nothing is attested",
            Self::Native => "no enclave, and nothing is attested",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    Single,
    /// The trusted part and the replica each have a program of their own, as do SplitBFT's
    /// Preparation, Confirmation and broker.
    Split,
}

/// What a compartment runs. The number is its enclave's product id, so each seals under its own key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum CompartmentRole {
    Single = 1,
    Trusted = 2,
    Replica = 3,
    Preparation = 4,
    Confirmation = 5,
    /// The broker is untrusted, and runs outside any enclave.
    Broker = 6,
}

/// An enclave's SGX identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Enclave {
    /// MRENCLAVE.
    pub measurement: Digest,
    /// MRSIGNER.
    pub signer: Digest,
    pub product: u16,
    /// The security version, ISVSVN.
    pub version: u16,
    /// The host can read and change a debug enclave's memory.
    pub is_debug: bool,
}

/// The security versions of processor and enclave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SealingLevel {
    pub cpu_svn: [u8; 16],
    pub version: u16,
}

impl Isolation {
    /// The compartment that holds the node's keys.
    pub fn trusted_role(self) -> CompartmentRole {
        if self == Self::Single { CompartmentRole::Single } else { CompartmentRole::Trusted }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Isolation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for CompartmentRole {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}
