//! Stores the bodies of long pages as blobs. A blob is uploaded in chunks and shared by copies. It
//! is kept for a while after its last page is deleted, for downloads in progress.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::site::{
    BlobId, CHUNK_BYTES, Content, PAGE_BYTES_MAX, Page, PageBody, SiteError, SiteLimit,
};
use troika_wire::bundle::UnixMs;

use super::deadline::Deadline;
use super::write_batch::{SiteKey, WriteBatch};

const INLINE_BYTES_MAX: usize = 16 * 1024;
const UPLOADS_MAX: usize = 1024;
/// A Troxy abandons its own stalled uploads sooner. This timeout is for a Troxy that has crashed.
const UPLOAD_IDLE_MS: UnixMs = 5 * 60 * 1000;
/// A retired blob is kept long enough for a download at this rate, and a minute more.
const SLOW_BYTES_PER_MS: u64 = 256;
const RETIRED_MS_MIN: UnixMs = 60 * 1000;
const RETIRED_BYTES_MAX: u64 = 2 * PAGE_BYTES_MAX;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Chunks {
    id: BlobId,
    bytes: u64,
}

impl Chunks {
    fn append(&mut self, batch: &mut WriteBatch, chunk: Bytes) -> Result<(), SiteError> {
        let index = (self.bytes / CHUNK_BYTES as u64) as u32;
        self.bytes += chunk.len() as u64;
        batch.space_usage().used_bytes += chunk.len() as u64;
        if !chunk.is_empty() {
            batch.store_bytes(SiteKey::Chunk(self.id, index), chunk);
        }
        if self.bytes > PAGE_BYTES_MAX { Err(SiteError::PageTooLarge) } else { Ok(()) }
    }

    fn free(self, batch: &mut WriteBatch) {
        let count = self.bytes.div_ceil(CHUNK_BYTES as u64) as u32;
        (0..count).for_each(|index| batch.free_chunk(self.id, index));
    }

    fn abandon(self, batch: &mut WriteBatch) {
        batch.space_usage().used_bytes -= self.bytes;
        self.free(batch);
    }
}

pub fn stage(
    batch: &mut WriteBatch,
    id: Option<BlobId>,
    chunk: Bytes,
) -> Result<BlobId, SiteError> {
    if chunk.len() != CHUNK_BYTES {
        return Err(SiteError::Malformed);
    }
    let mut upload = take_upload(batch, id)?;
    upload.append(batch, chunk)?;
    let mut uploads: Vec<(Chunks, Deadline)> = batch.load_or_default(SiteKey::Uploads);
    if uploads.len() == UPLOADS_MAX {
        return Err(SiteError::TooMany(SiteLimit::Uploads));
    }
    uploads.push((upload, Deadline::after(batch.time(), UPLOAD_IDLE_MS)));
    batch.store_list(SiteKey::Uploads, &uploads);
    Ok(upload.id)
}

pub fn abandon(batch: &mut WriteBatch, id: BlobId) -> Result<(), SiteError> {
    take_upload(batch, Some(id)).map(|upload| upload.abandon(batch))
}

pub fn make_page(batch: &mut WriteBatch, content: Content) -> Result<Page, SiteError> {
    let Content { content_type, digest, blob, tail } = content;
    if tail.len() > CHUNK_BYTES {
        return Err(SiteError::Malformed);
    }
    if blob.is_none() && tail.len() <= INLINE_BYTES_MAX {
        return Ok(Page {
            content_type,
            length: tail.len() as u64,
            digest,
            body: PageBody::Inline(tail),
        });
    }
    let mut chunks = take_upload(batch, blob)?;
    chunks.append(batch, tail)?;
    batch.store(SiteKey::Blob(chunks.id), &1u64);
    Ok(Page { content_type, length: chunks.bytes, digest, body: PageBody::Blob(chunks.id) })
}

/// Increments the reference count of the page's blob.
pub fn share(batch: &mut WriteBatch, page: &Page) {
    if let PageBody::Blob(id) = page.body {
        let pages: u64 = batch.load_or_default(SiteKey::Blob(id));
        batch.store(SiteKey::Blob(id), &(pages + 1));
    }
}

pub fn release(batch: &mut WriteBatch, page: &Page) {
    let (PageBody::Blob(id), bytes) = (&page.body, page.length) else { return };
    if let pages @ 2.. = batch.load_or_default::<u64>(SiteKey::Blob(*id)) {
        return batch.store(SiteKey::Blob(*id), &(pages - 1));
    }
    batch.delete(SiteKey::Blob(*id));
    let expires = batch.time().saturating_add(RETIRED_MS_MIN + bytes / SLOW_BYTES_PER_MS);
    let space_usage = batch.space_usage();
    (space_usage.used_bytes, space_usage.retired_bytes) =
        (space_usage.used_bytes - bytes, space_usage.retired_bytes + bytes);
    let index = space_usage.retired.push();
    batch.store(SiteKey::Retired(index), &(Chunks { id: *id, bytes }, expires));
    // Enough to keep up with the writes. Maintenance frees the rest.
    for _ in 0..2 {
        if batch.space_usage().retired_bytes > RETIRED_BYTES_MAX {
            free_oldest_retired(batch);
        }
    }
}

/// Returns whether a blob was freed.
pub fn free_oldest_retired(batch: &mut WriteBatch) -> bool {
    let Some(index) = batch.space_usage().retired.front() else { return false };
    let (now, is_over_limit) =
        (batch.time(), batch.space_usage().retired_bytes > RETIRED_BYTES_MAX);
    let oldest = batch.load::<(Chunks, UnixMs)>(SiteKey::Retired(index));
    let Some((oldest, _)) = oldest.filter(|(_, expires)| is_over_limit || now >= *expires) else {
        return false;
    };
    batch.delete(SiteKey::Retired(index));
    batch.space_usage().retired.pop();
    batch.space_usage().retired_bytes -= oldest.bytes;
    oldest.free(batch);
    true
}

pub fn drop_idlest_upload(batch: &mut WriteBatch) {
    let (now, mut uploads) =
        (batch.time(), batch.load_or_default::<Vec<(Chunks, Deadline)>>(SiteKey::Uploads));
    if uploads.iter_mut().fold(false, |changed, (_, deadline)| deadline.advance(now) | changed) {
        batch.store_list(SiteKey::Uploads, &uploads);
    }
    if let Some((idlest, _)) = uploads.first().filter(|(_, deadline)| deadline.is_over(now)) {
        abandon(batch, idlest.id).ok();
    }
}

/// Removes an upload from the list and returns it, or begins a new one.
fn take_upload(batch: &mut WriteBatch, id: Option<BlobId>) -> Result<Chunks, SiteError> {
    let Some(id) = id else { return Ok(Chunks { id: batch.new_id(), bytes: 0 }) };
    let mut uploads: Vec<(Chunks, Deadline)> = batch.load_or_default(SiteKey::Uploads);
    let position =
        uploads.iter().position(|(upload, _)| upload.id == id).ok_or(SiteError::Expired)?;
    let (upload, _) = uploads.remove(position);
    batch.store_list(SiteKey::Uploads, &uploads);
    Ok(upload)
}
