//! The attestation evidence that a node presents before it is trusted with a secret.

use serde::{Deserialize, Serialize};
use troika_platform::{Isolation, Mode, SealingLevel};
use troika_wire::epoch::Signature;
use troika_wire::level::Level;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, Incarnation};

use crate::{Blob, Compartments};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NodeIdentity {
    pub mode: Mode,
    /// This key identifies the node, whatever its address.
    pub node_key: PublicKey,
    pub incarnation: Incarnation,
    /// Commands are encrypted to this key. It changes with each start of the node.
    pub exchange_key: PublicKey,
    /// The cluster's secrets are encrypted to this key. An enclave below its sealing level cannot
    /// derive it.
    #[serde(rename = "lasting_key")]
    pub persistent_key: (SealingLevel, PublicKey),
    pub release: Release,
    /// The public half of the HTTPS key, in DER.
    #[serde(with = "hex")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub tls_key: Vec<u8>,
    /// The key that authenticates the program on its links to other nodes.
    pub link_key: PublicKey,
    /// The other compartments, in `split`. The remaining fields then describe the trusted part.
    pub replica: Option<Compartments>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Release {
    pub version: String,
    /// The highest level (cluster version) that this release supports.
    pub level: Level,
}

impl NodeIdentity {
    pub fn isolation(&self) -> Isolation {
        if self.replica.is_some() { Isolation::Split } else { Isolation::Single }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Evidence {
    pub identity: NodeIdentity,
    /// The node key's signature on the identity.
    pub signature: Signature,
    /// The platform's attestation of the identity: a DCAP quote in `sgx`, a report that proves
    /// nothing in `sgx-sim`, and empty in `native`.
    #[serde(with = "hex")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub quote: Vec<u8>,
    pub collateral: Option<Collateral>,
}

/// Intel's data on a platform and its quoting enclave. It is signed, so anyone may deliver it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Collateral {
    pub pck_crl_issuer_chain: String,
    #[serde(with = "hex")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub root_ca_crl: Vec<u8>,
    #[serde(with = "hex")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub pck_crl: Vec<u8>,
    pub tcb_info_issuer_chain: String,
    pub tcb_info: String,
    #[serde(with = "hex")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub tcb_info_signature: Vec<u8>,
    pub qe_identity_issuer_chain: String,
    pub qe_identity: String,
    #[serde(with = "hex")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub qe_identity_signature: Vec<u8>,
}

/// The body of `GET /_troika/evidence`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SiteEvidence {
    pub evidence: Evidence,
    /// For a cluster-wide certificate: the node key's signature, stating that the node holds its
    /// key.
    pub imported_key: Option<Signature>,
    /// The id of the cluster that the node is a member of.
    pub cluster: Option<Digest>,
    /// That cluster's configuration history, which proves the membership.
    #[serde(rename = "lineage")]
    pub history: Option<Blob>,
}
