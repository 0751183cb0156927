//! From an app's voted response to the one that is sent.

use futures_util::stream;
use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use troika_wire::app::Ran;
use troika_wire::site::CHUNK_BYTES;

use crate::body::SHORT_BYTES;
use crate::problem::Problem;
use crate::response::{self, Response, value};
use crate::visit::Visit;

const NODE: HeaderName = HeaderName::from_static("troika-node");
/// These say how a body is framed or how it came, so an app could only make them wrong.
const OWN_HEADERS: [&str; 9] = [
    "cache-status",
    "connection",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn respond(visit: &Visit, Ran { response: voted, read, .. }: Ran) -> Result<Response, Problem> {
    let status = StatusCode::from_u16(voted.status).map_err(|_| Problem::UNEXPECTED)?;
    let mut response = with_body(visit, status, voted.body)?;
    let headers = response.headers_mut();
    for (name, text) in voted.headers {
        if !OWN_HEADERS.contains(&name.as_str()) {
            let name = HeaderName::try_from(name).map_err(|_| Problem::UNEXPECTED)?;
            headers.append(name, value(text)?);
        }
    }
    // The same care for the caches beyond this one.
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    if visit.head.method.is_safe()
        && !read.0.is_empty()
        && let Ok(names) = value(read.0.join(", "))
    {
        headers.append(header::VARY, names);
    }
    headers.insert(NODE, u16::from(visit.node.node.0).into());
    Ok(response)
}

/// A long body holds shares of this node's memory for as long as its client takes.
fn with_body(visit: &Visit, status: StatusCode, body: bytes::Bytes) -> Result<Response, Problem> {
    let length = body.len();
    if length <= SHORT_BYTES {
        return Ok(response::whole(status, body));
    }
    let admit = |_| visit.node.admit_transfer(visit.client);
    let shares = (0..length.div_ceil(CHUNK_BYTES)).map(admit).collect::<Result<Vec<_>, _>>()?;
    let piece = move |start| Ok(body.slice(start..length.min(start + SHORT_BYTES)));
    let pieces = stream::iter((0..length).step_by(SHORT_BYTES).map(piece));
    let mut response = response::streamed(status, shares, pieces);
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    Ok(response)
}
