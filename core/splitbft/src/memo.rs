//! Signatures that are known to hold. The broker and each compartment check the same ones, and
//! where they share a process only the first pays for it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ed25519_dalek::VerifyingKey;
use troika_wire::epoch::Signature;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, Hasher};

/// Room for the proofs in a view change with the largest window.
const GENERATION_ENTRIES: usize = 8192;

/// A clone shares what is known. Whoever can write to one can forge any quorum with it.
#[derive(Clone, Default)]
pub struct Memo(Arc<Mutex<[BTreeSet<Digest>; 2]>>);

impl Memo {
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn entry(key: &PublicKey, message: &Digest, signature: &Signature) -> Digest {
    Hasher::new("signed").with(&key.0).with(&message.0).with(&signature.0).finish()
}
