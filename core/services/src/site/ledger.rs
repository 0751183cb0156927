//! The site's account of its space, and of the blobs that no page owns.
//!
//! Those are uploads under way, and the bodies of replaced pages, which somebody may still be
//! downloading. Nothing tells the state when a client has gone, so each kind has an allowance,
//! beyond which the least recently used is dropped.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_wire::codec::{decode, encode};
use troika_wire::site::{BlobId, PAGE_BYTES_MAX, Refusal};

use super::records::{Blob, LEDGER_KEY, Page};

/// What a page costs besides its name, type and body, so that empty pages fill the site too.
const PAGE_OVERHEAD_BYTES: u64 = 256;
pub const UPLOADS_MAX: usize = 256;
const UPLOADS_BYTES_MAX: u64 = 2 * PAGE_BYTES_MAX;
pub const RETIRED_MAX: usize = 32;
const RETIRED_BYTES_MAX: u64 = PAGE_BYTES_MAX;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    #[serde(skip)]
    capacity_bytes: u64,
    pages_bytes: u64,
    next_blob: BlobId,
    uploads: VecDeque<Blob>,
    retired: VecDeque<Blob>,
}

impl Ledger {
    pub fn load(capacity_bytes: u64, transaction: &mut Transaction) -> Self {
        let stored = transaction.get(LEDGER_KEY).and_then(|bytes| decode(&bytes).ok());
        Self { capacity_bytes, ..stored.unwrap_or_default() }
    }

    pub fn tidy_and_save(mut self, transaction: &mut Transaction) {
        trim(&mut self.uploads, UPLOADS_MAX, UPLOADS_BYTES_MAX, transaction);
        trim(&mut self.retired, RETIRED_MAX, RETIRED_BYTES_MAX, transaction);
        transaction.put(LEDGER_KEY, encode(&self).into());
    }

    /// Takes an upload off the list, or begins one.
    pub fn take_upload(&mut self, id: Option<BlobId>) -> Result<Blob, Refusal> {
        let Some(id) = id else {
            self.next_blob += 1;
            return Ok(Blob { id: self.next_blob, chunks: 0, bytes: 0 });
        };
        let position = self.uploads.iter().position(|upload| upload.id == id);
        position.and_then(|position| self.uploads.remove(position)).ok_or(Refusal::Expired)
    }

    pub fn keep_upload(&mut self, upload: Blob) {
        self.uploads.push_back(upload);
    }

    pub fn abandon(&mut self, id: BlobId, transaction: &mut Transaction) -> Result<(), Refusal> {
        self.take_upload(Some(id)).map(|upload| upload.delete(transaction))
    }

    pub fn admit(&mut self, path: &str, page: &Page) -> Result<(), Refusal> {
        self.pages_bytes += cost(path, page);
        if self.pages_bytes > self.capacity_bytes { Err(Refusal::SiteFull) } else { Ok(()) }
    }

    pub fn retire(&mut self, path: &str, page: &Page) {
        self.pages_bytes -= cost(path, page);
        self.retired.extend(page.blob);
    }
}

fn cost(path: &str, page: &Page) -> u64 {
    PAGE_OVERHEAD_BYTES + (path.len() + page.content_type.len()) as u64 + page.length
}

fn trim(
    blobs: &mut VecDeque<Blob>,
    count_max: usize,
    bytes_max: u64,
    transaction: &mut Transaction,
) {
    while (blobs.len() > count_max || blobs.iter().map(|blob| blob.bytes).sum::<u64>() > bytes_max)
        && let Some(oldest) = blobs.pop_front()
    {
        oldest.delete(transaction);
    }
}
