//! The bytes of one log file.
//!
//! Every file has a key of its own, from a random salt, and is written by one run only. So no
//! rollback can make a nonce repeat. Each record's tag covers the tag before it.

use std::io;

use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};
use troika_store::StoreError;
use troika_wire::{MacKey, Tag};

use crate::{FORMAT, OpenError};

const MAGIC: &[u8; 6] = b"TROIKA";
const SALT_BYTES: usize = 32;
const HEADER_BYTES: usize = MAGIC.len() + 2 + SALT_BYTES + 32;
const TAG_BYTES: usize = 16;

pub struct Chain {
    key: [u8; 32],
    /// Begins each record, so that a damaged record can be told from a torn last one.
    marker: [u8; 8],
    records: u64,
    last_tag: [u8; TAG_BYTES],
}

impl Chain {
    /// Returns a new file's header too.
    pub fn begin(key: &MacKey, number: u64) -> io::Result<(Self, Vec<u8>)> {
        let mut salt = [0; SALT_BYTES];
        openssl::rand::rand_bytes(&mut salt)?;
        Ok((Self::from_salt(key, &salt), header(key, number, FORMAT, &salt)))
    }

    pub fn seal(&mut self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let length = u32::try_from(plain.len()).map_err(io::Error::other)?;
        let mut tag = [0; TAG_BYTES];
        let hidden = encrypt_aead(
            Cipher::aes_256_gcm(),
            &self.key,
            Some(&self.nonce()),
            &self.last_tag,
            plain,
            &mut tag,
        )?;
        (self.records, self.last_tag) = (self.records + 1, tag);
        Ok([&self.marker[..], &length.to_be_bytes(), &hidden, &tag].concat())
    }

    fn from_salt(key: &MacKey, salt: &[u8]) -> Self {
        let [a, b, c, d, e, f, g, h, ..] = key.tag(&("marker", salt)).0;
        Self {
            key: key.tag(&("key", salt)).0,
            marker: [a, b, c, d, e, f, g, h],
            records: 0,
            last_tag: [0; TAG_BYTES],
        }
    }

    fn nonce(&self) -> Vec<u8> {
        [&[0; 4][..], &self.records.to_be_bytes()].concat()
    }

    /// Returns the record at the start of `bytes`, and what follows it.
    fn unseal<'a>(&mut self, bytes: &'a [u8]) -> Option<(Vec<u8>, &'a [u8])> {
        let (length, rest) = bytes.strip_prefix(&self.marker)?.split_first_chunk()?;
        let (hidden, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        let (tag, rest) = rest.split_first_chunk::<TAG_BYTES>()?;
        let plain = decrypt_aead(
            Cipher::aes_256_gcm(),
            &self.key,
            Some(&self.nonce()),
            &self.last_tag,
            hidden,
            tag,
        )
        .ok()?;
        (self.records, self.last_tag) = (self.records + 1, *tag);
        Some((plain, rest))
    }
}

/// Every format has this header, so a newer one can be told from a flipped bit.
pub fn header(key: &MacKey, number: u64, format: u16, salt: &[u8]) -> Vec<u8> {
    let fields = [&MAGIC[..], &format.to_be_bytes(), salt].concat();
    [&fields[..], &key.tag(&("header", number, &fields[..])).0].concat()
}

/// A record is synced before the next is written, so only the last can be torn. That is dropped.
/// Zeros may follow.
pub fn read(key: &MacKey, number: u64, bytes: &[u8]) -> Result<Vec<Vec<u8>>, OpenError> {
    let damaged = || StoreError::Damaged(format!("log file {number} is damaged"));
    let Some((header, mut rest)) =
        bytes.split_at_checked(HEADER_BYTES).filter(|(_, rest)| !rest.is_empty())
    else {
        return Ok(Vec::new());
    };
    let genuine = header
        .split_last_chunk()
        .filter(|(fields, tag)| key.verify(&("header", number, fields), &Tag(**tag)));
    let after_magic =
        genuine.and_then(|(fields, _)| fields.strip_prefix(MAGIC)?.split_first_chunk());
    let (format, salt) = after_magic.ok_or_else(damaged)?;
    if u16::from_be_bytes(*format) > FORMAT {
        return Err(OpenError::NewerFormat(u16::from_be_bytes(*format)));
    }

    let (mut chain, mut records) = (Chain::from_salt(key, salt), Vec::new());
    while let Some((record, after)) = chain.unseal(rest) {
        records.push(record);
        rest = after;
    }
    if rest.windows(chain.marker.len()).skip(1).any(|window| window == chain.marker) {
        return Err(damaged().into());
    }
    if let Some(last) = rest.iter().rposition(|byte| *byte != 0) {
        let bytes = last + 1;
        tracing::warn!("dropped a torn record of {bytes} bytes from the end of log file {number}");
    }
    Ok(records)
}
