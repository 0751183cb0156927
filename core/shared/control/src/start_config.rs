//! What a trusted part sends its node's other programs when they start, and the attestation
//! requests that they send to it. None of it is secret.

use std::fmt;

use serde::{Deserialize, Serialize};
use troika_wire::epoch::MemberKeys;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, ReplicaContext, Settings};

use crate::Evidence;
use crate::messages::OrderingPorts;

const REASON_CHARACTERS_MAX: usize = 400;

/// A node's identity and cluster configuration, for one incarnation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartConfig {
    pub cluster: Digest,
    pub member_keys: MemberKeys,
    pub me: NodeId,
    pub incarnation: Incarnation,
    pub settings: Settings,
}

impl StartConfig {
    /// Bound to the cluster, so a host cannot read the data by joining the replica to another
    /// cluster.
    pub fn storage_key(&self, secret: &MacKey) -> MacKey {
        MacKey::new(&secret.tag(&self.cluster).0)
    }

    pub fn context(&self) -> ReplicaContext {
        ReplicaContext::new(self.me, self.incarnation, &self.member_keys, self.settings)
    }
}

#[derive(Serialize, Deserialize)]
pub struct BrokerStartConfig {
    pub start_config: StartConfig,
    pub link_certificate: Vec<u8>,
    pub ports: OrderingPorts,
    pub replica_port: u16,
}

/// Why a node is rejected. It may include a peer's text, so it is truncated to one short line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct RejectionReason(String);

impl From<String> for RejectionReason {
    fn from(text: String) -> Self {
        Self(text.chars().filter(|one| !one.is_control()).take(REASON_CHARACTERS_MAX).collect())
    }
}

impl fmt::Display for RejectionReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub type AttestationVerdict = Result<(), RejectionReason>;

/// A link's request to the trusted part, which alone verifies evidence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AttestationRequest {
    OwnEvidence,
    Verify(NodeId, Box<Evidence>),
    /// Records that node's verdict on this node's evidence.
    RecordVerdict(NodeId, AttestationVerdict),
    Address(NodeId),
    /// Gives the same verdict as [`Self::Verify`], but does not record a rejection.
    VerifyUnrecorded(NodeId, Box<Evidence>),
    /// Whether the cluster may still have the data of release 0.1.0.
    IsUpgrading,
}

impl AttestationRequest {
    /// The request without side effects, for a caller that must not affect the node's status or
    /// block a peer on other links. `None` if the request only records something.
    pub fn unrecorded(self) -> Option<Self> {
        match self {
            Self::Verify(peer, evidence) => Some(Self::VerifyUnrecorded(peer, evidence)),
            Self::RecordVerdict(..) => None,
            Self::OwnEvidence
            | Self::Address(_)
            | Self::VerifyUnrecorded(..)
            | Self::IsUpgrading => Some(self),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AttestationResult {
    OwnEvidence(Box<Evidence>),
    Verified(AttestationVerdict),
    Recorded,
    Address(Option<String>),
    IsUpgrading(bool),
}

#[cfg(test)]
mod tests {
    use troika_wire::codec::{decode, encode};

    use super::*;

    #[test]
    fn a_peers_reason_arrives_as_one_short_line() {
        let RejectionReason(text) = decode(&encode(&"\u{1b}é\n".repeat(100_000))).unwrap();
        assert_eq!(text, "é".repeat(REASON_CHARACTERS_MAX));
    }
}
