//! What a node tells anyone of itself, and how a fresh one gets its first administrator.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_wire::term::PublicKey;
use troika_wire::{Digest, MacKey};

use crate::{Blob, Evidence};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeInfo {
    pub standing: MembershipState,
    pub evidence: Evidence,
    pub lineage: Option<Blob>,
    /// The id that follows from the lineage.
    pub cluster: Option<Digest>,
    /// The public one, if node.toml names one.
    pub https_port: u16,
    /// As it listens on it, so inside any NAT.
    pub peer_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MembershipState {
    Unclaimed,
    Claimed,
    /// It waits for its cluster to begin a term that names it.
    Candidate,
    Member,
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    pub administrator: PublicKey,
    pub proof: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Claimed {
    /// That the node with this key shows the code.
    pub proof: Digest,
}

/// HMAC-SHA-256 of the two keys in this order, under the SHA-256 of the code. So the code itself
/// never travels. A claim puts the administrator's key first, and its answer the node's.
pub fn claim_proof(code: &str, first: PublicKey, second: PublicKey) -> Digest {
    let plain = |typed: char| match typed.to_ascii_uppercase() {
        'O' => '0',
        'I' | 'L' => '1',
        other => other,
    };
    let code: String = code.chars().filter(char::is_ascii_alphanumeric).map(plain).collect();
    Digest(MacKey::new(&Digest::of_bytes(code.as_bytes()).0).tag(&(first.0, second.0)).0)
}
