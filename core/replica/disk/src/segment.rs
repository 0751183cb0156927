//! Encodes and encrypts one log segment.
//!
//! Each segment has its own key, derived from a random salt, and only one process ever writes it,
//! so no rollback can make a nonce repeat. Each record's tag covers the previous tag.

use std::io;

use serde::Serialize;
use troika_store::StoreError;
use troika_wire::codec::encode;
use troika_wire::{MacKey, Tag};

use crate::cipher::{FileCipher, TAG_BYTES};
use crate::{DiskOpenError, FORMAT, unavailable};

const MAGIC: &[u8; 6] = b"TROIKA";
const SALT_BYTES: usize = 32;
const HEADER_BYTES: usize = MAGIC.len() + 2 + SALT_BYTES + 32;
/// A record's marker and length.
const PREFIX_BYTES: usize = 12;

pub struct SegmentCipher {
    cipher: FileCipher,
    /// Starts each record, so that a damaged record can be distinguished from a torn last one.
    marker: [u8; 8],
    records: u64,
    last_tag: [u8; TAG_BYTES],
}

impl SegmentCipher {
    /// Returns the cipher and the header of a new segment.
    pub fn create(key: &MacKey, number: u64) -> io::Result<(Self, Vec<u8>)> {
        let mut salt = [0; SALT_BYTES];
        openssl::rand::rand_bytes(&mut salt)?;
        Ok((Self::from_salt(key, &salt)?, header(key, number, FORMAT, &salt)))
    }

    /// Returns the record that holds the value's encoding.
    pub fn encrypt(&mut self, value: &impl Serialize) -> io::Result<Vec<u8>> {
        let mut record = encode(&([0u8; PREFIX_BYTES], value, [0u8; TAG_BYTES]));
        let (prefix, rest) = record.split_at_mut(PREFIX_BYTES);
        let (text, tag) = rest.split_at_mut(rest.len() - TAG_BYTES);
        let length = u32::try_from(text.len()).map_err(io::Error::other)?;
        prefix.copy_from_slice(&[&self.marker[..], &length.to_be_bytes()].concat());
        self.last_tag = self.cipher.encrypt(self.records, &self.last_tag, text)?;
        self.records += 1;
        tag.copy_from_slice(&self.last_tag);
        Ok(record)
    }

    fn from_salt(key: &MacKey, salt: &[u8]) -> io::Result<Self> {
        let [a, b, c, d, e, f, g, h, ..] = key.tag(&("marker", salt)).0;
        let cipher = FileCipher::new(&key.tag(&("key", salt)).0)?;
        Ok(Self { cipher, marker: [a, b, c, d, e, f, g, h], records: 0, last_tag: [0; TAG_BYTES] })
    }

    /// Returns the record at the start of `bytes`, and what follows it.
    fn decrypt<'a>(&mut self, bytes: &'a [u8]) -> Option<(Vec<u8>, &'a [u8])> {
        let (length, rest) = bytes.strip_prefix(&self.marker)?.split_first_chunk()?;
        let (ciphertext, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        let (tag, rest) = rest.split_first_chunk::<TAG_BYTES>()?;
        let mut plaintext = ciphertext.to_vec();
        self.cipher.decrypt(self.records, &self.last_tag, &mut plaintext, tag).ok()?;
        (self.records, self.last_tag) = (self.records + 1, *tag);
        Some((plaintext, rest))
    }
}

/// All formats share this header, so a newer format can be distinguished from a flipped bit.
pub fn header(key: &MacKey, number: u64, format: u16, salt: &[u8]) -> Vec<u8> {
    let fields = [&MAGIC[..], &format.to_be_bytes(), salt].concat();
    [&fields[..], &key.tag(&("header", number, &fields[..])).0].concat()
}

/// Each record is synced before the next is written, so only the last can be torn, and it is then
/// dropped. Zeros may follow the records.
pub fn read(key: &MacKey, number: u64, bytes: &[u8]) -> Result<Vec<Vec<u8>>, DiskOpenError> {
    let damaged = || StoreError::Damaged(format!("log file {number} is damaged"));
    let Some((header, mut rest)) =
        bytes.split_at_checked(HEADER_BYTES).filter(|(_, rest)| !rest.is_empty())
    else {
        return Ok(Vec::new());
    };
    let verified = header
        .split_last_chunk()
        .filter(|(fields, tag)| key.verify(&("header", number, fields), &Tag(**tag)));
    let after_magic =
        verified.and_then(|(fields, _)| fields.strip_prefix(MAGIC)?.split_first_chunk());
    let (format, salt) = after_magic.ok_or_else(damaged)?;
    if u16::from_be_bytes(*format) > FORMAT {
        return Err(DiskOpenError::NewerFormat(u16::from_be_bytes(*format)));
    }

    let mut cipher = SegmentCipher::from_salt(key, salt).map_err(unavailable("read the log"))?;
    let mut records = Vec::new();
    while let Some((record, after)) = cipher.decrypt(rest) {
        records.push(record);
        rest = after;
    }
    if rest.windows(cipher.marker.len()).skip(1).any(|window| window == cipher.marker) {
        return Err(damaged().into());
    }
    if let Some(last) = rest.iter().rposition(|byte| *byte != 0) {
        let bytes = last + 1;
        tracing::warn!("dropped a torn record of {bytes} bytes from the end of log file {number}");
    }
    Ok(records)
}
