//! A mock SGX platform whose measurements and TCB level come from a file in the node's folder.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use troika_api::{CompartmentRole, Enclave, Mode, SealingLevel};
use troika_control::messages::Launch;
use troika_mock_pki::{Pki, UP_TO_DATE_SVN, report_body};
use troika_platform::{Native, Platform, PlatformError};
use troika_wire::Digest;
use troika_wire::codec::{decode, encode};

pub const SIGNER: Digest = Digest([0x51; 32]);
const FILE: &str = "mock-sgx.json";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MockMachine {
    pub trusted: Enclave,
    pub replica: Enclave,
    pub preparation: Enclave,
    pub confirmation: Enclave,
    pub platform_svn: u8,
    /// If set, quotes are validly signed but bind a different node key.
    pub borrows_quote: bool,
}

impl MockMachine {
    pub const GOOD: Self = {
        let trusted = Enclave {
            measurement: Digest([0xa1; 32]),
            signer: SIGNER,
            product: CompartmentRole::Trusted as u16,
            version: 1,
            is_debug: false,
        };
        let replica = Enclave {
            measurement: Digest([0xa2; 32]),
            product: CompartmentRole::Replica as u16,
            ..trusted
        };
        let preparation = Enclave {
            measurement: Digest([0xa3; 32]),
            product: CompartmentRole::Preparation as u16,
            ..trusted
        };
        let confirmation = Enclave {
            measurement: Digest([0xa4; 32]),
            product: CompartmentRole::Confirmation as u16,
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

struct MockPlatform {
    mode: Mode,
    machine: MockMachine,
    own: Enclave,
    native: Native,
}

pub fn open(launch: &Launch) -> Result<Arc<dyn Platform>, PlatformError> {
    let saved = std::fs::read(launch.dir.join(FILE))
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok());
    let machine: MockMachine = saved.ok_or(PlatformError::NoEnclave(launch.mode))?;
    let own = match launch.role {
        CompartmentRole::Replica => machine.replica,
        CompartmentRole::Preparation => machine.preparation,
        CompartmentRole::Confirmation => machine.confirmation,
        _ => machine.trusted,
    };
    Ok(Arc::new(MockPlatform {
        mode: launch.mode,
        machine,
        own,
        native: Native {
            role: launch.role,
            secrets: launch.host_secrets.ok_or(PlatformError::NoHostSecrets)?,
        },
    }))
}

impl Platform for MockPlatform {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn role(&self) -> CompartmentRole {
        self.native.role
    }

    fn enclave(&self) -> Option<Enclave> {
        Some(self.own)
    }

    fn quote(&self, data: Digest) -> Result<Vec<u8>, PlatformError> {
        let data = if self.machine.borrows_quote { Digest::of("other", &data) } else { data };
        match self.mode {
            Mode::Sgx => Pki::new()
                .and_then(|pki| pki.quote(self.own, data, self.machine.platform_svn))
                .or(Err(PlatformError::NoQuote)),
            _ => Ok(report_body(self.own, data)),
        }
    }

    fn level(&self) -> SealingLevel {
        SealingLevel { cpu_svn: [0; 16], version: self.own.version }
    }

    fn sealing_key(&self, level: SealingLevel) -> Result<[u8; 32], PlatformError> {
        Ok(Digest::of("mock", &(self.native.secrets.sealing, self.own.signer, level)).0)
    }

    fn target(&self) -> Result<Vec<u8>, PlatformError> {
        self.native.target()
    }

    fn local_report(&self, target: &[u8], data: Digest) -> Result<Vec<u8>, PlatformError> {
        Ok(encode(&(
            self.own,
            self.native.local_report(target, Digest::of("mock", &(self.own, data)))?,
        )))
    }

    fn verify_local_report(
        &self,
        report: &[u8],
        data: Digest,
    ) -> Result<Option<Enclave>, PlatformError> {
        let (enclave, tag): (Enclave, Vec<u8>) =
            decode(report).or(Err(PlatformError::InvalidLocalReport))?;
        self.native
            .verify_local_report(&tag, Digest::of("mock", &(enclave, data)))
            .map(|_| Some(enclave))
    }
}
