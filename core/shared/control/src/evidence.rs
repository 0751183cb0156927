//! What a node shows about itself before it is trusted with a secret.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_platform::{Isolation, Mode, SealingLevel};
use troika_wire::epoch::Signature;
use troika_wire::level::Level;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, Incarnation};

use crate::{Blob, Compartments, compartments};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub mode: Mode,
    /// A node is this key, whatever its address.
    pub node_key: PublicKey,
    pub incarnation: Incarnation,
    /// Commands are encrypted for it. It lasts as long as the incarnation.
    pub exchange_key: PublicKey,
    /// The cluster's secrets are encrypted for it. No enclave below its level can work it out.
    pub lasting_key: (SealingLevel, PublicKey),
    pub release: Release,
    /// The public half of the HTTPS key, in DER.
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub tls_key: Vec<u8>,
    /// Stands for the program in its links to other nodes.
    pub link_key: PublicKey,
    /// In `split`, where the rest is the trusted part's.
    #[serde(default, with = "compartments::encoding")]
    #[schemars(with = "Option<Compartments>")]
    pub replica: Option<Compartments>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    pub version: String,
    /// The highest that it can run at.
    pub level: Level,
}

impl Identity {
    pub fn isolation(&self) -> Isolation {
        if self.replica.is_some() { Isolation::Split } else { Isolation::Single }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub identity: Identity,
    /// By the node key.
    pub signature: Signature,
    /// The platform's word on the identity: a DCAP quote in `sgx`, a report that proves nothing in
    /// `sgx-sim`, and empty in `native`.
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub quote: Vec<u8>,
    pub collateral: Option<Collateral>,
}

/// What Intel says of a platform and its quoting enclave. It is signed, so anyone may carry it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Collateral {
    pub pck_crl_issuer_chain: String,
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub root_ca_crl: Vec<u8>,
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub pck_crl: Vec<u8>,
    pub tcb_info_issuer_chain: String,
    pub tcb_info: String,
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub tcb_info_signature: Vec<u8>,
    pub qe_identity_issuer_chain: String,
    pub qe_identity: String,
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub qe_identity_signature: Vec<u8>,
}

/// The body of `GET /_troika/evidence`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SiteEvidence {
    pub evidence: Evidence,
    /// For a certificate that the whole cluster serves: the node key's word that it holds its key.
    pub imported_key: Option<Signature>,
    /// The id of the cluster that the node is a member of.
    pub cluster: Option<Digest>,
    /// That cluster's configuration history, which proves the membership.
    pub lineage: Option<Blob>,
}
