//! Reading a request's body.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use serde::de::DeserializeOwned;
use tokio::task::spawn_local;
use tokio::time::timeout;
use troika_https::Share;
use troika_wire::site::CHUNK_BYTES;

use crate::problem::Problem;
use crate::visit::Visit;

/// A body up to this long takes too little memory to be counted.
pub const SHORT_BYTES: usize = 16 * 1024;
const LINGER: Duration = Duration::from_secs(5);

/// Dropping an unfinished body resets its HTTP/2 stream, and some clients then lose the refusal.
pub fn discard_rest(mut body: Incoming) {
    if !body.is_end_stream() {
        spawn_local(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}

/// Reads until the body ends or `buffer` holds more than `bytes`.
pub async fn fill(
    visit: &Visit<'_>,
    buffer: &mut BytesMut,
    body: &mut Incoming,
    bytes: usize,
) -> Result<(), Problem> {
    buffer.extend_from_slice(&visit.take_body());
    let patience = visit.node.clients.idle_timeout();
    let stalled = |_| {
        Problem(StatusCode::REQUEST_TIMEOUT, format!("The body stalled for {patience:?}.").into())
    };
    while buffer.len() <= bytes && !body.is_end_stream() {
        let Some(frame) = timeout(patience, body.frame()).await.map_err(stalled)? else { break };
        let frame =
            frame.map_err(|_| Problem::bad_request("The body is cut short or badly framed."))?;
        buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Ok(())
}

/// With a share of this node's memory for each chunk's worth.
pub async fn counted(
    visit: &Visit<'_>,
    body: &mut Incoming,
    bytes_max: usize,
    too_large: Problem,
) -> Result<(Bytes, Vec<Share>), Problem> {
    if body.size_hint().lower() > bytes_max as u64 {
        return Err(too_large);
    }
    let (mut buffer, mut shares, mut room) = (BytesMut::new(), Vec::new(), SHORT_BYTES);
    loop {
        fill(visit, &mut buffer, body, room).await?;
        match buffer.len() {
            length if length > bytes_max => return Err(too_large),
            length if length <= room => return Ok((buffer.freeze(), shares)),
            _ => shares.push(visit.node.admit_transfer(visit.client)?),
        }
        room = shares.len() * CHUNK_BYTES;
    }
}

/// Some editors begin a file with a byte order mark.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
        .map_err(|error| Problem::bad_request(format!("The JSON is refused: {error}.")))
}

pub async fn whole(
    visit: &Visit<'_>,
    body: &mut Incoming,
    kib_max: usize,
) -> Result<Bytes, Problem> {
    let (mut buffer, bytes_max) = (BytesMut::new(), kib_max * 1024);
    let is_declared_too_large = body.size_hint().lower() > bytes_max as u64;
    if !is_declared_too_large {
        fill(visit, &mut buffer, body, bytes_max).await?;
    }
    if is_declared_too_large || buffer.len() > bytes_max {
        let why = format!("This request's body can have at most {kib_max} KiB.");
        return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, why.into()));
    }
    Ok(buffer.freeze())
}
