//! What a trusted part tells its replica besides the messages of the protocol. None of it is secret.

use std::fmt;

use serde::{Deserialize, Serialize};
use troika_wire::envelope::Credential;
use troika_wire::epoch::Roster;
use troika_wire::{Digest, Incarnation, MembershipError, NodeId, Seat, Settings};

use crate::{Evidence, PublicKey, SignedCommand};

const REASON_CHARACTERS_MAX: usize = 400;

/// A node's place in its cluster, for one incarnation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Briefing {
    /// The charter's digest.
    pub cluster: Digest,
    pub node_keys: Vec<PublicKey>,
    pub me: NodeId,
    pub incarnation: Incarnation,
    pub settings: Settings,
    /// The keyed hash of the owner's token.
    pub owner: Credential,
}

impl Briefing {
    pub fn seat_and_roster(&self) -> Result<(Seat, Roster), MembershipError> {
        let keys: Vec<_> = self.node_keys.iter().map(|key| key.0).collect();
        let roster = Roster::new(self.cluster, &keys)?;
        let Self { me, incarnation, settings, .. } = *self;
        Ok((
            Seat { me, incarnation, members: roster.genesis().members().clone(), settings },
            roster,
        ))
    }
}

/// What a node shows at the start of a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Papers {
    pub evidence: Evidence,
    /// The order for its policy. A peer that missed it might otherwise refuse all who could tell it.
    pub policy: Option<SignedCommand>,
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
pub enum Inquiry {
    OwnPapers,
    Examine(NodeId, Box<Papers>),
    /// What that node made of this one's evidence.
    Note(NodeId, Verdict),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    OwnPapers(Box<Papers>),
    Examined(Verdict),
    Noted,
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
