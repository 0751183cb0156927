//! The bodies of long pages: uploaded chunk by chunk, shared by copies, and kept for a while after
//! their last page, for downloads that are under way.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::site::{
    BlobId, Body, CHUNK_BYTES, Content, Counted, PAGE_BYTES_MAX, Page, Refusal,
};
use troika_wire::bundle::UnixMs;

use super::deadline::Deadline;
use super::records::{Key, Records};

const INLINE_BYTES_MAX: usize = 16 * 1024;
const UPLOADS_MAX: usize = 1024;
/// A Troxy gives up its own stalled uploads sooner. This is for one that has died.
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
    fn append(&mut self, records: &mut Records, chunk: Bytes) -> Result<(), Refusal> {
        let index = (self.bytes / CHUNK_BYTES as u64) as u32;
        self.bytes += chunk.len() as u64;
        records.ledger().used_bytes += chunk.len() as u64;
        if !chunk.is_empty() {
            records.store_bytes(Key::Chunk(self.id, index), chunk);
        }
        if self.bytes > PAGE_BYTES_MAX { Err(Refusal::PageTooLarge) } else { Ok(()) }
    }

    fn free(self, records: &mut Records) {
        let count = self.bytes.div_ceil(CHUNK_BYTES as u64) as u32;
        (0..count).for_each(|index| records.free_chunk(self.id, index));
    }

    fn abandon(self, records: &mut Records) {
        records.ledger().used_bytes -= self.bytes;
        self.free(records);
    }
}

pub fn stage(records: &mut Records, id: Option<BlobId>, chunk: Bytes) -> Result<BlobId, Refusal> {
    if chunk.len() != CHUNK_BYTES {
        return Err(Refusal::Malformed);
    }
    let mut upload = take_upload(records, id)?;
    upload.append(records, chunk)?;
    let mut uploads: Vec<(Chunks, Deadline)> = records.load_or_default(Key::Uploads);
    if uploads.len() == UPLOADS_MAX {
        return Err(Refusal::TooMany(Counted::Uploads));
    }
    uploads.push((upload, Deadline::after(records.time(), UPLOAD_IDLE_MS)));
    records.store_list(Key::Uploads, &uploads);
    Ok(upload.id)
}

pub fn abandon(records: &mut Records, id: BlobId) -> Result<(), Refusal> {
    take_upload(records, Some(id)).map(|upload| upload.abandon(records))
}

pub fn make_page(records: &mut Records, content: Content) -> Result<Page, Refusal> {
    let Content { content_type, digest, blob, tail } = content;
    if tail.len() > CHUNK_BYTES {
        return Err(Refusal::Malformed);
    }
    if blob.is_none() && tail.len() <= INLINE_BYTES_MAX {
        return Ok(Page {
            content_type,
            length: tail.len() as u64,
            digest,
            body: Body::Inline(tail),
        });
    }
    let mut chunks = take_upload(records, blob)?;
    chunks.append(records, tail)?;
    records.store(Key::Blob(chunks.id), &1u64);
    Ok(Page { content_type, length: chunks.bytes, digest, body: Body::Blob(chunks.id) })
}

/// For one more page with this body.
pub fn share(records: &mut Records, page: &Page) {
    if let Body::Blob(id) = page.body {
        let pages: u64 = records.load_or_default(Key::Blob(id));
        records.store(Key::Blob(id), &(pages + 1));
    }
}

pub fn release(records: &mut Records, page: &Page) {
    let (Body::Blob(id), bytes) = (&page.body, page.length) else { return };
    if let pages @ 2.. = records.load_or_default::<u64>(Key::Blob(*id)) {
        return records.store(Key::Blob(*id), &(pages - 1));
    }
    records.delete(Key::Blob(*id));
    let expires = records.time().saturating_add(RETIRED_MS_MIN + bytes / SLOW_BYTES_PER_MS);
    let ledger = records.ledger();
    (ledger.used_bytes, ledger.retired_bytes) =
        (ledger.used_bytes - bytes, ledger.retired_bytes + bytes);
    let place = ledger.retired.push();
    records.store(Key::Retired(place), &(Chunks { id: *id, bytes }, expires));
    // Enough to keep up with the writes. Housekeeping frees the rest.
    for _ in 0..2 {
        if records.ledger().retired_bytes > RETIRED_BYTES_MAX {
            free_oldest_retired(records);
        }
    }
}

/// Returns whether one was due.
pub fn free_oldest_retired(records: &mut Records) -> bool {
    let Some(place) = records.ledger().retired.front() else { return false };
    let (now, is_crowded) = (records.time(), records.ledger().retired_bytes > RETIRED_BYTES_MAX);
    let oldest = records.load::<(Chunks, UnixMs)>(Key::Retired(place));
    let Some((oldest, _)) = oldest.filter(|(_, expires)| is_crowded || now >= *expires) else {
        return false;
    };
    records.delete(Key::Retired(place));
    records.ledger().retired.pop();
    records.ledger().retired_bytes -= oldest.bytes;
    oldest.free(records);
    true
}

pub fn drop_idlest_upload(records: &mut Records) {
    let (now, mut uploads) =
        (records.time(), records.load_or_default::<Vec<(Chunks, Deadline)>>(Key::Uploads));
    if uploads.iter_mut().fold(false, |changed, (_, deadline)| deadline.advance(now) | changed) {
        records.store_list(Key::Uploads, &uploads);
    }
    if let Some((idlest, _)) = uploads.first().filter(|(_, deadline)| deadline.is_over(now)) {
        abandon(records, idlest.id).ok();
    }
}

/// Takes an upload off the list, or begins one.
fn take_upload(records: &mut Records, id: Option<BlobId>) -> Result<Chunks, Refusal> {
    let Some(id) = id else { return Ok(Chunks { id: records.new_id(), bytes: 0 }) };
    let mut uploads: Vec<(Chunks, Deadline)> = records.load_or_default(Key::Uploads);
    let position =
        uploads.iter().position(|(upload, _)| upload.id == id).ok_or(Refusal::Expired)?;
    let (upload, _) = uploads.remove(position);
    records.store_list(Key::Uploads, &uploads);
    Ok(upload)
}
