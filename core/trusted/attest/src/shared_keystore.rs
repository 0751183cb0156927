//! Shares the keystore between the trusted compartment's threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use troika_platform::sealing::Sealed;

use crate::{Keystore, Result};

pub struct SharedKeystore {
    keystore: Mutex<Keystore>,
    store: fn(Sealed),
}

impl SharedKeystore {
    /// `store` hands sealed state to the agent.
    pub fn new(keystore: Keystore, store: fn(Sealed)) -> Self {
        Self { keystore: Mutex::new(keystore), store }
    }

    pub fn lock(&self) -> MutexGuard<'_, Keystore> {
        self.keystore.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores the sealed state only if it changed, so a node with a full disk can still start. The
    /// keystore stays locked meanwhile, so an earlier state never overwrites a later one.
    pub fn update<T>(&self, act: impl FnOnce(&mut Keystore) -> Result<T>) -> Result<T> {
        let mut keystore = self.lock();
        let outcome = act(&mut keystore);
        keystore.seal_changes()?.map(self.store);
        outcome
    }

    pub fn store_changes(&self) -> Result<()> {
        self.update(|_| Ok(()))
    }
}
