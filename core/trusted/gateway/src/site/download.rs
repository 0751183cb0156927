//! GET and HEAD. A long page goes out chunk by chunk, each voted on before it is sent.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use troika_https::budget;
use troika_operations::blobs::{BlobId, BlobOperation, CHUNK_BYTES};
use troika_operations::site::{
    PageBody, PageRole, ServedPage, SiteOperation, escape_path, system_time,
};
use troika_operations::{Response, ServiceError};

use super::compression::SharedGzipCache;
use super::read_ahead::read_ahead;
use crate::http::response::{self, ChunkStream, value, with_text};
use crate::http::{HttpResponse, Problem, Result};
use crate::node::Caller;
use crate::request::RequestContext;
use crate::request::conditions::{self, GZIP_SUFFIX};
use crate::site::ranges::{self, RequestedRanges, content_range};
use crate::site::{compression, listing};

/// A longer page would push everything else out of the cache.
const CACHED_PAGE_BYTES_MAX: u64 = 4 * 1024 * 1024;
/// Once a response has begun, it cannot tell the client to try again.
const CHUNK_ATTEMPTS: usize = 3;
const CHUNK: u64 = CHUNK_BYTES as u64;

pub async fn get(cache: &SharedGzipCache, context: &RequestContext<'_>) -> Result<HttpResponse> {
    match context.read(SiteOperation::Get(context.target.clone())).await? {
        Response::Page(served) if served.role == PageRole::Fallback && requests_a_file(context) => {
            Err(ServiceError::NotFound.into())
        }
        Response::Page(served) => serve(cache, context, &served),
        Response::Listable => Box::pin(listing::page(context)).await,
        Response::Folder => {
            let query =
                context.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let location = format!("{}/{query}", escape_path(&context.target.path));
            let response = response::text(StatusCode::MOVED_PERMANENTLY, "This is a folder.");
            with_text(response, header::LOCATION, location)
        }
        _ => Err(Problem::UNEXPECTED),
    }
}

/// Whether the site has something at the request's path, other than a fallback or an error page.
pub async fn has_page(context: &RequestContext<'_>) -> Result<bool> {
    match context.caller.read(SiteOperation::Get(context.target.clone())).await.answer {
        Ok(Response::Page(served)) => Ok(served.role == PageRole::Requested),
        Err(Problem(StatusCode::NOT_FOUND, _)) => Ok(false),
        answer => answer.map(|_| true),
    }
}

/// A request for a missing script or image must not get the fallback page.
fn requests_a_file(context: &RequestContext) -> bool {
    let has_extension =
        context.target.path.rsplit('/').next().is_some_and(|name| name.contains('.'));
    has_extension
        && !context.header(header::ACCEPT).is_some_and(|accepted| accepted.contains("text/html"))
}

fn serve(
    cache: &SharedGzipCache,
    context: &RequestContext,
    served: &ServedPage,
) -> Result<HttpResponse> {
    let ServedPage { page, modified, role, .. } = served;
    let wanted = match role {
        PageRole::NotFound => RequestedRanges::Whole,
        _ => ranges::requested(context, served),
    };
    let is_compressed = matches!(wanted, RequestedRanges::Whole)
        && compression::is_compressible(page)
        && compression::is_accepted(context);
    let mut headers = caching_headers(served, is_compressed)?;

    let (conditions, current) = (conditions::parse(context)?, Some((Some(page), *modified)));
    let is_unchanged = match conditions.if_none_match {
        Some(_) => conditions.matches_if_none_match(current),
        None => conditions::seconds(context, header::IF_MODIFIED_SINCE)
            .is_some_and(|since| modified / 1000 <= since),
    };
    let whole = |status| match is_compressed {
        true => compressed(cache, context, served, status),
        false => part(context, served, status, 0..page.length),
    };
    let mut response = match wanted {
        _ if *role == PageRole::NotFound => whole(StatusCode::NOT_FOUND)?,
        _ if !conditions.passes_if_match(current) => {
            return Err(ServiceError::PreconditionFailed.into());
        }
        _ if is_unchanged => response::whole(StatusCode::NOT_MODIFIED, ""),
        RequestedRanges::Whole => whole(StatusCode::OK)?,
        RequestedRanges::Parts(ranges) => parts(context, served, ranges)?,
        RequestedRanges::Unsatisfiable => {
            let why = "The page is shorter than that.";
            let response = response::text(StatusCode::RANGE_NOT_SATISFIABLE, why);
            return with_text(response, header::CONTENT_RANGE, format!("bytes */{}", page.length));
        }
    };
    if response.status() != StatusCode::NOT_MODIFIED && !headers.contains_key(header::CONTENT_TYPE)
    {
        headers.insert(header::CONTENT_TYPE, value(page.content_type.clone())?);
    }
    let of_the_body = std::mem::replace(response.headers_mut(), headers);
    response.headers_mut().extend(of_the_body);
    Ok(response)
}

fn caching_headers(served: &ServedPage, is_compressed: bool) -> Result<HeaderMap> {
    let (mut headers, fixed) = (HeaderMap::with_capacity(12), HeaderValue::from_static);
    // Unless a rule overrides this, browsers revalidate each time and never show a stale page.
    headers.insert(header::CACHE_CONTROL, fixed("no-cache"));
    for (name, text) in &served.headers {
        let name = HeaderName::try_from(name).map_err(|_| Problem::UNEXPECTED)?;
        headers.insert(name, value(text.clone())?);
    }
    if served.is_private {
        headers.insert(header::CACHE_CONTROL, fixed("private, no-cache"));
    }
    if compression::is_compressible(&served.page) {
        headers.append(header::VARY, fixed("Accept-Encoding"));
    }
    if served.role == PageRole::Fallback {
        headers.append(header::VARY, fixed("Accept"));
    }
    if served.role != PageRole::NotFound {
        let suffix = if is_compressed { GZIP_SUFFIX } else { "" };
        headers.insert(header::ETAG, value(["\"", &served.page.etag(), suffix, "\""].concat())?);
        let modified = httpdate::fmt_http_date(system_time(served.modified));
        headers.insert(header::LAST_MODIFIED, value(modified)?);
        headers.insert(header::ACCEPT_RANGES, fixed("bytes"));
    }
    Ok(headers)
}

fn compressed(
    cache: &SharedGzipCache,
    context: &RequestContext,
    served: &ServedPage,
    status: StatusCode,
) -> Result<HttpResponse> {
    let page = &served.page;

    let kept = cache.borrow_mut().get(page);
    let response = match (kept, &page.body) {
        (Some(kept), _) => response::whole(status, kept),
        (None, PageBody::Inline(body)) => {
            response::whole(status, compression::gzip(cache, page.digest, body)?)
        }
        (None, PageBody::Blob(_)) => {
            let plain = chunk_stream(context, served, 0..page.length);
            streamed(status, compression::gzip_stream(cache.clone(), page.digest, plain))?
        }
    };
    Ok(response::with(response, header::CONTENT_ENCODING, "gzip"))
}

fn part(
    context: &RequestContext,
    served: &ServedPage,
    status: StatusCode,
    range: Range<u64>,
) -> Result<HttpResponse> {
    let length = range.end - range.start;
    let mut response = match &served.page.body {
        _ if context.head.method == Method::HEAD => response::whole(status, ""),
        PageBody::Inline(body) => return Ok(response::whole(status, slice(body, range)?)),
        PageBody::Blob(_) => streamed(status, chunk_stream(context, served, range))?,
    };
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    Ok(response)
}

fn parts(
    context: &RequestContext,
    served: &ServedPage,
    ranges: Vec<Range<u64>>,
) -> Result<HttpResponse> {
    let (page, status) = (&served.page, StatusCode::PARTIAL_CONTENT);
    if let [range] = &ranges[..] {
        let response = part(context, served, status, range.clone())?;
        return with_text(response, header::CONTENT_RANGE, content_range(range, page.length));
    }
    // The digest is a safe boundary, because no page can contain its own digest.
    let (boundary, mut all) = (page.etag(), Vec::new());
    let text = |text: String| stream::iter([Ok(text.into())]).boxed_local();
    for range in ranges {
        let (content_type, content_range) =
            (&page.content_type, content_range(&range, page.length));
        all.push(text(format!("\r\n--{boundary}\r\nContent-Type: {content_type}\r\nContent-Range: {content_range}\r\n\r\n")));
        all.push(chunk_stream(context, served, range));
    }
    all.push(text(format!("\r\n--{boundary}--\r\n")));
    let response = streamed(status, stream::iter(all).flatten().boxed_local())?;
    with_text(response, header::CONTENT_TYPE, format!("multipart/byteranges; boundary={boundary}"))
}

/// Checks the client's memory budget first, while an error status can still be sent.
fn streamed(status: StatusCode, chunk_stream: ChunkStream) -> Result<HttpResponse> {
    budget::check(CHUNK_BYTES)?;
    Ok(response::streamed(status, chunk_stream))
}

fn chunk_stream(context: &RequestContext, served: &ServedPage, range: Range<u64>) -> ChunkStream {
    let blob = match &served.page.body {
        PageBody::Inline(body) => return stream::iter([slice(body, range)]).boxed_local(),
        PageBody::Blob(blob) => *blob,
    };
    // A private page's chunks are read with the token, so that revoking it ends the download.
    let credential = context.caller.credential.filter(|_| served.is_private);
    let caller = Caller { credential, ..context.caller.clone() };
    let (length, Range { start, end }) = (served.page.length, range);
    let fetch_chunk = move |index: u64| {
        let (caller, offset) = (caller.clone(), index * CHUNK);
        let wanted = start.saturating_sub(offset)..CHUNK.min(end - offset);
        async move { slice(&get_chunk(&caller, blob, length, index).await?, wanted) }
    };
    read_ahead((start / CHUNK..end.div_ceil(CHUNK)).map(fetch_chunk))
}

fn slice(bytes: &Bytes, range: Range<u64>) -> Result<Bytes> {
    let part = bytes.get(range.start as usize..range.end as usize).ok_or(Problem::UNEXPECTED)?;
    Ok(bytes.slice_ref(part))
}

/// `length` is that of the whole page.
async fn get_chunk(caller: &Caller, blob: BlobId, length: u64, index: u64) -> Result<Bytes> {
    let operation = BlobOperation::GetChunk { blob, index: index as u32 };
    let mut attempts = 0;
    loop {
        let _permit = caller.node.client.acquire_fetch_permit(CHUNK.min(length) as usize).await?;
        let answer = match length <= CACHED_PAGE_BYTES_MAX {
            true => caller.read(operation.clone()).await.answer,
            false => caller.order(operation.clone()).await,
        };
        attempts += 1;
        match answer {
            Ok(Response::Chunk(chunk)) => return Ok(chunk),
            Err(Problem(StatusCode::SERVICE_UNAVAILABLE, _)) if attempts < CHUNK_ATTEMPTS => {}
            other => return Err(other.err().unwrap_or(Problem::UNEXPECTED)),
        }
    }
}
