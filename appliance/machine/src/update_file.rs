//! An update is a line of JSON, a line with that line's Ed25519 signature in hex, and then the
//! root file system that the JSON describes. packer/sign-update makes one.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use openssl::pkey::PKey;
use openssl::sign::Verifier;
use serde::Deserialize;
use troika_api::{CompartmentRole, Enclave, Mode};
use troika_wire::Digest;

const FORMAT: u32 = 1;
const LINE_BYTES_MAX: u64 = 16 * 1024;
const RELEASE_BYTES_MAX: usize = 64;
const NOT_AN_UPDATE: &str = "that is not a Troika update; `make image` makes a file named *.update";

#[derive(Deserialize)]
pub struct UpdateManifest {
    pub release: String,
    pub mode: Mode,
    pub root_bytes: u64,
    pub root_sha256: Digest,
    pub enclaves: BTreeMap<CompartmentRole, Enclave>,
    /// A separate field, so that a release that does not know these roles can install the update.
    #[serde(default)]
    splitbft_enclaves: BTreeMap<CompartmentRole, Enclave>,
}

impl UpdateManifest {
    pub fn all_enclaves(&self) -> Vec<Enclave> {
        self.enclaves.values().chain(self.splitbft_enclaves.values()).copied().collect()
    }

    /// Leaves `update` positioned at the start of the root file system.
    pub fn read_unverified(update: &mut impl BufRead) -> Result<Self> {
        Self::parse(&read_header(update)?.0)
    }

    pub(crate) fn read(update: &mut impl BufRead, key_pem: &[u8]) -> Result<Self> {
        let (json, signature) = read_header(update)?;
        let key =
            PKey::public_key_from_pem(key_pem).context("the image's update key is damaged")?;
        let is_signed = Verifier::new_without_digest(&key)?.verify_oneshot(&signature, &json);
        ensure!(
            is_signed.unwrap_or(false),
            "the update is not signed with the key that this machine's image was made with"
        );
        Self::parse(&json)
    }

    fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } = serde_json::from_slice(json).ok().context(NOT_AN_UPDATE)?;
        ensure!(
            format <= FORMAT,
            "the update has format {format}, which is newer than this program"
        );
        let manifest: Self = serde_json::from_slice(json).ok().context(NOT_AN_UPDATE)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".+-~".contains(&byte);
        ensure!(
            (1..=RELEASE_BYTES_MAX).contains(&manifest.release.len())
                && manifest.release.bytes().all(is_plain),
            "a release's name has at most 64 letters, digits, and . + - or ~"
        );
        Ok(manifest)
    }
}

fn read_header(update: &mut impl BufRead) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut line = || {
        let mut line = Vec::new();
        update.take(LINE_BYTES_MAX).read_until(b'\n', &mut line)?;
        ensure!(line.pop() == Some(b'\n'), NOT_AN_UPDATE);
        Ok(line)
    };
    Ok((line()?, hex::decode(line()?).ok().context(NOT_AN_UPDATE)?))
}
