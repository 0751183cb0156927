//! The vault, as the trusted part's threads share it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use troika_platform::sealing::Sealed;

use crate::{Error, Vault};

pub struct Keeper {
    vault: Mutex<Vault>,
    store: fn(Sealed),
}

impl Keeper {
    /// `store` hands sealed state to the agent.
    pub fn new(vault: Vault, store: fn(Sealed)) -> Self {
        Self { vault: Mutex::new(vault), store }
    }

    pub fn vault(&self) -> MutexGuard<'_, Vault> {
        self.vault.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores what has changed, and only that, so a node with a full disk can still start. The vault
    /// stays locked meanwhile, so a later state is never overwritten by an earlier one.
    pub fn change<T>(&self, act: impl FnOnce(&mut Vault) -> Result<T, Error>) -> Result<T, Error> {
        let mut vault = self.vault();
        let outcome = act(&mut vault);
        vault.seal_changes()?.map(self.store);
        outcome
    }

    pub fn store_changes(&self) -> Result<(), Error> {
        self.change(|_| Ok(()))
    }
}
