//! No enclave: nothing is vouched for to other machines, and the host knows every key.

use troika_api::control::{HostSecrets, Launch};
use troika_api::{Enclave, Mode, Role, SealingLevel};
use troika_wire::{Digest, MacKey, Tag};

use crate::{Error, Platform};

pub struct Native {
    pub role: Role,
    pub secrets: HostSecrets,
}

impl Native {
    pub fn of(launch: &Launch) -> Result<Self, Error> {
        Ok(Self { role: launch.role, secrets: launch.host_secrets.ok_or(Error::NoHostSecrets)? })
    }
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
