//! Sealing: encrypts state so that only one compartment can read it, on one machine, at its current
//! security version or a later one.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::codec::{decode, encode};

use crate::{CompartmentRole, Mode, Platform, PlatformError, SealingLevel, cipher};

/// Sealed state, which the agent stores for the compartment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed(#[serde(with = "hex")] pub Vec<u8>);

const MAGIC: &[u8; 6] = b"TROIKA";
const FORMAT: u16 = 1;

/// Stored unencrypted, so that a program that cannot unseal can report why.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct SealHeader {
    level: SealingLevel,
    mode: Mode,
    role: CompartmentRole,
    signer: Option<Digest>,
}

impl SealHeader {
    fn new(platform: &dyn Platform) -> Self {
        let signer = platform.enclave().map(|enclave| enclave.signer);
        Self { level: platform.level(), mode: platform.mode(), role: platform.role(), signer }
    }
}

pub fn seal(platform: &dyn Platform, value: &impl Serialize) -> Result<Sealed, PlatformError> {
    seal_at(platform, u16::MAX, value)
}

/// Seals for any enclave from security version `version` on, or from this enclave's if that is
/// lower.
pub fn seal_at(
    platform: &dyn Platform,
    version: u16,
    value: &impl Serialize,
) -> Result<Sealed, PlatformError> {
    let mut header = SealHeader::new(platform);
    header.level.version = header.level.version.min(version);
    let key = platform.sealing_key(header.level)?;
    let ciphertext = cipher::encrypt(&key, &encode(&(FORMAT, header)), &encode(value))?;
    Ok(framed(header, &ciphertext))
}

/// The checksum distinguishes a damaged file from one that was sealed on another machine.
fn framed(header: SealHeader, ciphertext: &[u8]) -> Sealed {
    let record = (header, ciphertext, Digest::of("sealed", &(header, ciphertext)));
    Sealed([&MAGIC[..], &FORMAT.to_be_bytes(), &encode(&record)].concat())
}

pub fn unseal<T: DeserializeOwned>(
    platform: &dyn Platform,
    sealed: &Sealed,
) -> Result<T, PlatformError> {
    let rest = sealed.0.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let (format, rest) = rest.ok_or(PlatformError::DamagedSeal)?;
    let format = u16::from_be_bytes(*format);
    if format > FORMAT {
        return Err(PlatformError::NewerFormat(format));
    }
    let (header, ciphertext, _): (SealHeader, Vec<u8>, Digest) =
        decode(rest).map_err(|_| PlatformError::DamagedSeal)?;
    if framed(header, &ciphertext).0 != sealed.0 {
        return Err(PlatformError::DamagedSeal);
    }
    let own = SealHeader::new(platform);
    // The mode is authenticated below, so a host cannot have `sgx` state opened in a weaker mode.
    if header.mode != own.mode {
        return Err(PlatformError::SealedInOtherMode { sealed: header.mode, asked: own.mode });
    }
    if header.role != own.role {
        return Err(PlatformError::SealedInOtherRole(header.role));
    }
    if let Some(signer) = header.signer.filter(|signer| Some(*signer) != own.signer) {
        return Err(PlatformError::SealedByOtherSigner(hex::encode(signer.0)));
    }
    if header.level.version > own.level.version {
        let (sealed, own) = (header.level.version, own.level.version);
        return Err(PlatformError::SealedByLaterVersion { sealed, own });
    }
    let key = platform.sealing_key(header.level)?;
    let plain = cipher::decrypt(&key, &encode(&(format, header)), &ciphertext);
    decode(&plain.ok_or(PlatformError::SealedElsewhere)?).map_err(|_| PlatformError::DamagedSeal)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{HostSecrets, Native};

    fn host(role: CompartmentRole, secret: u8) -> Native {
        Native { role, secrets: HostSecrets { sealing: [secret; 32], local_attestation: [0; 32] } }
    }

    #[test]
    fn only_the_sealing_compartment_can_unseal_and_damage_is_detected() {
        let Sealed(bytes) = seal(&host(CompartmentRole::Trusted, 1), &"secret").unwrap();
        let open = |role, secret, bytes: &[u8]| {
            unseal::<String>(&host(role, secret), &Sealed(bytes.to_vec()))
        };
        assert_eq!(open(CompartmentRole::Trusted, 1, &bytes).unwrap(), "secret");
        assert!(matches!(
            open(CompartmentRole::Trusted, 2, &bytes),
            Err(PlatformError::SealedElsewhere)
        ));
        assert!(matches!(
            open(CompartmentRole::Replica, 1, &bytes),
            Err(PlatformError::SealedInOtherRole(_))
        ));
        for position in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[position] ^= 2;
            match open(CompartmentRole::Trusted, 1, &flipped).unwrap_err() {
                PlatformError::NewerFormat(_) => assert!((6..8).contains(&position)),
                other => assert!(
                    matches!(other, PlatformError::DamagedSeal) && !(6..8).contains(&position)
                ),
            }
            assert!(matches!(
                open(CompartmentRole::Trusted, 1, &bytes[..position]),
                Err(PlatformError::DamagedSeal)
            ));
        }
    }

    #[test]
    fn a_changed_header_makes_unsealing_fail() {
        let sealed = seal(&host(CompartmentRole::Trusted, 1), &"secret").unwrap();
        let (header, ciphertext, _): (SealHeader, Vec<u8>, Digest) =
            decode(&sealed.0[8..]).unwrap();
        let relabelled =
            framed(SealHeader { role: CompartmentRole::Replica, ..header }, &ciphertext);
        let opened = unseal::<String>(&host(CompartmentRole::Replica, 1), &relabelled);
        assert!(matches!(opened, Err(PlatformError::SealedElsewhere)));
    }
}
