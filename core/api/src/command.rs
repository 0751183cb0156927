//! What an administrator signs.

use serde::{Deserialize, Serialize};
use troika_wire::{Digest, Settings};

use crate::{Evidence, Isolation, Mode, Policy, PolicyOrder, PublicKey, Signature};

/// Defines a cluster. It names the start of each node that is to take it, so it cannot be replayed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    /// A host chooses whom a new node obeys, so each member checks that this is its own.
    pub administrator: PublicKey,
    pub mode: Mode,
    pub isolation: Isolation,
    pub policy: Policy,
    /// A member's position is its node id.
    pub members: Vec<Evidence>,
    pub settings: Settings,
    /// SHA-256 of the owner's token, which may do everything.
    pub token_digest: Digest,
}

impl Charter {
    pub fn digest(&self) -> Digest {
        Digest::of("charter", self)
    }
}

/// The cluster's secret, encrypted by the first member for one member under one charter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrappedSecret(#[serde(with = "hex")] pub Vec<u8>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    /// Has the first member draw the cluster's secret, so that the administrator never knows it.
    Found {
        charter: Charter,
    },
    Join {
        charter: Charter,
        secret: WrappedSecret,
        certificate_chain_pem: String,
    },
    SetPolicy(PolicyOrder),
}

impl Command {
    pub fn digest(&self) -> Digest {
        Digest::of("command", self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedCommand {
    pub command: Command,
    /// The administrator's, on the command's digest.
    pub signature: Signature,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CommandResult {
    /// One for each member.
    Founded(Vec<WrappedSecret>),
    Joined,
    PolicySet,
}
