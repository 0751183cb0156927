//! What Troxy's HTTP adapter and the site service say inside the envelope.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Pages move through ordering in pieces of this size.
pub const CHUNK_BYTES: usize = 256 * 1024;
pub const PAGE_BYTES_MAX: u64 = 256 * 1024 * 1024;
pub const SITE_BYTES_MAX: u64 = 64 * 1024 * 1024 * 1024;
pub const PATH_BYTES_MAX: usize = 4096;
pub const CONTENT_TYPE_BYTES_MAX: usize = 256;

/// Names the full chunks of one upload. Never used twice.
pub type BlobId = u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Does nothing, but only a working quorum can answer it.
    Ping,
    Get {
        path: String,
        with_body: bool,
    },
    /// The continuation of a `Get`.
    GetChunk {
        blob: BlobId,
        index: u32,
    },
    /// Adds a chunk to an upload, or begins one.
    Stage {
        blob: Option<BlobId>,
        chunk: Bytes,
    },
    /// Makes a page of the staged chunks and `tail`.
    Put {
        path: String,
        content_type: String,
        blob: Option<BlobId>,
        tail: Bytes,
    },
    Abandon {
        blob: BlobId,
    },
    Delete {
        path: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Created,
    Page {
        content_type: String,
        length: u64,
        first: Bytes,
    },
    Chunk(Bytes),
    Staged(BlobId),
    /// The path names a folder with an index page, but lacks the final slash.
    Folder,
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NotFound,
    Unauthorized,
    PageTooLarge,
    SiteFull,
    /// The chunks of this upload or download were dropped to make room.
    Expired,
    Malformed,
}
