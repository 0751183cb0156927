//! The body of an SGX report, which a quote also carries.

use troika_wire::Digest;

use crate::Enclave;

const DEBUG: u8 = 2;

pub struct SgxReport {
    pub enclave: Enclave,
    pub cpu_svn: [u8; 16],
    pub data: [u8; 64],
}

impl SgxReport {
    /// `bytes` must begin with the report body. The offsets are from Intel's manual.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
            bytes.get(offset..)?.first_chunk().copied()
        }
        let enclave = Enclave {
            is_debug: bytes.get(48)? & DEBUG != 0,
            measurement: Digest(at(bytes, 64)?),
            signer: Digest(at(bytes, 128)?),
            product: u16::from_le_bytes(at(bytes, 256)?),
            version: u16::from_le_bytes(at(bytes, 258)?),
        };
        Some(Self { enclave, cpu_svn: at(bytes, 0)?, data: at(bytes, 320)? })
    }

    /// Pads a digest to the size of a report's data.
    pub fn padded(Digest(digest): Digest) -> [u8; 64] {
        let mut data = [0; 64];
        data[..32].copy_from_slice(&digest);
        data
    }
}
