//! Compartment signing keys. A key is generated at startup and never stored, so it identifies the
//! incarnation.

use ed25519_dalek::{Signer as _, SigningKey};
use serde::{Deserialize, Serialize};
use troika_wire::epoch::{MemberKeys, Signature};
use troika_wire::keyring::Keyring;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, NodeId, ReplicaContext};

use crate::{CompartmentSigner, SignatureCache};

/// One compartment's signature. It includes the keyring, so the epoch's membership suffices to
/// verify it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompartmentSignature {
    pub node: NodeId,
    pub keyring: Keyring,
    pub signature: Signature,
}

#[derive(Clone)]
pub struct CompartmentKey(SigningKey);

/// The keys of all three compartments, for when they run in one program.
pub struct CompartmentKeys {
    secret: [CompartmentKey; 3],
    pub keyring: Keyring,
}

impl CompartmentKeys {
    pub fn new(seeds: [[u8; 32]; 3], salt: [u8; 16]) -> Self {
        let secret = seeds.each_ref().map(CompartmentKey::from_seed);
        let keys = secret.each_ref().map(CompartmentKey::public);
        Self { keyring: Keyring { keys, salt }, secret }
    }

    /// Returns one signer per compartment, in the order of [`troika_wire::keyring::VoterRole`].
    pub fn into_signers(
        self,
        context: &ReplicaContext,
        member_keys: &MemberKeys,
        cache: &SignatureCache,
    ) -> [CompartmentSigner; 3] {
        let Self { secret, keyring } = self;
        secret.map(|key| CompartmentSigner::new(key, keyring, context, member_keys, cache.clone()))
    }
}

impl CompartmentKey {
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
