//! The two framings of the same messages: gRPC, and the JSON gateway's.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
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
use troika_operations::kv::REQUEST_BYTES_MAX;

use super::encoding::Answer;
use super::failure::Failure;
use super::outbox::{Outbox, SLICE_BYTES};
use crate::response::{self, Response};
use crate::traffic::FailureStatus;

pub const PREFIX_BYTES: usize = 5;
/// Base64 takes a third more, and the names some.
pub const JSON_BYTES_MAX: usize = 2 * REQUEST_BYTES_MAX;
/// A few bytes of JSON can make hundreds in memory. The largest transaction has fewer.
const JSON_VALUES_MAX: usize = 100_000;
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_OK: HeaderValue = HeaderValue::from_static("0");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Looks at a protobuf message before it is decoded.
pub type Screen = fn(&[u8]) -> Result<(), Failure>;

pub trait Message: prost::Message + Default + Serialize + DeserializeOwned + 'static {}
impl<T: prost::Message + Default + Serialize + DeserializeOwned + 'static> Message for T {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Grpc,
    Json,
}

impl Dialect {
    /// Takes the first message out of `buffer`, if all of it is there.
    pub fn take<M: Message>(
        self,
        buffer: &mut BytesMut,
        screen: Screen,
    ) -> Result<Option<M>, Failure> {
        match self {
            Self::Grpc => take_grpc(buffer, screen),
            Self::Json => take_json(buffer),
        }
    }

    pub fn answer(self, message: impl Answer, patience: Duration) -> Response {
        match self {
            _ if message.encoded_len() > SLICE_BYTES => {
                let pieces = self.pieces(message, false);
                self.stream(Outbox::open(patience, async move |outbox| outbox.send(pieces).await))
            }
            Self::Grpc => self.with_ending(stream::iter([Ok(self.frame(&message, false).into())])),
            Self::Json => {
                self.labelled(response::whole(StatusCode::OK, self.frame(&message, false)))
            }
        }
    }

    pub fn refuse(self, failure: &Failure) -> Response {
        let mut response = self.labelled(match self {
            Self::Grpc => {
                let mut response = response::whole(StatusCode::OK, "");
                *response.headers_mut() = grpc_status(Some(failure));
                response
            }
            Self::Json => response::whole(failure.status(), format!("{}\n", json_status(failure))),
        });
        let counted = FailureStatus::default();
        counted.set(failure.counted_status());
        response.extensions_mut().insert(counted);
        response
    }

    /// It ends with the first failure.
    pub fn stream(self, frames: impl Stream<Item = Result<Bytes, Failure>> + 'static) -> Response {
        let counted = FailureStatus::default();
        let noted = counted.clone();
        let mut response = self
            .with_ending(frames.inspect_err(move |failure| noted.set(failure.counted_status())));
        response.extensions_mut().insert(counted);
        response
    }

    fn with_ending(self, frames: impl Stream<Item = Result<Bytes, Failure>> + 'static) -> Response {
        let frames = stream::unfold(Some(frames.boxed_local()), move |frames| async move {
            let mut frames = frames?;
            let last = match (frames.next().await, self) {
                (Some(Ok(bytes)), _) => return Some((Ok(Frame::data(bytes)), Some(frames))),
                (end, Self::Grpc) => {
                    Frame::trailers(grpc_status(end.and_then(Result::err).as_ref()))
                }
                (Some(Err(failure)), Self::Json) => {
                    Frame::data(format!("{}\n", json!({ "error": json_status(&failure) })).into())
                }
                (None, Self::Json) => return None,
            };
            Some((Ok(last), None))
        });
        self.labelled(Response::new(Either::Right(StreamBody::new(frames.boxed_local()))))
    }

    fn labelled(self, response: Response) -> Response {
        let kind = if self == Self::Grpc { "application/grpc" } else { "application/json" };
        response::with(response, CONTENT_TYPE, kind)
    }
}

fn take_grpc<M: Message>(buffer: &mut BytesMut, screen: Screen) -> Result<Option<M>, Failure> {
    let Some(&[is_compressed, length @ ..]) = buffer.first_chunk::<PREFIX_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    if is_compressed != 0 {
        return Err(Failure::unimplemented("compression"));
    } else if length > REQUEST_BYTES_MAX {
        return Err(Failure::TOO_LARGE);
    }
    let Some(bytes) = buffer.get(PREFIX_BYTES..PREFIX_BYTES + length) else { return Ok(None) };
    screen(bytes)?;
    // It copies, so a watcher's short key does not keep the whole buffer.
    let message = M::decode(bytes);
    buffer.advance(PREFIX_BYTES + length);
    message.map(Some).map_err(Failure::malformed)
}

fn take_json<M: Message>(buffer: &mut BytesMut) -> Result<Option<M>, Failure> {
    let mut values = serde_json::Deserializer::from_slice(buffer).into_iter::<&RawValue>();
    let text = match values.next() {
        Some(Ok(value)) => value.get(),
        Some(Err(error)) if !error.is_eof() => return Err(Failure::malformed(error)),
        _ if buffer.len() > JSON_BYTES_MAX => return Err(Failure::TOO_LARGE),
        _ => return Ok(None),
    };
    if text.bytes().filter(|byte| b"{[,".contains(byte)).count() > JSON_VALUES_MAX {
        return Err(Failure::TOO_MANY_OPERATIONS);
    }
    let mut value: Value = serde_json::from_str(text).map_err(Failure::malformed)?;
    let length = values.byte_offset();
    buffer.advance(length);
    drop_nulls(&mut value);
    let message: M = serde_json::from_value(value).map_err(Failure::malformed)?;
    if message.encoded_len() > REQUEST_BYTES_MAX {
        Err(Failure::TOO_LARGE)
    } else {
        Ok(Some(message))
    }
}

/// In protobuf's JSON, a null is a field that is left out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(values) => values.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn grpc_status(failure: Option<&Failure>) -> HeaderMap {
    let mut status = HeaderMap::new();
    let code = failure.map_or(GRPC_OK, |failure| (failure.code() as u16).into());
    status.insert(GRPC_STATUS, code);
    let text = failure.map(|failure| utf8_percent_encode(failure.text(), ESCAPED).to_string());
    if let Some(text) = text.and_then(|text| HeaderValue::try_from(text).ok()) {
        status.insert("grpc-message", text);
    }
    status
}

fn json_status(failure: &Failure) -> Value {
    json!({ "error": failure.text(), "code": failure.code() as u16, "message": failure.text() })
}
