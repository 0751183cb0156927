//! What a trusted part tells its replica besides the messages of the protocol. None of it is secret.

use serde::{Deserialize, Serialize};
use troika_wire::envelope::Credential;
use troika_wire::epoch::Roster;
use troika_wire::{Digest, Incarnation, MembershipError, NodeId, Seat, Settings};

use crate::{Evidence, PublicKey};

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

/// A link's question to the trusted part, which alone judges evidence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inquiry {
    OwnEvidence,
    Examine(NodeId, Box<Evidence>),
    /// What that node made of this one's evidence.
    Note(NodeId, Result<(), String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    OwnEvidence(Box<Evidence>),
    Examined(Result<(), String>),
    Noted,
}
