//! Signatures that are known to hold. The broker and each compartment check the same ones, and
//! where they share a process only the first pays for it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ed25519_dalek::{VerifyingKey, verify_batch};
use troika_wire::epoch::Signature;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, Hasher};

/// Room for the proofs in a view change with the largest window.
const GENERATION_ENTRIES: usize = 8192;

/// A clone shares what is known. Whoever can write to one can forge any quorum with it.
#[derive(Clone, Default)]
pub struct Memo {
    generations: Arc<Mutex<[BTreeSet<Digest>; 2]>>,
    is_alone: bool,
}

impl Memo {
    /// For a compartment with a process to itself, which sees each proof once and verifies it as a
    /// batch. That takes all that is valid, and nothing that a signer did not make, but perhaps what
    /// one has malformed on purpose. So it is not for a broker, whose proofs others must take.
    pub fn alone() -> Self {
        Self { is_alone: true, ..Self::default() }
    }

    pub(crate) fn verify_all(&self, message: &Digest, signed: &[(PublicKey, Signature)]) -> bool {
        if !self.is_alone {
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
        let holds = VerifyingKey::from_bytes(&key.0)
            .is_ok_and(|key| key.verify_strict(&message.0, &signature).is_ok());
        if holds {
            self.add(entry);
        }
        holds
    }

    pub(crate) fn note_own(&self, key: &PublicKey, message: &Digest, signature: &Signature) {
        self.add(entry(key, message, signature));
    }

    fn add(&self, entry: Digest) {
        let [young, old] = &mut *self.generations();
        young.insert(entry);
        if young.len() == GENERATION_ENTRIES {
            *old = std::mem::take(young);
        }
    }

    fn generations(&self) -> MutexGuard<'_, [BTreeSet<Digest>; 2]> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn entry(key: &PublicKey, message: &Digest, signature: &Signature) -> Digest {
    Hasher::new("signed").with(&key.0).with(&message.0).with(&signature.0).finish()
}
