//! The vault, as the trusted part's threads share it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use troika_platform::sealing::Sealed;

use crate::{Error, Keystore};

pub struct SharedKeystore {
    vault: Mutex<Keystore>,
    store: fn(Sealed),
}

impl SharedKeystore {
    /// `store` hands sealed state to the agent.
    pub fn new(vault: Keystore, store: fn(Sealed)) -> Self {
        Self { vault: Mutex::new(vault), store }
    }

    pub fn vault(&self) -> MutexGuard<'_, Keystore> {
        self.vault.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores what has changed, and only that, so a node with a full disk can still start. The vault
    /// stays locked meanwhile, so a later state is never overwritten by an earlier one.
    pub fn change<T>(
        &self,
        act: impl FnOnce(&mut Keystore) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut vault = self.vault();
        let outcome = act(&mut vault);
        vault.seal_changes()?.map(self.store);
        outcome
    }

    pub fn store_changes(&self) -> Result<(), Error> {
        self.change(|_| Ok(()))
    }
}
