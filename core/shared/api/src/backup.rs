//! A backup file. docs/backups.md gives its format.

use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;
use troika_wire::level::Level;
use troika_wire::{Digest, NodeId};

use crate::{Blob, ConfigHistory, PublicKey, Recovery, Signature};

pub const MAGIC: &[u8; 13] = b"TROIKA-BACKUP";
pub const FORMAT: u16 = 1;
pub const FRAME_BYTES_MAX: usize = 16 * 1024 * 1024;

/// Each follows its length, in four bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Frame {
    Header(Box<Header>),
    /// Encrypted: first the [`Preface`], and then lists of entries.
    Piece(Blob),
    /// By the node, on [`seal_of`] the frames before this one.
    End(Signature),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub lineage: ConfigHistory,
    pub node: NodeId,
    pub time: UnixMs,
    pub recovery: Recovery,
    /// X25519, drawn for this file.
    pub sender: PublicKey,
}

/// Only a trusted part reads its parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preface {
    pub inheritance: RestoreKeys,
    pub possessions: Blob,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreKeys {
    /// The header's digest.
    pub backup: Digest,
    pub level: Level,
    pub keys: DataKeys,
}

/// The keys that stored data depends on. None of them lets its holder speak in a cluster.
#[derive(Clone, Serialize, Deserialize)]
pub struct DataKeys {
    /// Hashes tokens. It never changes, because the tokens are not kept.
    pub tokens: [u8; 32],
    /// They encrypt TLS keys. There is one for each term, the latest last.
    pub safes: Vec<[u8; 32]>,
}

impl std::fmt::Debug for DataKeys {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("DataKeys")
    }
}

/// A file's first bytes.
pub fn opening() -> Vec<u8> {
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

pub fn seal_of(contents: Digest) -> Digest {
    Digest::of("backup", &contents)
}
