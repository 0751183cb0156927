//! PUT. A long body is staged chunk by chunk, and becomes the page only when all of it is there.

use bytes::{Bytes, BytesMut};
use hyper::body::{Body, Incoming};
use hyper::{StatusCode, header};
use troika_operations::site::{
    Answer, BlobId, CHUNK_BYTES, Change, Content, Operation, PAGE_BYTES_MAX, Refusal, etag,
};
use troika_wire::StreamDigest;

use crate::body::{SHORT_BYTES, fill};
use crate::content_type;
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::response::{self, Response};
use crate::staged::Staged;

pub async fn put(visit: &RequestContext<'_>, body: &mut Incoming) -> Result<Response, Problem> {
    visit.require_writer().await?;
    refuse_early(visit, body.size_hint().lower()).await?;
    let is_short = body.size_hint().upper().is_some_and(|length| length < SHORT_BYTES as u64);

    let (mut buffer, mut digest) = (BytesMut::new(), StreamDigest::default());
    fill(visit, &mut buffer, body, CHUNK_BYTES).await?;
    let content_type = content_type::choose(
        visit.head.headers.get(header::CONTENT_TYPE),
        &visit.target.path,
        &buffer,
    )?;
    let mut staged = Staged::new(visit.node);
    while buffer.len() > CHUNK_BYTES {
        let chunk = buffer.split_to(CHUNK_BYTES).freeze();
        digest.add(&chunk);
        staged.blob = Some(stage(visit, staged.blob, chunk).await?);
        fill(visit, &mut buffer, body, CHUNK_BYTES).await?;
    }
    digest.add(&buffer);
    let digest = digest.finish();

    let (etag, tail) = (etag(digest, &content_type), buffer.freeze());
    let _turn = if is_short { None } else { Some(visit.node.turn_for_chunk(tail.len()).await) };
    let content = Content { content_type, digest, blob: staged.blob, tail: tail.clone() };
    let write = visit.write_of(Change::Put(content))?;
    let once = visit.once_in_site(&(&write.conditions, &etag)).await?;
    if staged.blob.is_none() {
        // In case the path is an app's.
        visit.put_back(tail);
    }
    let answer = visit.order(&Operation::Write(write), once).await?;
    // A retry gets the first attempt's reply, and its own chunks are left over.
    staged.blob.take_if(|_| once.is_none());
    let mut response = response::written(answer == Answer::Created);
    response.headers_mut().insert(header::ETAG, response::value(format!("\"{etag}\""))?);
    Ok(response)
}

async fn stage(
    visit: &RequestContext<'_>,
    blob: Option<BlobId>,
    chunk: Bytes,
) -> Result<BlobId, Problem> {
    let _turn = visit.node.turn_for_chunk(chunk.len()).await;
    match visit.order(&Operation::Stage { blob, chunk }, None).await? {
        Answer::Staged(blob) => Ok(blob),
        _ => Err(Problem::UNEXPECTED),
    }
}

/// Before the body is read, so a client that sent `Expect: 100-continue` never sends it.
async fn refuse_early(visit: &RequestContext<'_>, length: u64) -> Result<(), Problem> {
    if visit.target.path.ends_with('/') {
        return Err(Problem::bad_request(
            "A page's name cannot end in a slash. Store index.html there.",
        ));
    }
    if visit.header(header::CONTENT_RANGE).is_some() {
        return Err(Problem::bad_request(
            "A PUT replaces the whole page, and takes no Content-Range.",
        ));
    }
    if visit.header(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Send the page without Content-Encoding.",
        ));
    }
    if length > PAGE_BYTES_MAX {
        return Err(Refusal::PageTooLarge.into());
    }
    // A retry would fail the conditions that its first attempt met.
    if length > CHUNK_BYTES as u64 && visit.once(&())?.is_none() {
        let empty = visit.write_of(Change::Put(Content::whole("", Bytes::new())))?;
        visit.order(&Operation::Rehearse(empty, length), None).await?;
    }
    Ok(())
}
