//! The two framings of the same messages: gRPC, and the JSON gateway's.

use std::io::Read;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use flate2::bufread::GzDecoder;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{Either, StreamBody};
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use troika_operations::kv::{KvError, REQUEST_BYTES_MAX};

use super::call::check_memory;
use super::encoding::EtcdResponse;
use super::error::{EtcdError, Result};
use super::writer::{MessageWriter, SLICE_BYTES};
use crate::http::{HttpResponse, response};
use crate::node::metrics::traffic::FailureStatus;

pub const PREFIX_BYTES: usize = 5;
/// Allows for base64, which adds a third, and for field names.
pub const JSON_BYTES_MAX: usize = 2 * REQUEST_BYTES_MAX;
/// A few bytes of JSON can take hundreds in memory. The largest valid transaction has fewer values.
const JSON_VALUES_MAX: usize = 100_000;
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_OK: HeaderValue = HeaderValue::from_static("0");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Validates a protobuf message before it is decoded.
pub type Precheck = fn(&[u8]) -> Result<()>;

pub trait EtcdMessage: prost::Message + Default + Serialize + DeserializeOwned + 'static {}
impl<T: prost::Message + Default + Serialize + DeserializeOwned + 'static> EtcdMessage for T {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Grpc,
    Json,
}

impl Framing {
    /// Takes the first message out of `buffer`, if all of it is there. It may decompress to
    /// `bytes_max`. After an error for a longer one, it is still in the buffer.
    pub fn decode_next<M: EtcdMessage>(
        self,
        buffer: &mut BytesMut,
        precheck: Precheck,
        bytes_max: usize,
    ) -> Result<Option<M>> {
        match self {
            Self::Grpc => decode_grpc(buffer, precheck, bytes_max),
            Self::Json => decode_json(buffer),
        }
    }

    pub fn respond(self, message: impl EtcdResponse, idle_timeout: Duration) -> HttpResponse {
        match self {
            _ if message.encoded_len() > SLICE_BYTES => {
                let chunks = self.chunks(message, false);
                self.stream(MessageWriter::open(idle_timeout, async move |writer| {
                    writer.send(chunks).await
                }))
            }
            Self::Grpc => {
                self.with_final_frame(stream::iter([Ok(self.frame(&message, false).into())]))
            }
            Self::Json => {
                self.with_content_type(response::whole(StatusCode::OK, self.frame(&message, false)))
            }
        }
    }

    pub fn reject(self, error: &EtcdError) -> HttpResponse {
        let mut response = self.with_content_type(match self {
            Self::Grpc => {
                let mut response = response::whole(StatusCode::OK, "");
                *response.headers_mut() = grpc_status(Some(error));
                response
            }
            Self::Json => response::whole(error.status(), format!("{}\n", json_status(error))),
        });
        let counted = FailureStatus::default();
        counted.set(error.counted_status());
        response.extensions_mut().insert(counted);
        response
    }

    /// The stream ends at the first error.
    pub fn stream(self, frames: impl Stream<Item = Result<Bytes>> + 'static) -> HttpResponse {
        let counted = FailureStatus::default();
        let noted = counted.clone();
        let frames = frames.inspect_err(move |error| noted.set(error.counted_status()));
        let mut response = self.with_final_frame(frames);
        response.extensions_mut().insert(counted);
        response
    }

    fn with_final_frame(self, frames: impl Stream<Item = Result<Bytes>> + 'static) -> HttpResponse {
        let frames = stream::unfold(Some(frames.boxed_local()), move |frames| async move {
            let mut frames = frames?;
            let last = match (frames.next().await, self) {
                (Some(Ok(bytes)), _) => return Some((Ok(Frame::data(bytes)), Some(frames))),
                (end, Self::Grpc) => {
                    Frame::trailers(grpc_status(end.and_then(Result::err).as_ref()))
                }
                (Some(Err(error)), Self::Json) => {
                    Frame::data(format!("{}\n", json_stream_error(&error)).into())
                }
                (None, Self::Json) => return None,
            };
            Some((Ok(last), None))
        });
        let body = Either::Right(StreamBody::new(frames.boxed_local()));
        self.with_content_type(HttpResponse::new(body))
    }

    fn with_content_type(self, response: HttpResponse) -> HttpResponse {
        let kind = if self == Self::Grpc { "application/grpc" } else { "application/json" };
        response::with(response, CONTENT_TYPE, kind)
    }
}

fn decode_grpc<M: EtcdMessage>(
    buffer: &mut BytesMut,
    precheck: Precheck,
    bytes_max: usize,
) -> Result<Option<M>> {
    let Some(&[is_compressed, length @ ..]) = buffer.first_chunk::<PREFIX_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    if length > REQUEST_BYTES_MAX {
        return Err(EtcdError::TOO_LARGE);
    }
    let Some(bytes) = buffer.get(PREFIX_BYTES..PREFIX_BYTES + length) else { return Ok(None) };
    let decompressed = (is_compressed != 0).then(|| gunzip(bytes, bytes_max)).transpose()?;
    let bytes = decompressed.as_deref().unwrap_or(bytes);
    precheck(bytes)?;
    // Decoding copies, so a watcher's short key does not keep the whole buffer allocated.
    let message = M::decode(bytes);
    buffer.advance(PREFIX_BYTES + length);
    message.map(Some).map_err(EtcdError::malformed)
}

fn gunzip(compressed: &[u8], bytes_max: usize) -> Result<Vec<u8>> {
    let (mut bytes, bytes_max) = (Vec::new(), bytes_max.min(REQUEST_BYTES_MAX));
    check_memory(bytes_max)?;
    let read = GzDecoder::new(compressed).take(bytes_max as u64 + 1).read_to_end(&mut bytes);
    read.or(Err(EtcdError::malformed("a compressed message must be in gzip")))?;
    if bytes.len() <= bytes_max { Ok(bytes) } else { Err(EtcdError::TOO_LARGE) }
}

fn decode_json<M: EtcdMessage>(buffer: &mut BytesMut) -> Result<Option<M>> {
    let mut values = serde_json::Deserializer::from_slice(buffer).into_iter::<&RawValue>();
    let text = match values.next() {
        Some(Ok(value)) => value.get(),
        Some(Err(error)) if !error.is_eof() => return Err(EtcdError::malformed(error)),
        _ if buffer.len() > JSON_BYTES_MAX => return Err(EtcdError::TOO_LARGE),
        _ => return Ok(None),
    };
    if text.bytes().filter(|byte| b"{[,".contains(byte)).count() > JSON_VALUES_MAX {
        return Err(KvError::TooManyOperations.into());
    }
    let mut value: Value = serde_json::from_str(text).map_err(EtcdError::malformed)?;
    let length = values.byte_offset();
    buffer.advance(length);
    normalize(&mut value);
    let message: M = serde_json::from_value(value).map_err(EtcdError::malformed)?;
    let fits = message.encoded_len() <= REQUEST_BYTES_MAX;
    if fits { Ok(Some(message)) } else { Err(EtcdError::TOO_LARGE) }
}

/// In protobuf's JSON, a null is a field that is left out, and base64 may be broken into lines.
fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(normalize);
        }
        Value::Array(values) => values.iter_mut().for_each(normalize),
        Value::String(text) if text.contains('\n') => text.retain(|it| !matches!(it, '\r' | '\n')),
        _ => {}
    }
}

fn grpc_status(error: Option<&EtcdError>) -> HeaderMap {
    let mut status = HeaderMap::new();
    let code = error.map_or(GRPC_OK, |error| (error.code() as u16).into());
    status.insert(GRPC_STATUS, code);
    let text = error.map(|error| utf8_percent_encode(error.text(), ESCAPED).to_string());
    if let Some(text) = text.and_then(|text| HeaderValue::try_from(text).ok()) {
        status.insert("grpc-message", text);
    }
    status
}

fn json_status(error: &EtcdError) -> Value {
    json!({ "error": error.text(), "code": error.code() as u16, "message": error.text() })
}

/// etcd 3.5 and before name the code `grpc_code`, and later releases `code`.
fn json_stream_error(error: &EtcdError) -> Value {
    let (code, status) = (error.code() as u16, error.status());
    json!({ "error": {
        "error": error.text(),
        "code": code,
        "message": error.text(),
        "grpc_code": code,
        "http_code": status.as_u16(),
        "http_status": status.canonical_reason(),
    } })
}
