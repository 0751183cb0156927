//! GET and HEAD. A long page goes out chunk by chunk, each voted on before it is sent.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use troika_https::budget;
use troika_operations::site::{
    Answer, BlobId, Body, CHUNK_BYTES, Operation, Refusal, Role, Served,
};
use troika_wire::envelope::Credential;

use crate::conditions::{self, GZIP_SUFFIX};
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::ranges::{self, Wanted};
use crate::response::{self, Pieces, Response, value};
use crate::{GatewayState, compression, listing, path};

/// A longer page would push everything else out of the cache.
const CACHED_PAGE_BYTES_MAX: u64 = 4 * 1024 * 1024;
/// Once a response has begun, it cannot tell the client to try again.
const CHUNK_ATTEMPTS: usize = 3;
const CHUNK: u64 = CHUNK_BYTES as u64;

pub async fn get(visit: &RequestContext<'_>) -> Result<Response, Problem> {
    match visit.read(&Operation::Get(visit.target.clone())).await? {
        Answer::Page(served) if served.role == Role::Fallback && seeks_a_file(visit) => {
            Err(Refusal::NotFound.into())
        }
        Answer::Page(served) => serve(visit, &served),
        Answer::Listable => Box::pin(listing::page(visit)).await,
        Answer::Folder => {
            let query = visit.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let location = value(format!("{}/{query}", path::escape(&visit.target.path)))?;
            let mut response = response::text(StatusCode::MOVED_PERMANENTLY, "This is a folder.");
            response.headers_mut().insert(header::LOCATION, location);
            Ok(response)
        }
        _ => Err(Problem::UNEXPECTED),
    }
}

/// A missing script or image must not get an app's page in its place.
fn seeks_a_file(visit: &RequestContext) -> bool {
    let has_extension = visit.target.path.rsplit('/').next().is_some_and(|name| name.contains('.'));
    has_extension
        && !visit.header(header::ACCEPT).is_some_and(|accepted| accepted.contains("text/html"))
}

fn serve(visit: &RequestContext, served: &Served) -> Result<Response, Problem> {
    let Served { page, modified, role, .. } = served;
    let wanted =
        if *role == Role::NotFound { Wanted::Whole } else { ranges::wanted(visit, served) };
    let is_compressed = matches!(wanted, Wanted::Whole)
        && compression::suits(page)
        && compression::is_accepted(visit);
    let mut headers = caching_headers(served, is_compressed)?;

    let (conditions, current) = (conditions::of(visit)?, Some((Some(page), *modified)));
    let is_unchanged = match conditions.if_none_match {
        Some(_) => conditions.is_known(current),
        None => conditions::seconds(visit, header::IF_MODIFIED_SINCE)
            .is_some_and(|since| modified / 1000 <= since),
    };
    let mut response = match wanted {
        _ if *role == Role::NotFound => {
            whole_page(visit, served, StatusCode::NOT_FOUND, is_compressed)?
        }
        _ if !conditions.is_as_expected(current) => return Err(Refusal::PreconditionFailed.into()),
        _ if is_unchanged => response::whole(StatusCode::NOT_MODIFIED, ""),
        Wanted::Whole => whole_page(visit, served, StatusCode::OK, is_compressed)?,
        Wanted::Parts(ranges) => parts(visit, served, ranges)?,
        Wanted::Unsatisfiable => {
            let mut response =
                response::text(StatusCode::RANGE_NOT_SATISFIABLE, "The page is shorter than that.");
            response
                .headers_mut()
                .insert(header::CONTENT_RANGE, value(format!("bytes */{}", page.length))?);
            return Ok(response);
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

fn caching_headers(served: &Served, is_compressed: bool) -> Result<HeaderMap, Problem> {
    let (mut headers, fixed) = (HeaderMap::with_capacity(12), HeaderValue::from_static);
    // Unless a rule says otherwise a browser asks each time, and so never shows a stale page.
    headers.insert(header::CACHE_CONTROL, fixed("no-cache"));
    for (name, text) in &served.headers {
        headers.insert(
            HeaderName::try_from(name).map_err(|_| Problem::UNEXPECTED)?,
            value(text.clone())?,
        );
    }
    if served.is_private {
        headers.insert(header::CACHE_CONTROL, fixed("private, no-cache"));
    }
    if compression::suits(&served.page) {
        headers.append(header::VARY, fixed("Accept-Encoding"));
    }
    if served.role == Role::Fallback {
        headers.append(header::VARY, fixed("Accept"));
    }
    if served.role != Role::NotFound {
        let suffix = if is_compressed { GZIP_SUFFIX } else { "" };
        headers.insert(header::ETAG, value(["\"", &served.page.etag(), suffix, "\""].concat())?);
        headers.insert(
            header::LAST_MODIFIED,
            value(httpdate::fmt_http_date(conditions::time(served.modified)))?,
        );
        headers.insert(header::ACCEPT_RANGES, fixed("bytes"));
    }
    Ok(headers)
}

fn whole_page(
    visit: &RequestContext,
    served: &Served,
    status: StatusCode,
    is_compressed: bool,
) -> Result<Response, Problem> {
    let (node, page) = (visit.node, &served.page);
    if !is_compressed {
        return part(visit, served, status, 0..page.length);
    }
    let kept = node.compressed.borrow_mut().get(page);
    let response = match (kept, &page.body) {
        (Some(kept), _) => response::whole(status, kept),
        (None, Body::Inline(body)) => {
            response::whole(status, compression::gzip(node, page.digest, body)?)
        }
        (None, Body::Blob(_)) => {
            let pieces = compression::gzip_pieces(
                node.clone(),
                page.digest,
                pieces(visit, served, 0..page.length),
            );
            streamed(status, pieces)?
        }
    };
    Ok(response::with(response, header::CONTENT_ENCODING, "gzip"))
}

fn part(
    visit: &RequestContext,
    served: &Served,
    status: StatusCode,
    range: Range<u64>,
) -> Result<Response, Problem> {
    let length = range.end - range.start;
    let mut response = match &served.page.body {
        _ if visit.head.method == Method::HEAD => response::whole(status, ""),
        Body::Inline(body) => return Ok(response::whole(status, slice(body, range)?)),
        Body::Blob(_) => streamed(status, pieces(visit, served, range))?,
    };
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    Ok(response)
}

fn parts(
    visit: &RequestContext,
    served: &Served,
    ranges: Vec<Range<u64>>,
) -> Result<Response, Problem> {
    let (page, status) = (&served.page, StatusCode::PARTIAL_CONTENT);
    if let [range] = &ranges[..] {
        let mut response = part(visit, served, status, range.clone())?;
        response
            .headers_mut()
            .insert(header::CONTENT_RANGE, value(ranges::content_range(range, page.length))?);
        return Ok(response);
    }
    // No page can hold its own digest.
    let (boundary, mut all) = (page.etag(), Vec::new());
    let text = |text: String| stream::iter([Ok(text.into())]).boxed_local();
    for range in ranges {
        let (content_type, content_range) =
            (&page.content_type, ranges::content_range(&range, page.length));
        all.push(text(format!("\r\n--{boundary}\r\nContent-Type: {content_type}\r\nContent-Range: {content_range}\r\n\r\n")));
        all.push(pieces(visit, served, range));
    }
    all.push(text(format!("\r\n--{boundary}--\r\n")));
    let mut response = streamed(status, stream::iter(all).flatten().boxed_local())?;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, value(format!("multipart/byteranges; boundary={boundary}"))?);
    Ok(response)
}

/// A client that has no room for a chunk is told so while it still can be.
fn streamed(status: StatusCode, pieces: Pieces) -> Result<Response, Problem> {
    budget::check(CHUNK_BYTES)?;
    Ok(response::streamed(status, pieces))
}

fn pieces(visit: &RequestContext, served: &Served, range: Range<u64>) -> Pieces {
    let blob = match &served.page.body {
        Body::Inline(body) => return stream::iter([slice(body, range)]).boxed_local(),
        Body::Blob(blob) => *blob,
    };
    let credential = visit.credential.filter(|_| served.is_private);
    let source =
        Rc::new(Source { node: visit.node.clone(), credential, blob, length: served.page.length });
    let Range { start, end } = range;
    let piece = move |index: u64| {
        let (source, offset) = (source.clone(), index * CHUNK);
        async move {
            slice(
                &source.chunk(index).await?,
                start.saturating_sub(offset)..CHUNK.min(end - offset),
            )
        }
    };
    stream::iter(start / CHUNK..end.div_ceil(CHUNK)).then(piece).boxed_local()
}

fn slice(bytes: &Bytes, range: Range<u64>) -> Result<Bytes, Problem> {
    let part = bytes.get(range.start as usize..range.end as usize).ok_or(Problem::UNEXPECTED)?;
    Ok(bytes.slice_ref(part))
}

struct Source {
    node: Rc<GatewayState>,
    /// For a private page, so that revoking its token ends the download.
    credential: Option<Credential>,
    blob: BlobId,
    length: u64,
}

impl Source {
    async fn chunk(&self, index: u64) -> Result<Bytes, Problem> {
        let (client, operation) =
            (&self.node.client, Operation::GetChunk { blob: self.blob, index: index as u32 });
        let mut attempts = 0;
        loop {
            let _turn = self.node.turn_to_fetch(CHUNK.min(self.length) as usize).await?;
            let answer = match self.length <= CACHED_PAGE_BYTES_MAX {
                true => client.read(self.credential, &operation).await.answer,
                false => client.order(self.credential, &operation).await,
            };
            attempts += 1;
            match answer {
                Ok(Answer::Chunk(chunk)) => return Ok(chunk),
                Err(Problem(StatusCode::SERVICE_UNAVAILABLE, _)) if attempts < CHUNK_ATTEMPTS => {}
                other => return Err(other.err().unwrap_or(Problem::UNEXPECTED)),
            }
        }
    }
}
