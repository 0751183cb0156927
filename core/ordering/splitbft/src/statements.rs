//! What compartments sign.

use serde::{Deserialize, Serialize};
use troika_wire::keyring::Role;
use troika_wire::ordering::{Checkpoint, Proposal};
use troika_wire::{Digest, Epoch};

use crate::Endorsement;

pub trait Statement: Serialize {
    /// No other kind of compartment's word counts for it.
    const SIGNER: Role;
    const KIND: &str;

    fn digest(&self, epoch: Epoch) -> Digest {
        Digest::of(Self::KIND, &(epoch, self))
    }
}

/// The leader's is also its PRE-PREPARE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepare(pub Proposal);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit(pub Proposal);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed<T> {
    pub statement: T,
    pub by: Endorsement,
}

/// With an ordering quorum's signatures, by ascending node. An epoch's base needs none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proven<T> {
    pub statement: T,
    pub by: Vec<Endorsement>,
}

impl Statement for Prepare {
    const SIGNER: Role = Role::Preparation;
    const KIND: &str = "splitbft-prepare";
}

impl Statement for Commit {
    const SIGNER: Role = Role::Confirmation;
    const KIND: &str = "splitbft-commit";
}

impl Statement for Checkpoint {
    const SIGNER: Role = Role::Execution;
    const KIND: &str = "splitbft-checkpoint";
}
