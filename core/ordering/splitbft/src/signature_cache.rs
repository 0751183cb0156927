//! Caches verified signatures. The broker and the compartments verify the same signatures, so when
//! they share a process only the first verification costs time.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ed25519_dalek::{VerifyingKey, verify_batch};
use troika_wire::epoch::Signature;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, Hasher};

/// Large enough for the proofs in a view change with the largest window.
const GENERATION_ENTRIES: usize = 8192;

/// Clones share the cache. Code that can write to it can forge any quorum for its users.
#[derive(Clone, Default)]
pub struct SignatureCache {
    generations: Arc<Mutex<[BTreeSet<Digest>; 2]>>,
    is_unshared: bool,
}

impl SignatureCache {
    /// For a compartment in its own process, which sees each proof once and uses batch
    /// verification. That accepts every valid signature and no forged one, but may accept one that
    /// its signer deliberately malformed. A broker must not use it, because others must accept the
    /// broker's proofs.
    pub fn unshared() -> Self {
        Self { is_unshared: true, ..Self::default() }
    }

    pub(crate) fn verify_all(&self, message: &Digest, signed: &[(PublicKey, Signature)]) -> bool {
        if !self.is_unshared {
            return signed.iter().all(|(key, signature)| self.verify(key, message, signature));
        }
        let parse = |(key, signature): &(PublicKey, Signature)| {
            let key = VerifyingKey::from_bytes(&key.0).ok().filter(|key| !key.is_weak())?;
            Some((key, ed25519_dalek::Signature::from_bytes(&signature.0)))
        };
        let parsed: Option<(Vec<_>, Vec<_>)> = signed.iter().map(parse).collect();
        parsed.is_some_and(|(keys, signatures)| {
            verify_batch(&vec![&message.0[..]; keys.len()], &signatures, &keys).is_ok()
        })
    }

    pub(crate) fn verify(&self, key: &PublicKey, message: &Digest, signature: &Signature) -> bool {
        let entry = entry(key, message, signature);
        if self.generations().iter().any(|known| known.contains(&entry)) {
            return true;
        }
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        let is_valid = VerifyingKey::from_bytes(&key.0)
            .is_ok_and(|key| key.verify_strict(&message.0, &signature).is_ok());
        if is_valid {
            self.add(entry);
        }
        is_valid
    }

    pub(crate) fn record_own(&self, key: &PublicKey, message: &Digest, signature: &Signature) {
        self.add(entry(key, message, signature));
    }

    fn add(&self, entry: Digest) {
        let [newer, older] = &mut *self.generations();
        newer.insert(entry);
        if newer.len() == GENERATION_ENTRIES {
            *older = std::mem::take(newer);
        }
    }

    fn generations(&self) -> MutexGuard<'_, [BTreeSet<Digest>; 2]> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn entry(key: &PublicKey, message: &Digest, signature: &Signature) -> Digest {
    Hasher::new("signed").with(&key.0).with(&message.0).with(&signature.0).finish()
}
