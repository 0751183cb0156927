//! A *term* is a stretch of epochs with the same nodes, settings and secret.
//!
//! It ends when its successor executes. Its members sign that as they would the next epoch, and
//! each node then starts again, so that no stage ever sees two terms.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::byte_array;
use crate::{Epoch, NodeId, Settings};

/// Ed25519 for signing, X25519 for exchange.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
pub struct PublicKey(
    #[serde(with = "byte_array")]
    #[schemars(with = "String")]
    pub [u8; 32],
);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    /// From 0.
    pub number: u64,
    /// A key's position is its node's id.
    pub nodes: Vec<PublicKey>,
    pub settings: Settings,
    /// Encrypted for those nodes' trusted parts.
    pub secrets: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Successor {
    pub term: Term,
    /// Its genesis: one above the epoch that it was executed in.
    pub epoch: Epoch,
}

impl Term {
    pub fn id_of(&self, key: &PublicKey) -> Option<NodeId> {
        (0..).map(NodeId).zip(&self.nodes).find(|(_, one)| *one == key).map(|(id, _)| id)
    }
}

impl PublicKey {
    /// Enough for a person to tell nodes apart.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..8])
    }
}

impl std::fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}
