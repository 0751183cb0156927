//! State that only one compartment can read, on one machine, at its version or a later one.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::codec::{decode, encode};

use crate::{Error, Mode, Platform, Role, SealingLevel, cipher};

/// State that only one compartment can read, which the agent keeps for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed(#[serde(with = "hex")] pub Vec<u8>);

const MAGIC: &[u8; 6] = b"TROIKA";
const FORMAT: u16 = 1;

/// In the clear, so that a program that cannot unseal can say why.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sealer {
    level: SealingLevel,
    mode: Mode,
    role: Role,
    signer: Option<Digest>,
}

impl Sealer {
    fn of(platform: &dyn Platform) -> Self {
        let signer = platform.enclave().map(|enclave| enclave.signer);
        Self { level: platform.level(), mode: platform.mode(), role: platform.role(), signer }
    }
}

pub fn seal(platform: &dyn Platform, value: &impl Serialize) -> Result<Sealed, Error> {
    seal_at(platform, u16::MAX, value)
}

/// For any enclave from `version` on, or from this one's if that is lower.
pub fn seal_at(
    platform: &dyn Platform,
    version: u16,
    value: &impl Serialize,
) -> Result<Sealed, Error> {
    let mut sealer = Sealer::of(platform);
    sealer.level.version = sealer.level.version.min(version);
    let key = platform.sealing_key(sealer.level)?;
    let hidden = cipher::encrypt(&key, &encode(&(FORMAT, sealer)), &encode(value))?;
    Ok(framed(sealer, &hidden))
}

/// The checksum tells a damaged file from one that was sealed on another machine.
fn framed(sealer: Sealer, hidden: &[u8]) -> Sealed {
    let record = (sealer, hidden, Digest::of("sealed", &(sealer, hidden)));
    Sealed([&MAGIC[..], &FORMAT.to_be_bytes(), &encode(&record)].concat())
}

pub fn unseal<T: DeserializeOwned>(platform: &dyn Platform, sealed: &Sealed) -> Result<T, Error> {
    let rest = sealed.0.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let (format, rest) = rest.ok_or(Error::Unsealable)?;
    let format = u16::from_be_bytes(*format);
    if format > FORMAT {
        return Err(Error::NewerFormat(format));
    }
    let (sealer, hidden, _): (Sealer, Vec<u8>, Digest) =
        decode(rest).map_err(|_| Error::Unsealable)?;
    if framed(sealer, &hidden).0 != sealed.0 {
        return Err(Error::Unsealable);
    }
    let own = Sealer::of(platform);
    // The mode is authenticated below, so no host can have `sgx` state opened under laxer rules.
    if sealer.mode != own.mode {
        return Err(Error::SealedInOtherMode { sealed: sealer.mode, asked: own.mode });
    }
    if sealer.role != own.role {
        return Err(Error::SealedInOtherRole(sealer.role));
    }
    if let Some(signer) = sealer.signer.filter(|signer| Some(*signer) != own.signer) {
        return Err(Error::SealedByOtherSigner(hex::encode(signer.0)));
    }
    if sealer.level.version > own.level.version {
        let (sealed, own) = (sealer.level.version, own.level.version);
        return Err(Error::SealedByLaterVersion { sealed, own });
    }
    let key = platform.sealing_key(sealer.level)?;
    let plain = cipher::decrypt(&key, &encode(&(format, sealer)), &hidden);
    decode(&plain.ok_or(Error::SealedElsewhere)?).map_err(|_| Error::Unsealable)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{HostSecrets, Native};

    fn host(role: Role, secret: u8) -> Native {
        Native { role, secrets: HostSecrets { sealing: [secret; 32], siblings: [0; 32] } }
    }

    #[test]
    fn only_the_sealer_opens_it_and_only_whole() {
        let Sealed(bytes) = seal(&host(Role::Trusted, 1), &"secret").unwrap();
        let open = |role, secret, bytes: &[u8]| {
            unseal::<String>(&host(role, secret), &Sealed(bytes.to_vec()))
        };
        assert_eq!(open(Role::Trusted, 1, &bytes).unwrap(), "secret");
        assert!(matches!(open(Role::Trusted, 2, &bytes), Err(Error::SealedElsewhere)));
        assert!(matches!(open(Role::Replica, 1, &bytes), Err(Error::SealedInOtherRole(_))));
        for position in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[position] ^= 2;
            match open(Role::Trusted, 1, &flipped).unwrap_err() {
                Error::NewerFormat(_) => assert!((6..8).contains(&position)),
                other => assert!(matches!(other, Error::Unsealable) && !(6..8).contains(&position)),
            }
            assert!(matches!(open(Role::Trusted, 1, &bytes[..position]), Err(Error::Unsealable)));
        }
    }

    #[test]
    fn relabelling_it_opens_nothing() {
        let sealed = seal(&host(Role::Trusted, 1), &"secret").unwrap();
        let (sealer, hidden, _): (Sealer, Vec<u8>, Digest) = decode(&sealed.0[8..]).unwrap();
        let relabelled = framed(Sealer { role: Role::Replica, ..sealer }, &hidden);
        let opened = unseal::<String>(&host(Role::Replica, 1), &relabelled);
        assert!(matches!(opened, Err(Error::SealedElsewhere)));
    }
}
