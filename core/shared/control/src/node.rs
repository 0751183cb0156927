//! A node's public information, and the claim by which a new node gets its first administrator.

use serde::{Deserialize, Serialize};
use troika_wire::term::PublicKey;
use troika_wire::{Digest, MacKey};

use crate::{Blob, Evidence};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NodeInfo {
    #[serde(rename = "standing")]
    pub membership: MembershipState,
    pub evidence: Evidence,
    #[serde(rename = "lineage")]
    pub history: Option<Blob>,
    /// The cluster id, derived from the configuration history (`lineage`).
    pub cluster: Option<Digest>,
    /// The public port, if node.toml names one.
    pub https_port: u16,
    /// The port for etcd's clients, if the node has one.
    pub etcd_port: Option<u16>,
    /// The port that the node listens on, inside any NAT.
    pub peer_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum MembershipState {
    Unclaimed,
    Claimed,
    /// The node waits for its cluster to begin a configuration that includes it.
    Candidate,
    Member,
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Claim {
    pub administrator: PublicKey,
    pub proof: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Claimed {
    /// Proves that the node with this key knows the claim code.
    pub proof: Digest,
}

/// HMAC-SHA-256 of the two keys in this order, keyed by the SHA-256 of the code, so the code itself
/// is never sent. A claim puts the administrator's key first, and its response the node's.
pub fn claim_proof(code: &str, first: PublicKey, second: PublicKey) -> Digest {
    let normalize = |typed: char| match typed.to_ascii_uppercase() {
        'O' => '0',
        'I' | 'L' => '1',
        other => other,
    };
    let code: String = code.chars().filter(char::is_ascii_alphanumeric).map(normalize).collect();
    Digest(MacKey::new(&Digest::of_bytes(code.as_bytes()).0).tag(&(first.0, second.0)).0)
}
