//! The blob service: stores data in chunks, for long pages and for long requests to any service.
//!
//! A page's blob is shared by its copies. It is kept for a while after its last page is deleted, for
//! downloads in progress.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_operations::app::CODE_BYTES_MAX;
use troika_operations::auth::Access;
use troika_operations::blobs::{
    BlobId, BlobOperation, BlobPurpose, CHUNK_BYTES, Payload, StagedValue,
};
use troika_operations::kv::KvError;
use troika_operations::site::{Content, PAGE_BYTES_MAX, Page, PageBody};
use troika_operations::{Response, ServiceError, ServiceLimit};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::decode_prefix;

use crate::auth::Requester;
use crate::storage::clock::{self, Deadline};
use crate::storage::{Key, WriteBatch, disks};
use crate::{Result, ensure};

const INLINE_BYTES_MAX: usize = 16 * 1024;
const UPLOADS_MAX: usize = 1024;
/// The longest request, an app's code, with room for the names of its modules.
const REQUEST_CHUNKS_MAX: u32 = (CODE_BYTES_MAX / CHUNK_BYTES) as u32 + 2;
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

/// The blobs that are being staged, the idlest first.
type Uploads = Vec<(Chunks, Deadline)>;

impl Chunks {
    fn add(
        &mut self,
        batch: &mut WriteBatch,
        purpose: BlobPurpose,
        index: Option<u32>,
        chunk: Bytes,
    ) -> Result<()> {
        let index = index.unwrap_or((self.bytes / CHUNK_BYTES as u64) as u32);
        self.bytes += chunk.len() as u64;
        if purpose == BlobPurpose::Page {
            batch.space_usage().used_bytes += chunk.len() as u64;
        } else if index >= REQUEST_CHUNKS_MAX {
            return Err(ServiceError::Malformed);
        }
        if !chunk.is_empty() {
            batch.store_bytes(Key::Chunk(self.id, index), chunk);
        }
        ensure(self.bytes <= PAGE_BYTES_MAX, ServiceError::PageTooLarge)
    }

    fn free(self, batch: &mut WriteBatch) {
        batch.delete_range(&Key::Chunk(self.id, 0).until(Key::Chunk(self.id, u32::MAX)));
    }
}

pub fn execute(
    batch: &mut WriteBatch,
    caller: Requester,
    operation: BlobOperation,
) -> Result<Response> {
    match operation {
        BlobOperation::GetChunk { blob, index } => {
            if caller.credential.is_some() {
                caller.grant(batch, Access::Read)?;
            }
            let chunk = batch.load_bytes(Key::Chunk(blob, index));
            chunk.map(Response::Chunk).ok_or(ServiceError::Expired)
        }
        BlobOperation::Stage { purpose, blob, index, chunk } => {
            // Requests to apps need no token. Troxy limits how many of those it stages.
            if purpose == BlobPurpose::Page || caller.credential.is_some() {
                caller.grant(batch, Access::Write)?;
            }
            stage(batch, purpose, blob, index, chunk).map(Response::Staged)
        }
        // No token is needed: only the Troxy that staged the chunks sends this, and its client's
        // token may have been revoked.
        BlobOperation::Abandon { purpose, blob } => {
            abandon(batch, purpose, blob).map(|()| Response::Done)
        }
    }
}

pub fn stage(
    batch: &mut WriteBatch,
    purpose: BlobPurpose,
    id: Option<BlobId>,
    index: Option<u32>,
    chunk: Bytes,
) -> Result<BlobId> {
    ensure(chunk.len() == CHUNK_BYTES, ServiceError::Malformed)?;
    let mut upload = take_upload(batch, purpose, id)?;
    upload.add(batch, purpose, index, chunk)?;
    let mut uploads: Uploads = batch.load_or_default(uploads_key(purpose));
    ensure(uploads.len() != UPLOADS_MAX, ServiceError::TooMany(ServiceLimit::Uploads))?;
    uploads.push((upload, Deadline::after(batch, UPLOAD_IDLE_MS)));
    batch.store_list(uploads_key(purpose), &uploads);
    Ok(upload.id)
}

fn abandon(batch: &mut WriteBatch, purpose: BlobPurpose, id: BlobId) -> Result<()> {
    let upload = take_upload(batch, purpose, Some(id))?;
    if purpose == BlobPurpose::Page {
        batch.space_usage().used_bytes -= upload.bytes;
    }
    upload.free(batch);
    Ok(())
}

/// The staged chunks followed by `tail`, or `None` if the chunks have expired.
fn join(batch: &mut WriteBatch, blob: BlobId, chunks: u32, tail: &Bytes) -> Option<Vec<u8>> {
    let chunks =
        (0..chunks.min(REQUEST_CHUNKS_MAX)).map(|index| batch.load_bytes(Key::Chunk(blob, index)));
    Some(chunks.chain([Some(tail.clone())]).collect::<Option<Vec<_>>>()?.concat())
}

pub fn read_payload(batch: &mut WriteBatch, payload: &Payload) -> Result<Bytes> {
    let Some(blob) = payload.blob else { return Ok(payload.tail.clone()) };
    let mut bytes =
        join(batch, blob, payload.chunks, &payload.tail).ok_or(ServiceError::Expired)?;
    bytes.truncate(payload.length as usize);
    Ok(bytes.into())
}

pub fn read_value<T: DeserializeOwned>(
    batch: &mut WriteBatch,
    staged: &StagedValue,
) -> Result<T, KvError> {
    let bytes = join(batch, staged.blob, staged.chunks, &staged.tail).ok_or(KvError::Expired)?;
    decode_prefix(&bytes).map(|(value, _padding)| value).or(Err(KvError::Malformed))
}

pub fn make_page(batch: &mut WriteBatch, content: Content) -> Result<Page> {
    let Content { content_type, digest, blob, tail } = content;
    ensure(tail.len() <= CHUNK_BYTES, ServiceError::Malformed)?;
    if blob.is_none() && tail.len() <= INLINE_BYTES_MAX {
        let length = tail.len() as u64;
        return Ok(Page { content_type, length, digest, body: PageBody::Inline(tail) });
    }
    let mut chunks = take_upload(batch, BlobPurpose::Page, blob)?;
    chunks.add(batch, BlobPurpose::Page, None, tail)?;
    batch.store(Key::Blob(chunks.id), &1u64);
    Ok(Page { content_type, length: chunks.bytes, digest, body: PageBody::Blob(chunks.id) })
}

/// Increments the reference count of the page's blob.
pub fn share(batch: &mut WriteBatch, page: &Page) {
    if let PageBody::Blob(id) = page.body {
        let pages: u64 = batch.load_or_default(Key::Blob(id));
        batch.store(Key::Blob(id), &(pages + 1));
    }
}

pub fn release(batch: &mut WriteBatch, page: &Page) {
    let (PageBody::Blob(id), bytes) = (&page.body, page.length) else { return };
    if let pages @ 2.. = batch.load_or_default::<u64>(Key::Blob(*id)) {
        return batch.store(Key::Blob(*id), &(pages - 1));
    }
    batch.delete(Key::Blob(*id));
    let expires = clock::deadline(batch, RETIRED_MS_MIN + bytes / SLOW_BYTES_PER_MS);
    let usage = batch.space_usage();
    usage.used_bytes -= bytes;
    usage.retired_bytes += bytes;
    let index = usage.retired.end;
    usage.retired.end += 1;
    batch.store(Key::Retired(index), &(Chunks { id: *id, bytes }, expires));
    // Enough to keep up with the writes. Maintenance frees the rest.
    for _ in 0..2 {
        if batch.space_usage().retired_bytes > RETIRED_BYTES_MAX {
            free_oldest_retired(batch);
        }
    }
}

pub fn free_retired(batch: &mut WriteBatch) {
    let end = batch.begin_pass();
    while free_oldest_retired(batch) && !batch.is_pass_over(end) {}
}

/// Returns whether a blob was freed.
fn free_oldest_retired(batch: &mut WriteBatch) -> bool {
    let Some(index) = batch.space_usage().retired.clone().next() else { return false };
    let now = clock::now(batch);
    let is_over_limit =
        batch.space_usage().retired_bytes > RETIRED_BYTES_MAX || disks::is_nearly_full(batch);
    let oldest = batch.load::<(Chunks, UnixMs)>(Key::Retired(index));
    let Some((oldest, _)) = oldest.filter(|(_, expires)| is_over_limit || now >= *expires) else {
        return false;
    };
    batch.delete(Key::Retired(index));
    batch.space_usage().retired.start += 1;
    batch.space_usage().retired_bytes -= oldest.bytes;
    oldest.free(batch);
    true
}

pub fn drop_idlest_uploads(batch: &mut WriteBatch) {
    for purpose in [BlobPurpose::Page, BlobPurpose::Request] {
        let now = clock::now(batch);
        let mut uploads: Uploads = batch.load_or_default(uploads_key(purpose));
        if uploads.iter_mut().fold(false, |changed, (_, it)| it.advance(now) | changed) {
            batch.store_list(uploads_key(purpose), &uploads);
        }
        if let Some((idlest, _)) = uploads.first().filter(|(_, deadline)| deadline.is_over(now)) {
            abandon(batch, purpose, idlest.id).ok();
        }
    }
}

/// Removes an upload from the list and returns it, or begins a new one.
fn take_upload(batch: &mut WriteBatch, purpose: BlobPurpose, id: Option<BlobId>) -> Result<Chunks> {
    let Some(id) = id else { return Ok(Chunks { id: batch.new_id(), bytes: 0 }) };
    let mut uploads: Uploads = batch.load_or_default(uploads_key(purpose));
    let position = uploads.iter().position(|(upload, _)| upload.id == id);
    let (upload, _) = uploads.remove(position.ok_or(ServiceError::Expired)?);
    batch.store_list(uploads_key(purpose), &uploads);
    Ok(upload)
}

fn uploads_key(purpose: BlobPurpose) -> Key<'static> {
    if purpose == BlobPurpose::Page { Key::Uploads } else { Key::StagedRequests }
}
