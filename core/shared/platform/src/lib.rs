//! The platform under a compartment: attestation, sealing, keys and certificates. Every compartment
//! links it, and the trusted part depends on its correctness. Read [`Platform`] first, then
//! `occlum.rs`.

pub mod certificates;
pub mod chains;
pub mod cipher;
pub mod client_certificates;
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

pub use crate::compartment::{CompartmentRole, Enclave, Isolation, Mode, SealingLevel};
pub use crate::error::{PlatformError, clear_openssl_errors};
pub use crate::keys::{ExchangeKey, SigningKey, is_signed_by, random};
pub use crate::native::{HostSecrets, Native};
use crate::occlum::Occlum;
pub use crate::report::SgxReport;

pub trait Platform: Send + Sync {
    fn mode(&self) -> Mode;

    fn role(&self) -> CompartmentRole;

    fn enclave(&self) -> Option<Enclave>;

    /// A quote, which proves to other machines that this program chose `data`.
    fn quote(&self, data: Digest) -> Result<Vec<u8>, PlatformError>;

    fn level(&self) -> SealingLevel;

    /// The key for this level. It is the same at every start on this machine, at this level or
    /// later.
    fn sealing_key(&self, level: SealingLevel) -> Result<[u8; 32], PlatformError>;

    /// The target info that another program on this machine needs to make a report for this one.
    fn target(&self) -> Result<Vec<u8>, PlatformError>;

    /// A local attestation report, which proves to the program at `target` that this one chose
    /// `data`.
    fn local_report(&self, target: &[u8], data: Digest) -> Result<Vec<u8>, PlatformError>;

    /// Verifies a local attestation report on `data`, and returns the enclave that made it.
    fn verify_local_report(
        &self,
        report: &[u8],
        data: Digest,
    ) -> Result<Option<Enclave>, PlatformError>;
}

/// Opens the platform for the requested mode. It never falls back to a weaker mode.
pub fn open(
    mode: Mode,
    role: CompartmentRole,
    secrets: Option<HostSecrets>,
) -> Result<Arc<dyn Platform>, PlatformError> {
    Ok(match mode {
        Mode::Native => {
            Arc::new(Native { role, secrets: secrets.ok_or(PlatformError::NoHostSecrets)? })
        }
        Mode::Sgx | Mode::SgxSim => Arc::new(Occlum::open(mode, role)?),
    })
}
