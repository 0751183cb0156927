//! The platform without an enclave: there is no remote attestation, and the host knows every key.

use serde::{Deserialize, Serialize};
use troika_wire::codec::byte_array;
use troika_wire::{Digest, MacKey, Tag};

use crate::{CompartmentRole, Enclave, Mode, Platform, PlatformError, SealingLevel};

/// Secrets that replace the processor's keys when there is no enclave.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HostSecrets {
    /// Specific to this compartment, and the same at every start.
    #[serde(with = "byte_array")]
    pub sealing: [u8; 32],
    /// Shared by the compartments of one incarnation.
    #[serde(with = "byte_array")]
    pub local_attestation: [u8; 32],
}

pub struct Native {
    pub role: CompartmentRole,
    pub secrets: HostSecrets,
}

impl Platform for Native {
    fn mode(&self) -> Mode {
        Mode::Native
    }

    fn role(&self) -> CompartmentRole {
        self.role
    }

    fn enclave(&self) -> Option<Enclave> {
        None
    }

    fn quote(&self, _: Digest) -> Result<Vec<u8>, PlatformError> {
        Ok(Vec::new())
    }

    fn level(&self) -> SealingLevel {
        SealingLevel::default()
    }

    fn sealing_key(&self, _: SealingLevel) -> Result<[u8; 32], PlatformError> {
        Ok(self.secrets.sealing)
    }

    fn target(&self) -> Result<Vec<u8>, PlatformError> {
        Ok(Vec::new())
    }

    fn local_report(&self, _: &[u8], data: Digest) -> Result<Vec<u8>, PlatformError> {
        Ok(MacKey::new(&self.secrets.local_attestation).tag(&data).0.into())
    }

    fn verify_local_report(
        &self,
        report: &[u8],
        data: Digest,
    ) -> Result<Option<Enclave>, PlatformError> {
        let key = MacKey::new(&self.secrets.local_attestation);
        let is_valid = report.try_into().is_ok_and(|tag| key.verify(&data, &Tag(tag)));
        if is_valid { Ok(None) } else { Err(PlatformError::InvalidLocalReport) }
    }
}
