//! Blobs: data that is too long for one operation, and so is ordered in chunks.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub const CHUNK_BYTES: usize = 256 * 1024;

/// Never reused.
pub type BlobId = u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlobOperation {
    /// With a credential, this works only while the credential is valid.
    GetChunk {
        blob: BlobId,
        index: u32,
    },
    /// Adds a full chunk to an upload, or begins one.
    Stage {
        purpose: BlobPurpose,
        blob: Option<BlobId>,
        /// `None` for the next. Chunks may come in any order, but Troxy must send each once, and
        /// leave no gap before it uses the blob.
        index: Option<u32>,
        chunk: Bytes,
    },
    Abandon {
        purpose: BlobPurpose,
        blob: BlobId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlobPurpose {
    /// It becomes a page's body, and counts towards the sites' storage limit.
    Page,
    /// It is the start of one long request to any service, and is abandoned after that. It counts
    /// towards no storage limit.
    Request,
}

/// Data that may be too large for one operation: staged chunks, followed by `tail`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    pub blob: Option<BlobId>,
    pub chunks: u32,
    pub tail: Bytes,
    /// The total length. The last chunk may be padded beyond it.
    pub length: u64,
}

/// A [`Payload`] that is an encoded value, and so needs no length.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedValue {
    pub blob: BlobId,
    pub chunks: u32,
    pub tail: Bytes,
}

impl From<Payload> for StagedValue {
    fn from(Payload { blob, chunks, tail, .. }: Payload) -> Self {
        Self { blob: blob.unwrap_or(0), chunks, tail }
    }
}
