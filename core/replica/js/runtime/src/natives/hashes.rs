//! `crypto.subtle`. Each function takes the hash's name first.

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};
use troika_quickjs::{HostResult, HostValue, StepBudget};

use super::NativeArguments;

const STEPS_PER_BYTE: usize = 2;
const DERIVED_BYTES_MAX: usize = 1024;

macro_rules! with_hash {
    ($arguments:ident, $hash:ident => $bytes:expr) => {{
        let bytes: Vec<u8> = match &*$arguments.text(0)? {
            "SHA-1" => {
                type $hash = Sha1;
                $bytes
            }
            "SHA-256" => {
                type $hash = Sha256;
                $bytes
            }
            "SHA-384" => {
                type $hash = Sha384;
                $bytes
            }
            "SHA-512" => {
                type $hash = Sha512;
                $bytes
            }
            _ => return Err("There is no such hash.".into()),
        };
        Ok(HostValue::Bytes(Bytes::from(bytes)))
    }};
}

pub fn digest(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let data = arguments.bytes(1)?;
    steps.spend(STEPS_PER_BYTE * (data.len() + 128))?;
    with_hash!(arguments, Hash => Hash::digest(&data).to_vec())
}

pub fn hmac(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let (key, data) = (arguments.bytes(1)?, arguments.bytes(2)?);
    steps.spend(STEPS_PER_BYTE * (key.len() + data.len() + 512))?;
    with_hash!(arguments, Hash => {
        let mac = Hmac::<Hash>::new_from_slice(&key).map_err(|error| error.to_string())?;
        mac.chain_update(&data).finalize().into_bytes().to_vec()
    })
}

/// Takes the hash's name, the password, the salt, the iterations and the output length.
pub fn pbkdf2(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let (password, salt, length) = (arguments.bytes(1)?, arguments.bytes(2)?, arguments.count(4)?);
    let iterations = u32::try_from(arguments.count(3)?).unwrap_or(u32::MAX);
    if iterations == 0 || length > DERIVED_BYTES_MAX {
        return Err("PBKDF2 takes at least one iteration, and gives at most 8,192 bits.".into());
    }
    let (digest_bytes, steps_per_iteration) = match &*arguments.text(0)? {
        "SHA-1" => (20, 200),
        "SHA-256" => (32, 200),
        "SHA-384" => (48, 400),
        _ => (64, 400),
    };
    let per_block = iterations as usize * steps_per_iteration + STEPS_PER_BYTE * salt.len();
    steps.spend(length.div_ceil(digest_bytes) * per_block + STEPS_PER_BYTE * password.len())?;
    with_hash!(arguments, Hash => {
        let mut derived = vec![0; length];
        pbkdf2::pbkdf2_hmac::<Hash>(&password, &salt, iterations, &mut derived);
        derived
    })
}
