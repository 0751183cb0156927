//! PUT. A long body is staged chunk by chunk, and becomes the page only when all of it is there.

use bytes::{Bytes, BytesMut};
use futures_util::{TryStreamExt, stream};
use hyper::body::{Body, Incoming};
use hyper::{StatusCode, header};
use troika_operations::blobs::{BlobPurpose, CHUNK_BYTES};
use troika_operations::site::{Content, PAGE_BYTES_MAX, ResourceChange, SiteOperation, etag};
use troika_operations::{Response, ServiceError};
use troika_wire::StreamDigest;

use crate::http::{HttpResponse, Problem, Result, SHORT_BYTES, require, response};
use crate::node::staged::StagedBlob;
use crate::request::RequestContext;
use crate::request::body::fill;
use crate::site::content_type;

pub async fn put(context: &RequestContext<'_>, body: &mut Incoming) -> Result<HttpResponse> {
    context.require_writer().await?;
    reject_early(context, body.size_hint().lower()).await?;
    let is_short = body.size_hint().upper().is_some_and(|length| length < SHORT_BYTES as u64);

    let (mut buffer, mut digest) = (BytesMut::new(), StreamDigest::default());
    fill(context, &mut buffer, body, CHUNK_BYTES).await?;
    let declared = context.head.headers.get(header::CONTENT_TYPE);
    let content_type = content_type::choose(declared, &context.target.path, &buffer)?;
    let mut staged = StagedBlob::new(&context.caller, BlobPurpose::Page);
    if buffer.len() > CHUNK_BYTES {
        let chunks = stream::try_unfold((&mut buffer, body), async |(buffer, body)| {
            fill(context, buffer, body, CHUNK_BYTES).await?;
            let chunk = (buffer.len() > CHUNK_BYTES).then(|| buffer.split_to(CHUNK_BYTES).freeze());
            Ok(chunk.map(|chunk| (chunk, (buffer, body))))
        });
        Box::pin(staged.fill(chunks.inspect_ok(|chunk| digest.add(chunk)))).await?;
    }
    digest.add(&buffer);
    let digest = digest.finish();

    let (etag, tail) = (etag(digest, &content_type), buffer.freeze());
    let client = &context.node.client;
    let _permit = if is_short { None } else { Some(client.acquire_chunk_permit(tail.len()).await) };
    let content = Content { content_type, digest, blob: staged.blob, tail: tail.clone() };
    let write = context.new_write(ResourceChange::Put(content))?;
    let idempotency_key = context.site_idempotency_key(&(&write.conditions, &etag)).await?;
    if staged.blob.is_none() {
        // The request may have to be rerouted to an app.
        context.put_back(tail);
    }
    let answer = context.order(SiteOperation::Write(write), idempotency_key).await?;
    // A retry gets the first attempt's reply, so its own chunks may be unused and must be
    // abandoned.
    staged.blob.take_if(|_| idempotency_key.is_none());
    let response = response::written(answer == Response::Created);
    response::with_text(response, header::ETAG, format!("\"{etag}\""))
}

/// Runs before the body is read, so a client that sent `Expect: 100-continue` never sends it.
async fn reject_early(context: &RequestContext<'_>, length: u64) -> Result<()> {
    let is_folder = context.target.path.ends_with('/');
    require(!is_folder, "A page's name cannot end in a slash. Store index.html there.")?;
    let is_whole = context.header(header::CONTENT_RANGE).is_none();
    require(is_whole, "A PUT replaces the whole page, and takes no Content-Range.")?;
    if context.header(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        let why = "Send the page without Content-Encoding.";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    }
    if length > PAGE_BYTES_MAX {
        return Err(ServiceError::PageTooLarge.into());
    }
    // A retry would fail the conditions that its first attempt met.
    if length > CHUNK_BYTES as u64 && context.idempotency_key(&())?.is_none() {
        let empty = context.new_write(ResourceChange::Put(Content::whole("", Bytes::new())))?;
        context.order(SiteOperation::DryRun(empty, length), None).await?;
    }
    Ok(())
}
