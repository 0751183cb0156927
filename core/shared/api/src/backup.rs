//! The types of a backup file. docs/operate/backups.md describes the format.

use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;
use troika_wire::level::Level;
use troika_wire::{Digest, NodeId};

use crate::{Blob, ConfigHistory, PublicKey, RecoveryConfig, Signature};

pub const MAGIC: &[u8; 13] = b"TROIKA-BACKUP";
pub const FORMAT: u16 = 2;
pub const FRAME_BYTES_MAX: usize = 16 * 1024 * 1024;

/// In the file, each frame is preceded by its length in four bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Frame {
    Header(Box<Header>),
    /// Encrypted: first the [`Preface`], and then lists of entries.
    Chunk(Blob),
    /// The node's signature on [`signed_digest`] the preceding frames.
    End(Signature),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub history: ConfigHistory,
    pub node: NodeId,
    pub time: UnixMs,
    pub recovery: RecoveryConfig,
    /// An X25519 key generated for this file.
    pub sender: PublicKey,
}

/// The first encrypted chunk. Only a trusted part reads its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preface {
    pub restore_keys: RestoreKeys,
    pub tls_and_backup_config: Blob,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreKeys {
    /// The header's digest.
    pub backup: Digest,
    pub level: Level,
    pub keys: DataKeys,
}

/// The keys that stored data depends on. None of them can authenticate a cluster member.
#[derive(Clone, Serialize, Deserialize)]
pub struct DataKeys {
    /// The key that hashes tokens. It never changes, because the tokens are not stored.
    pub tokens: [u8; 32],
    /// The keys that encrypt TLS keys: one for each term, the latest last.
    pub wrapping_keys: Vec<[u8; 32]>,
}

impl std::fmt::Debug for DataKeys {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("DataKeys")
    }
}

/// A file's first bytes.
pub fn file_prefix() -> Vec<u8> {
    [&MAGIC[..], &FORMAT.to_be_bytes()].concat()
}

impl Frame {
    pub fn to_bytes(&self) -> Vec<u8> {
        let bytes = troika_wire::codec::encode(self);
        [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
    }
}

impl Header {
    pub fn digest(&self) -> Digest {
        Digest::of("backup-header", self)
    }
}

pub fn signed_digest(contents: Digest) -> Digest {
    Digest::of("backup", &contents)
}
