//! A file of encrypted blocks, which is only appended to.
//!
//! Its name is a random salt, from which its key is derived, and only the process that created it
//! writes to it. So a block's offset can be its nonce, and no rollback can make that repeat.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use troika_store::{RowId, StoreError};
use troika_wire::MacKey;

use crate::cipher::{FileCipher, TAG_BYTES};
use crate::unavailable;

const NAME_PREFIX: &str = "blocks-";
/// Each append begins on a new page, so that a torn write cannot damage an earlier one.
const PAGE_BYTES: u64 = 4096;
/// Small enough to stay in the processor's cache between encrypting and writing.
const WRITE_BYTES: usize = 256 * 1024;

/// What a bad sector gives. Reading it again will not help, but a repair will.
const EIO: i32 = 5;

pub type Salt = [u8; 16];

/// Where a block is in its file. The length includes the tag.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub length: usize,
}

pub struct BlockFile {
    file: File,
    cipher: FileCipher,
    /// What this process has written.
    pub written_bytes: u64,
}

impl BlockFile {
    /// The caller must sync the folder.
    pub fn create(dir: &Path, key: &MacKey) -> io::Result<(Self, Salt)> {
        let mut salt = Salt::default();
        openssl::rand::rand_bytes(&mut salt)?;
        Ok((Self::new(File::create_new(path(dir, &salt))?, key, &salt)?, salt))
    }

    /// For reading.
    pub fn open(dir: &Path, key: &MacKey, salt: &Salt) -> Result<Self, StoreError> {
        File::open(path(dir, salt)).and_then(|file| Self::new(file, key, salt)).map_err(unreadable)
    }

    fn new(file: File, key: &MacKey, salt: &Salt) -> io::Result<Self> {
        let cipher = FileCipher::new(&key.derive("blocks").tag(salt).0)?;
        Ok(Self { file, cipher, written_bytes: 0 })
    }

    /// Durable when it returns.
    pub fn append(&mut self, rows: &[(RowId, &Bytes)]) -> io::Result<Vec<Extent>> {
        self.written_bytes = self.written_bytes.next_multiple_of(PAGE_BYTES);
        let (mut extents, mut buffer) = (Vec::new(), Vec::new());
        for (row, bytes) in rows {
            let (offset, start) = (self.written_bytes, buffer.len());
            let length = bytes.len() + TAG_BYTES;
            self.written_bytes += length as u64;
            extents.push(Extent { offset, length });
            buffer.reserve(length);
            buffer.extend_from_slice(bytes);
            let tag = self.cipher.encrypt(offset, &row.to_be_bytes(), &mut buffer[start..])?;
            buffer.extend_from_slice(&tag);
            if buffer.len() >= WRITE_BYTES || extents.len() == rows.len() {
                self.file.write_all_at(&buffer, self.written_bytes - buffer.len() as u64)?;
                buffer.clear();
            }
        }
        self.file.sync_data().map(|()| extents)
    }

    pub fn read(&mut self, row: RowId, extent: Extent) -> Result<Bytes, StoreError> {
        let Extent { offset, length } = extent;
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map_err(unreadable)?;
        let decrypted = bytes.split_last_chunk_mut().and_then(|(text, tag)| {
            self.cipher.decrypt(offset, &row.to_be_bytes(), text, tag).ok().map(|()| text.len())
        });
        bytes.truncate(decrypted.ok_or(StoreError::Damaged("a file of blocks is damaged".into()))?);
        Ok(bytes.into())
    }
}

fn unreadable(error: io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::UnexpectedEof => {
            StoreError::Damaged("a file of blocks is missing or cut short".into())
        }
        _ if error.raw_os_error() == Some(EIO) => {
            StoreError::Damaged(format!("cannot read a block: {error}"))
        }
        _ => unavailable("read a block")(error),
    }
}

fn path(dir: &Path, salt: &Salt) -> PathBuf {
    dir.join(format!("{NAME_PREFIX}{}", hex::encode(salt)))
}

/// A file that is already gone is no error.
pub fn delete(dir: &Path, salt: &Salt) -> io::Result<()> {
    match fs::remove_file(path(dir, salt)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

pub fn list(dir: &Path) -> io::Result<Vec<Salt>> {
    let mut salts = Vec::new();
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        let digits = name.to_str().and_then(|name| name.strip_prefix(NAME_PREFIX));
        salts.extend(digits.and_then(|it| Salt::try_from(hex::decode(it).ok()?).ok()));
    }
    Ok(salts)
}
