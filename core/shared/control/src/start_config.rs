//! What a trusted part tells its node's other programs at their start. None of it is secret.

use std::fmt;

use serde::{Deserialize, Serialize};
use troika_wire::epoch::MemberKeys;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, ReplicaContext, Settings};

use crate::Evidence;
use crate::messages::OrderingPorts;

const REASON_CHARACTERS_MAX: usize = 400;

/// A node's place in its cluster, for one incarnation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartConfig {
    pub cluster: Digest,
    pub roster: MemberKeys,
    pub me: NodeId,
    pub incarnation: Incarnation,
    pub settings: Settings,
}

impl StartConfig {
    /// So a host cannot read the data by making its replica part of a cluster of its own.
    pub fn storage_key(&self, secret: &MacKey) -> MacKey {
        MacKey::new(&secret.tag(&self.cluster).0)
    }

    pub fn seat(&self) -> ReplicaContext {
        ReplicaContext::new(self.me, self.incarnation, &self.roster, self.settings)
    }
}

#[derive(Serialize, Deserialize)]
pub struct BrokerStartConfig {
    pub briefing: StartConfig,
    pub link_certificate: Vec<u8>,
    pub ports: OrderingPorts,
    pub replica_port: u16,
}

/// Why a node is refused. Part of it may be a peer's text, so it is cut to one short line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Reason(String);

impl From<String> for Reason {
    fn from(text: String) -> Self {
        Self(text.chars().filter(|one| !one.is_control()).take(REASON_CHARACTERS_MAX).collect())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub type Verdict = Result<(), Reason>;

/// A link's question to the trusted part, which alone judges evidence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AttestationRequest {
    OwnEvidence,
    Examine(NodeId, Box<Evidence>),
    /// What that node made of this one's evidence.
    Note(NodeId, Verdict),
    Address(NodeId),
    /// The same verdict as [`Self::Examine`], but a refusal leaves no trace.
    ExamineOffRecord(NodeId, Box<Evidence>),
    MayOpenData,
}

impl AttestationRequest {
    /// For an asker whose word must not show in the node's status, nor keep a peer off other links.
    /// Nothing, if it would only put something on record.
    pub fn off_record(self) -> Option<Self> {
        match self {
            Self::Examine(peer, evidence) => Some(Self::ExamineOffRecord(peer, evidence)),
            Self::Note(..) => None,
            Self::OwnEvidence
            | Self::Address(_)
            | Self::ExamineOffRecord(..)
            | Self::MayOpenData => Some(self),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AttestationResult {
    OwnEvidence(Box<Evidence>),
    Examined(Verdict),
    Noted,
    Address(Option<String>),
    MayOpenData(bool),
}

#[cfg(test)]
mod tests {
    use troika_wire::codec::{decode, encode};

    use super::*;

    #[test]
    fn a_peers_reason_arrives_as_one_short_line() {
        let Reason(text) = decode(&encode(&"\u{1b}é\n".repeat(100_000))).unwrap();
        assert_eq!(text, "é".repeat(REASON_CHARACTERS_MAX));
    }
}
