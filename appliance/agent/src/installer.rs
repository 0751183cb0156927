//! The messages of the appliance's installer, and the permit to send it an update. Each Unix socket
//! connection carries one JSON request, then the update file if there is one, and one response.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use troika_wire::Digest;

/// Covers both the upload and the request to boot the update.
pub const PERMIT_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub enum InstallerRequest {
    Describe,
    /// Writes the update to the spare partition, if its root file system has this SHA-256.
    Stage(Digest),
    /// Boots the spare partition once.
    Try,
}

/// The state of an appliance, as reported by its untrusted host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Machine {
    /// The release of the running image.
    pub release: String,
    /// Whether this is the trial boot of an update. The machine falls back unless its node starts
    /// voting.
    pub is_on_trial: bool,
    /// The release of the last update, if it failed and the machine fell back.
    pub failed_release: Option<String>,
}

/// The update that an administrator authorized most recently.
#[derive(Default)]
pub(crate) struct UpdatePermit(RefCell<Option<Rc<AuthorizedUpdate>>>);

pub(crate) struct AuthorizedUpdate {
    ticket: Digest,
    expires: Instant,
    /// The SHA-256 of the update's root file system.
    pub root: Digest,
    pub is_staged: Cell<bool>,
}

impl UpdatePermit {
    pub fn grant(&self, ticket: &str, root: Digest) {
        let ticket = Digest::of_bytes(ticket.as_bytes());
        let expires = Instant::now() + PERMIT_LIFETIME;
        let update = AuthorizedUpdate { ticket, expires, root, is_staged: Cell::new(false) };
        self.0.replace(Some(Rc::new(update)));
    }

    pub fn get(&self, ticket: &str) -> Option<Rc<AuthorizedUpdate>> {
        let ticket = Digest::of_bytes(ticket.as_bytes());
        let update = self.0.borrow().clone()?;
        (update.ticket == ticket && Instant::now() < update.expires).then_some(update)
    }
}
