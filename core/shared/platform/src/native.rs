//! No enclave: nothing is vouched for to other machines, and the host knows every key.

use serde::{Deserialize, Serialize};
use troika_wire::codec::byte_array;
use troika_wire::{Digest, MacKey, Tag};

use crate::{Enclave, Error, Mode, Platform, Role, SealingLevel};

/// They stand in for the processor's keys where there is no enclave.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HostSecrets {
    /// This compartment's own, and the same at every start.
    #[serde(with = "byte_array")]
    pub sealing: [u8; 32],
    /// Shared by the compartments of one start.
    #[serde(with = "byte_array")]
    pub siblings: [u8; 32],
}

pub struct Native {
    pub role: Role,
    pub secrets: HostSecrets,
}

impl Platform for Native {
    fn mode(&self) -> Mode {
        Mode::Native
    }

    fn role(&self) -> Role {
        self.role
    }

    fn enclave(&self) -> Option<Enclave> {
        None
    }

    fn quote(&self, _: Digest) -> Result<Vec<u8>, Error> {
        Ok(Vec::new())
    }

    fn level(&self) -> SealingLevel {
        SealingLevel::default()
    }

    fn sealing_key(&self, _: SealingLevel) -> Result<[u8; 32], Error> {
        Ok(self.secrets.sealing)
    }

    fn target(&self) -> Result<Vec<u8>, Error> {
        Ok(Vec::new())
    }

    fn vouch(&self, _: &[u8], data: Digest) -> Result<Vec<u8>, Error> {
        Ok(MacKey::new(&self.secrets.siblings).tag(&data).0.into())
    }

    fn check_voucher(&self, voucher: &[u8], data: Digest) -> Result<Option<Enclave>, Error> {
        let key = MacKey::new(&self.secrets.siblings);
        let holds = voucher.try_into().is_ok_and(|tag| key.verify(&data, &Tag(tag)));
        if holds { Ok(None) } else { Err(Error::NotVouched) }
    }
}
