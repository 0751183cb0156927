//! A compartment draws its key when it starts and never stores it, so the key is its incarnation.

use ed25519_dalek::{Signer as _, SigningKey};
use serde::{Deserialize, Serialize};
use troika_wire::epoch::{MemberKeys, Signature};
use troika_wire::keyring::Keyring;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, NodeId, ReplicaContext};

use crate::{Memo, Voter};

/// One compartment's signature. It brings its keyring, so an epoch's members suffice to check it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endorsement {
    pub node: NodeId,
    pub keyring: Keyring,
    pub signature: Signature,
}

#[derive(Clone)]
pub struct SecretKey(SigningKey);

/// All three compartments' keys, for where they share a program.
pub struct NodeKeys {
    secret: [SecretKey; 3],
    pub keyring: Keyring,
}

impl NodeKeys {
    pub fn new(seeds: [[u8; 32]; 3], salt: [u8; 16]) -> Self {
        let secret = seeds.each_ref().map(SecretKey::from_seed);
        Self { keyring: Keyring { keys: secret.each_ref().map(SecretKey::public), salt }, secret }
    }

    /// In the order of [`Role`].
    pub fn voters(self, seat: &ReplicaContext, roster: &MemberKeys, memo: &Memo) -> [Voter; 3] {
        self.secret.map(|key| Voter::new(key, self.keyring, seat, roster, memo.clone()))
    }
}

impl SecretKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub(crate) fn sign(&self, message: &Digest) -> Signature {
        Signature(self.0.sign(&message.0).to_bytes())
    }
}
