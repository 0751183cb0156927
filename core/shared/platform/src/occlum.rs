//! An enclave under Occlum, on hardware or in simulation.

use troika_wire::Digest;

use crate::sgx_device::{Device, KeyRequest, RawReport};
use crate::{Enclave, Error, Mode, Platform, Report, Role, SealingLevel};

const SEAL_KEY: u16 = 4;
/// The key then depends on signer, product and version, and not on the measurement.
const BY_SIGNER: u16 = 2;
/// Intel's masks for sealing. They cover the debug flag, so a debug enclave gets another key.
const ATTRIBUTES_MASK: u64 = 0xff00_0000_0000_000b;
const MISC_MASK: u32 = 0xf000_0000;

pub struct Occlum {
    mode: Mode,
    role: Role,
    device: Device,
    own: Report,
}

impl Occlum {
    pub fn open(mode: Mode, role: Role) -> Result<Self, Error> {
        let open = || {
            let device = Device::open().ok()?;
            let own = Report::read(&device.report(device.target().ok()?, [0; 64]).ok()?)?;
            Some(Self { mode, role, device, own })
        };
        let occlum = open().ok_or(Error::NoEnclave(mode))?;
        match occlum.own.enclave.product {
            product if product != role as u16 => Err(Error::WrongProduct { role, product }),
            _ => Ok(occlum),
        }
    }
}

impl Platform for Occlum {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn role(&self) -> Role {
        self.role
    }

    fn enclave(&self) -> Option<Enclave> {
        Some(self.own.enclave)
    }

    fn quote(&self, data: Digest) -> Result<Vec<u8>, Error> {
        match self.mode {
            Mode::Sgx => self.device.quote(Report::padded(data)).map_err(|_| Error::NoQuote),
            _ => self.vouch(&self.target()?, data),
        }
    }

    fn level(&self) -> SealingLevel {
        SealingLevel { cpu_svn: self.own.cpu_svn, version: self.own.enclave.version }
    }

    fn sealing_key(
        &self,
        SealingLevel { cpu_svn, version }: SealingLevel,
    ) -> Result<[u8; 32], Error> {
        let mut request: KeyRequest = [0; 512];
        let fields: [(usize, &[u8]); 6] = [
            (0, &SEAL_KEY.to_le_bytes()),
            (2, &BY_SIGNER.to_le_bytes()),
            (4, &version.to_le_bytes()),
            (8, &cpu_svn),
            (24, &ATTRIBUTES_MASK.to_le_bytes()),
            (72, &MISC_MASK.to_le_bytes()),
        ];
        for (offset, bytes) in fields {
            request[offset..offset + bytes.len()].copy_from_slice(bytes);
        }
        // The processor refuses only a level that is not its own or an earlier one.
        let key = self.device.key(request).map_err(|_| Error::SealedElsewhere)?;
        Ok(Digest::of("sealing", &key).0)
    }

    fn target(&self) -> Result<Vec<u8>, Error> {
        self.device.target().map(Vec::from).map_err(|_| Error::Processor("describe this enclave"))
    }

    fn vouch(&self, target: &[u8], data: Digest) -> Result<Vec<u8>, Error> {
        let target = target.try_into().map_err(|_| Error::NotVouched)?;
        let report = self.device.report(target, Report::padded(data));
        report.map(Vec::from).map_err(|_| Error::Processor("make a report"))
    }

    fn check_voucher(&self, voucher: &[u8], data: Digest) -> Result<Option<Enclave>, Error> {
        let genuine =
            RawReport::try_from(voucher).ok().filter(|raw| self.device.verify(*raw).is_ok());
        let report = genuine.and_then(|raw| Report::read(&raw));
        let report = report.filter(|report| report.data == Report::padded(data));
        report.map(|report| Some(report.enclave)).ok_or(Error::NotVouched)
    }
}
