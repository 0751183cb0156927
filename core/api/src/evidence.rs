//! What a node shows about itself before it is trusted with a secret.

use std::fmt;

use serde::{Deserialize, Serialize};
use troika_wire::Incarnation;
use troika_wire::codec::byte_array;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// In a hardware enclave. The only mode that is attested.
    Sgx,
    SgxSim,
    /// In no enclave: it tolerates crashes and corruption, but not a hostile host.
    Native,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Sgx => "sgx",
            Self::SgxSim => "sgx-sim",
            Self::Native => "native",
        })
    }
}

/// Ed25519 for signing, X25519 for exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "byte_array")] pub [u8; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(#[serde(with = "byte_array")] pub [u8; 64]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub mode: Mode,
    /// A node is this key, whatever its address.
    pub node_key: PublicKey,
    pub incarnation: Incarnation,
    /// Secrets are wrapped for it. It lasts as long as the incarnation.
    pub exchange_key: PublicKey,
    /// The public half of the HTTPS key, in DER.
    #[serde(with = "hex")]
    pub tls_key: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub identity: Identity,
    /// By the node key.
    pub signature: Signature,
    /// The platform's word on the identity. Empty in native mode.
    #[serde(with = "hex")]
    pub quote: Vec<u8>,
}
