//! The public keys of a SplitBFT node's compartments.

use serde::{Deserialize, Serialize};

use crate::term::PublicKey;
use crate::{Digest, Incarnation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Preparation,
    Confirmation,
    Execution,
}

/// The keys of one node's compartments. The node's incarnation is their digest, so an epoch that
/// names it names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    /// In the order of [`Role`].
    pub keys: [PublicKey; 3],
    /// Troxy must draw it once it has the keys, or a faulty compartment could search for two
    /// keyrings with one digest.
    pub salt: [u8; 16],
}

impl Keyring {
    pub fn incarnation(&self) -> Incarnation {
        let Digest(digest) = Digest::of("keyring", self);
        Incarnation(std::array::from_fn(|at| digest[at]))
    }

    pub fn key_of(&self, role: Role) -> PublicKey {
        self.keys[role as usize]
    }
}
