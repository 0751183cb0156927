//! A *term* is a numbered configuration: a series of epochs with the same nodes, settings and
//! secret.
//!
//! It ends when its successor executes. Its members sign the handover as they would the next epoch,
//! and each node then restarts, so no stage ever sees two terms.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::byte_array;
use crate::{Epoch, NodeId, Settings};

/// Ed25519 for signing, X25519 for exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PublicKey(
    #[serde(with = "byte_array")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub [u8; 32],
);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    /// Counts from 0.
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
    /// The new term's genesis epoch: one above the epoch in which the change was executed.
    pub epoch: Epoch,
}

impl Term {
    pub fn id_of(&self, key: &PublicKey) -> Option<NodeId> {
        (0..).map(NodeId).zip(&self.nodes).find(|(_, one)| *one == key).map(|(id, _)| id)
    }
}

impl PublicKey {
    /// A prefix that is long enough for a person to tell nodes apart.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..8])
    }
}

impl std::fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}
