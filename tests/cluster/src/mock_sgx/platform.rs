//! A platform that says what a file in the node's folder tells it to.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use troika_api::{Enclave, Mode, Role, SealingLevel};
use troika_control::messages::Launch;
use troika_mock_pki::{Pki, UP_TO_DATE_SVN, report_body};
use troika_platform::{Error, Native, Platform};
use troika_wire::Digest;
use troika_wire::codec::{decode, encode};

pub const SIGNER: Digest = Digest([0x51; 32]);
const FILE: &str = "mock-sgx.json";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Machine {
    pub trusted: Enclave,
    pub replica: Enclave,
    pub preparation: Enclave,
    pub confirmation: Enclave,
    pub platform_svn: u8,
    /// Its quotes are genuine, but for the key of some other node.
    pub borrows_quote: bool,
}

impl Machine {
    pub const GOOD: Self = {
        let trusted = Enclave {
            measurement: Digest([0xa1; 32]),
            signer: SIGNER,
            product: Role::Trusted as u16,
            version: 1,
            is_debug: false,
        };
        let replica =
            Enclave { measurement: Digest([0xa2; 32]), product: Role::Replica as u16, ..trusted };
        let preparation = Enclave {
            measurement: Digest([0xa3; 32]),
            product: Role::Preparation as u16,
            ..trusted
        };
        let confirmation = Enclave {
            measurement: Digest([0xa4; 32]),
            product: Role::Confirmation as u16,
            ..trusted
        };
        Self {
            trusted,
            replica,
            preparation,
            confirmation,
            platform_svn: UP_TO_DATE_SVN,
            borrows_quote: false,
        }
    };

    pub fn save(&self, node_dir: &Path) -> anyhow::Result<()> {
        Ok(std::fs::write(node_dir.join(FILE), serde_json::to_vec(self)?)?)
    }
}

struct Mock {
    mode: Mode,
    machine: Machine,
    own: Enclave,
    native: Native,
}

pub fn open(launch: &Launch) -> Result<Arc<dyn Platform>, Error> {
    let saved = std::fs::read(launch.dir.join(FILE))
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok());
    let machine: Machine = saved.ok_or(Error::NoEnclave(launch.mode))?;
    let own = match launch.role {
        Role::Replica => machine.replica,
        Role::Preparation => machine.preparation,
        Role::Confirmation => machine.confirmation,
        _ => machine.trusted,
    };
    Ok(Arc::new(Mock {
        mode: launch.mode,
        machine,
        own,
        native: Native {
            role: launch.role,
            secrets: launch.host_secrets.ok_or(Error::NoHostSecrets)?,
        },
    }))
}

impl Platform for Mock {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn role(&self) -> Role {
        self.native.role
    }

    fn enclave(&self) -> Option<Enclave> {
        Some(self.own)
    }

    fn quote(&self, data: Digest) -> Result<Vec<u8>, Error> {
        let data = if self.machine.borrows_quote { Digest::of("other", &data) } else { data };
        match self.mode {
            Mode::Sgx => Pki::new()
                .and_then(|pki| pki.quote(self.own, data, self.machine.platform_svn))
                .or(Err(Error::NoQuote)),
            _ => Ok(report_body(self.own, data)),
        }
    }

    fn level(&self) -> SealingLevel {
        SealingLevel { cpu_svn: [0; 16], version: self.own.version }
    }

    fn sealing_key(&self, level: SealingLevel) -> Result<[u8; 32], Error> {
        Ok(Digest::of("mock", &(self.native.secrets.sealing, self.own.signer, level)).0)
    }

    fn target(&self) -> Result<Vec<u8>, Error> {
        self.native.target()
    }

    fn vouch(&self, target: &[u8], data: Digest) -> Result<Vec<u8>, Error> {
        Ok(encode(&(self.own, self.native.vouch(target, Digest::of("mock", &(self.own, data)))?)))
    }

    fn check_voucher(&self, voucher: &[u8], data: Digest) -> Result<Option<Enclave>, Error> {
        let (enclave, tag): (Enclave, Vec<u8>) = decode(voucher).or(Err(Error::NotVouched))?;
        self.native.check_voucher(&tag, Digest::of("mock", &(enclave, data))).map(|_| Some(enclave))
    }
}
