//! The vault, as the trusted part's threads share it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use troika_api::SignedCommand;
use troika_api::briefing::{Finding, Inquiry};
use troika_api::control::Sealed;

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

    /// The vault stays locked meanwhile, so a later state is never overwritten by an earlier one.
    pub fn save(&self) -> Result<(), Error> {
        let vault = self.vault();
        vault.seal().map(self.store)
    }

    pub fn answer(&self, inquiry: Inquiry) -> Finding {
        if let Inquiry::Examine(_, papers) = &inquiry {
            // Most are the policy in force here, or an earlier one.
            papers.policy.iter().for_each(|signed| _ = self.set_policy(signed));
        }
        self.vault().answer(inquiry)
    }

    /// It is sealed, because a node that starts must judge its peers before it can ask them.
    pub fn set_policy(&self, signed: &SignedCommand) -> Result<(), Error> {
        let is_new = self.vault().set_policy(signed)?;
        if is_new { self.save() } else { Ok(()) }
    }
}
