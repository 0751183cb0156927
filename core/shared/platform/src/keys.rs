//! Ed25519 signing keys, for nodes and administrators, and X25519 exchange keys.

use openssl::derive::Deriver;
use openssl::pkey::{Id, PKey, Private};
use openssl::sign::{Signer, Verifier};
use troika_wire::Digest;
use troika_wire::epoch::Signature;
use troika_wire::term::PublicKey;

use crate::PlatformError;

pub fn random<const N: usize>() -> Result<[u8; N], PlatformError> {
    let mut bytes = [0; N];
    openssl::rand::rand_priv_bytes(&mut bytes)?;
    Ok(bytes)
}

#[derive(Clone)]
pub struct SigningKey(pub(crate) PKey<Private>);

impl SigningKey {
    pub fn generate() -> Result<Self, PlatformError> {
        Self::from_seed(&random()?)
    }

    pub fn from_seed(seed: &[u8; 32]) -> Result<Self, PlatformError> {
        Ok(Self(PKey::private_key_from_raw_bytes(seed, Id::ED25519)?))
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self, PlatformError> {
        let key = PKey::private_key_from_pem_passphrase(pem, b"").ok();
        key.filter(|key| key.id() == Id::ED25519).map(Self).ok_or(PlatformError::WrongKeyType)
    }

    pub fn to_pem(&self) -> Result<Vec<u8>, PlatformError> {
        Ok(self.0.private_key_to_pem_pkcs8()?)
    }

    pub fn public(&self) -> Result<PublicKey, PlatformError> {
        public_of(&self.0)
    }

    pub fn sign(&self, digest: Digest) -> Result<Signature, PlatformError> {
        let mut signature = [0; 64];
        Signer::new_without_digest(&self.0)?.sign_oneshot(&mut signature, &digest.0)?;
        Ok(Signature(signature))
    }
}

pub fn is_signed_by(key: &PublicKey, digest: Digest, signature: &Signature) -> bool {
    PKey::public_key_from_raw_bytes(&key.0, Id::ED25519)
        .and_then(|key| Verifier::new_without_digest(&key)?.verify_oneshot(&signature.0, &digest.0))
        .unwrap_or(false)
}

pub struct ExchangeKey(PKey<Private>);

impl ExchangeKey {
    pub fn generate() -> Result<Self, PlatformError> {
        Self::from_seed(&random()?)
    }

    pub fn from_seed(seed: &[u8; 32]) -> Result<Self, PlatformError> {
        Ok(Self(PKey::private_key_from_raw_bytes(seed, Id::X25519)?))
    }

    pub fn public(&self) -> Result<PublicKey, PlatformError> {
        public_of(&self.0)
    }

    /// A key that only this side and `peer` can compute, and only for `context`.
    pub fn agree(&self, peer: &PublicKey, context: Digest) -> Result<[u8; 32], PlatformError> {
        let peer = PKey::public_key_from_raw_bytes(&peer.0, Id::X25519)?;
        let mut deriver = Deriver::new(&self.0)?;
        deriver.set_peer(&peer)?;
        let shared = deriver.derive_to_vec()?;
        Ok(Digest::of_bytes(&[b"troika-exchange:", &shared[..], &context.0].concat()).0)
    }
}

fn public_of(key: &PKey<Private>) -> Result<PublicKey, PlatformError> {
    key.raw_public_key()?.try_into().map(PublicKey).map_err(|_| PlatformError::WrongKeyType)
}
