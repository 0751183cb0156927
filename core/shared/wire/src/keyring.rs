//! The public keys of a SplitBFT node's compartments.

use serde::{Deserialize, Serialize};

use crate::term::PublicKey;
use crate::{Digest, Incarnation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VoterRole {
    Preparation,
    Confirmation,
    Execution,
}

/// The keys of one node's compartments. The node's incarnation is their digest, so an epoch that
/// names the incarnation also fixes the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    /// In the order of [`VoterRole`].
    pub keys: [PublicKey; 3],
    /// Troxy must generate this after it has the keys, or a faulty compartment could search for two
    /// keyrings with the same digest.
    pub salt: [u8; 16],
}

impl Keyring {
    pub fn incarnation(&self) -> Incarnation {
        let Digest(digest) = Digest::of("keyring", self);
        Incarnation(std::array::from_fn(|at| digest[at]))
    }

    pub fn key_of(&self, role: VoterRole) -> PublicKey {
        self.keys[role as usize]
    }
}
