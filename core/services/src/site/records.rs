//! How pages lie in the state.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_wire::codec::decode;
use troika_wire::site::BlobId;

pub const LEDGER_KEY: Bytes = Bytes::from_static(b"l");

pub fn page_key(path: &str) -> Bytes {
    [b"p", path.as_bytes()].concat().into()
}

pub fn chunk_key(blob: BlobId, index: u32) -> Bytes {
    [&b"c"[..], &blob.to_be_bytes(), &index.to_be_bytes()].concat().into()
}

/// A body of up to one chunk is `inline`, and a longer one is all in its `blob`.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub content_type: String,
    pub length: u64,
    pub blob: Option<Blob>,
    pub inline: Bytes,
}

impl Page {
    pub fn load(path: &str, transaction: &mut Transaction) -> Option<Self> {
        decode(&transaction.get(page_key(path))?).ok()
    }
}

/// A run of chunks. Once it is a page's body it never changes, so a download cannot mix versions.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Blob {
    pub id: BlobId,
    pub chunks: u32,
    pub bytes: u64,
}

impl Blob {
    pub fn append(&mut self, chunk: Bytes, transaction: &mut Transaction) {
        self.bytes += chunk.len() as u64;
        transaction.put(chunk_key(self.id, self.chunks), chunk);
        self.chunks += 1;
    }

    pub fn delete(self, transaction: &mut Transaction) {
        (0..self.chunks).for_each(|index| transaction.delete(chunk_key(self.id, index)));
    }
}
