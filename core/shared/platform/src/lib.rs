//! What a compartment has from the machine under it, and the keys that it makes for itself.

pub mod certificates;
pub mod chains;
pub mod cipher;
mod compartment;
mod error;
pub mod identities;
mod keys;
mod native;
mod occlum;
mod report;
pub mod sealing;
mod sgx_device;

use std::sync::Arc;

use troika_wire::Digest;

pub use crate::compartment::{Enclave, Isolation, Mode, Role, SealingLevel};
pub use crate::error::Error;
pub use crate::keys::{ExchangeKey, SigningKey, is_signed_by, random};
pub use crate::native::{HostSecrets, Native};
use crate::occlum::Occlum;
pub use crate::report::Report;

pub trait Platform: Send + Sync {
    fn mode(&self) -> Mode;

    fn role(&self) -> Role;

    fn enclave(&self) -> Option<Enclave>;

    /// The platform's statement to other machines that this program chose `data`.
    fn quote(&self, data: Digest) -> Result<Vec<u8>, Error>;

    fn level(&self) -> SealingLevel;

    /// The same at every start on this machine, at this level or a later one.
    fn sealing_key(&self, level: SealingLevel) -> Result<[u8; 32], Error>;

    /// What a program on this machine needs to vouch to this one.
    fn target(&self) -> Result<Vec<u8>, Error>;

    /// The platform's statement to the program at `target` that this one chose `data`.
    fn vouch(&self, target: &[u8], data: Digest) -> Result<Vec<u8>, Error>;

    /// Returns the enclave that vouched for `data`.
    fn check_voucher(&self, voucher: &[u8], data: Digest) -> Result<Option<Enclave>, Error>;
}

/// The platform of the mode that was asked for, and never a weaker one.
pub fn open(
    mode: Mode,
    role: Role,
    secrets: Option<HostSecrets>,
) -> Result<Arc<dyn Platform>, Error> {
    Ok(match mode {
        Mode::Native => Arc::new(Native { role, secrets: secrets.ok_or(Error::NoHostSecrets)? }),
        Mode::Sgx | Mode::SgxSim => Arc::new(Occlum::open(mode, role)?),
    })
}
