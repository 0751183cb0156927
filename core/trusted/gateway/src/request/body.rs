//! Reading a request's body.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use troika_https::budget::{self, OutOfMemoryError};

use crate::http::{Problem, Result, SHORT_BYTES};
use crate::request::RequestContext;

const LINGER: Duration = Duration::from_secs(5);

/// Dropping an unfinished body resets its HTTP/2 stream, and some clients then lose the error
/// response.
pub fn discard_rest(mut body: Incoming) {
    if !body.is_end_stream() {
        let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
        budget::spawn(timeout(LINGER, drain));
    }
}

/// Makes room in `buffer` for `more` bytes, if the client's memory budget allows it.
pub fn grow(buffer: &mut BytesMut, more: usize) -> Result<(), OutOfMemoryError> {
    if !buffer.try_reclaim(more) {
        if buffer.len() + more > SHORT_BYTES {
            budget::check(buffer.capacity().max(more))?;
        }
        buffer.reserve(more);
    }
    Ok(())
}

/// Reads until the body ends or `buffer` holds more than `bytes`.
pub async fn fill(
    context: &RequestContext<'_>,
    buffer: &mut BytesMut,
    body: &mut Incoming,
    bytes: usize,
) -> Result<()> {
    buffer.extend_from_slice(&context.take_body());
    let declared = body.size_hint().lower().min(bytes.saturating_sub(buffer.len()) as u64);
    grow(buffer, declared as usize)?;
    let idle_timeout = context.node.clients.idle_timeout();
    let stalled = |_| {
        let why = format!("The body stalled for {idle_timeout:?}.");
        Problem(StatusCode::REQUEST_TIMEOUT, why.into())
    };
    while buffer.len() <= bytes && !body.is_end_stream() {
        let Some(frame) = timeout(idle_timeout, body.frame()).await.map_err(stalled)? else {
            break;
        };
        let frame =
            frame.map_err(|_| Problem::bad_request("The body is cut short or badly framed."))?;
        let data = frame.into_data().unwrap_or_default();
        grow(buffer, data.len())?;
        buffer.extend_from_slice(&data);
    }
    Ok(())
}

pub async fn read_limited(
    context: &RequestContext<'_>,
    body: &mut Incoming,
    bytes_max: usize,
    too_large: impl FnOnce() -> Problem,
) -> Result<Bytes> {
    let mut buffer = BytesMut::new();
    let is_declared_too_large = body.size_hint().lower() > bytes_max as u64;
    if !is_declared_too_large {
        fill(context, &mut buffer, body, bytes_max).await?;
    }
    match is_declared_too_large || buffer.len() > bytes_max {
        true => Err(too_large()),
        false => Ok(buffer.freeze()),
    }
}

/// Some editors begin a file with a byte order mark.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
        .map_err(|error| Problem::bad_request(format!("The JSON is refused: {error}.")))
}

pub async fn read_all(
    context: &RequestContext<'_>,
    body: &mut Incoming,
    kib_max: usize,
) -> Result<Bytes> {
    let too_large = || {
        let why = format!("This request's body can have at most {kib_max} KiB.");
        Problem(StatusCode::PAYLOAD_TOO_LARGE, why.into())
    };
    read_limited(context, body, kib_max * 1024, too_large).await
}
