//! The statements that compartments sign.

use serde::{Deserialize, Serialize};
use troika_wire::keyring::VoterRole;
use troika_wire::ordering::{Checkpoint, Proposal};
use troika_wire::{Digest, Epoch};

use crate::CompartmentSignature;

pub trait Signable: Serialize {
    /// Only signatures from this kind of compartment count.
    const SIGNER: VoterRole;
    const KIND: &str;

    fn digest(&self, epoch: Epoch) -> Digest {
        Digest::of(Self::KIND, &(epoch, self))
    }
}

/// The leader's PREPARE also serves as its PRE-PREPARE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepare(pub Proposal);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit(pub Proposal);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed<T> {
    pub statement: T,
    pub by: CompartmentSignature,
}

/// A statement signed by an ordering quorum, sorted by node. An epoch's base checkpoint needs no
/// signatures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumProof<T> {
    pub statement: T,
    pub by: Vec<CompartmentSignature>,
}

impl Signable for Prepare {
    const SIGNER: VoterRole = VoterRole::Preparation;
    const KIND: &str = "splitbft-prepare";
}

impl Signable for Commit {
    const SIGNER: VoterRole = VoterRole::Confirmation;
    const KIND: &str = "splitbft-commit";
}

impl Signable for Checkpoint {
    const SIGNER: VoterRole = VoterRole::Execution;
    const KIND: &str = "splitbft-checkpoint";
}
