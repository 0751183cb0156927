//! The platform for an enclave under Occlum, on hardware or in simulation.

use troika_wire::Digest;

use crate::sgx_device::{Device, KeyRequest, RawReport};
use crate::{CompartmentRole, Enclave, Mode, Platform, PlatformError, SealingLevel, SgxReport};

const SEAL_KEY: u16 = 4;
/// The key then depends on signer, product and version, and not on the measurement.
const BY_SIGNER: u16 = 2;
/// Intel's masks for sealing. They cover the debug flag, so a debug enclave gets another key.
const ATTRIBUTES_MASK: u64 = 0xff00_0000_0000_000b;
const MISC_MASK: u32 = 0xf000_0000;

pub struct Occlum {
    mode: Mode,
    role: CompartmentRole,
    device: Device,
    own: SgxReport,
}

impl Occlum {
    pub fn open(mode: Mode, role: CompartmentRole) -> Result<Self, PlatformError> {
        let open = || {
            let device = Device::open().ok()?;
            let own = SgxReport::parse(&device.report(device.target().ok()?, [0; 64]).ok()?)?;
            Some(Self { mode, role, device, own })
        };
        let occlum = open().ok_or(PlatformError::NoEnclave(mode))?;
        match occlum.own.enclave.product {
            product if product != role as u16 => Err(PlatformError::WrongProduct { role, product }),
            _ => Ok(occlum),
        }
    }
}

impl Platform for Occlum {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn role(&self) -> CompartmentRole {
        self.role
    }

    fn enclave(&self) -> Option<Enclave> {
        Some(self.own.enclave)
    }

    fn quote(&self, data: Digest) -> Result<Vec<u8>, PlatformError> {
        match self.mode {
            Mode::Sgx => {
                self.device.quote(SgxReport::padded(data)).map_err(|_| PlatformError::NoQuote)
            }
            _ => self.local_report(&self.target()?, data),
        }
    }

    fn level(&self) -> SealingLevel {
        SealingLevel { cpu_svn: self.own.cpu_svn, version: self.own.enclave.version }
    }

    fn sealing_key(&self, level: SealingLevel) -> Result<[u8; 32], PlatformError> {
        let mut request: KeyRequest = [0; 512];
        let fields: [(usize, &[u8]); 6] = [
            (0, &SEAL_KEY.to_le_bytes()),
            (2, &BY_SIGNER.to_le_bytes()),
            (4, &level.version.to_le_bytes()),
            (8, &level.cpu_svn),
            (24, &ATTRIBUTES_MASK.to_le_bytes()),
            (72, &MISC_MASK.to_le_bytes()),
        ];
        for (offset, bytes) in fields {
            request[offset..offset + bytes.len()].copy_from_slice(bytes);
        }
        // The processor refuses only a level that is higher than its own.
        let key = self.device.key(request).map_err(|_| PlatformError::SealedElsewhere)?;
        Ok(Digest::of("sealing", &key).0)
    }

    fn target(&self) -> Result<Vec<u8>, PlatformError> {
        let target = self.device.target();
        target.map(Vec::from).map_err(|_| PlatformError::Processor("describe this enclave"))
    }

    fn local_report(&self, target: &[u8], data: Digest) -> Result<Vec<u8>, PlatformError> {
        let target = target.try_into().map_err(|_| PlatformError::InvalidLocalReport)?;
        let report = self.device.report(target, SgxReport::padded(data));
        report.map(Vec::from).map_err(|_| PlatformError::Processor("make a report"))
    }

    fn verify_local_report(
        &self,
        report: &[u8],
        data: Digest,
    ) -> Result<Option<Enclave>, PlatformError> {
        let verified =
            RawReport::try_from(report).ok().filter(|raw| self.device.verify(*raw).is_ok());
        let report = verified.and_then(|raw| SgxReport::parse(&raw));
        let report = report.filter(|report| report.data == SgxReport::padded(data));
        report.map(|report| Some(report.enclave)).ok_or(PlatformError::InvalidLocalReport)
    }
}
