//! Builds HTTP responses.

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{Stream, StreamExt};
use http_body_util::{Either, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{self, HeaderName, HeaderValue};
use serde::Serialize;

use crate::http::{Problem, Result};

pub type ResponseBody =
    Either<Full<Bytes>, StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, String>>>>;
pub type HttpResponse = hyper::Response<ResponseBody>;
pub type ChunkStream = LocalBoxStream<'static, Result<Bytes>>;

pub const METHODS: &str =
    "OPTIONS, GET, HEAD, PUT, DELETE, MKCOL, COPY, MOVE, PROPFIND, PROPPATCH, LOCK, UNLOCK";
pub const NOT_ALLOWED: Problem =
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "That method does not work here.");

impl From<Problem> for HttpResponse {
    fn from(Problem(status, why): Problem) -> Self {
        let response = text(status, &why);
        match status {
            StatusCode::UNAUTHORIZED => {
                with(response, header::WWW_AUTHENTICATE, r#"Basic realm="Troika", charset="UTF-8""#)
            }
            StatusCode::METHOD_NOT_ALLOWED => with(response, header::ALLOW, METHODS),
            StatusCode::SERVICE_UNAVAILABLE => with(response, header::RETRY_AFTER, "1"),
            _ => response,
        }
    }
}

pub fn whole(status: StatusCode, body: impl Into<Bytes>) -> HttpResponse {
    let mut response = HttpResponse::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = status;
    response
}

/// A chunk is produced only when the client is ready for it. On an error the response is aborted,
/// so that the client notices.
pub fn streamed(
    status: StatusCode,
    chunks: impl Stream<Item = Result<Bytes>> + 'static,
) -> HttpResponse {
    let frames =
        chunks.map(|chunk| chunk.map(Frame::data).map_err(|Problem(_, why)| why.into_owned()));
    whole(status, "").map(|_| Either::Right(StreamBody::new(frames.boxed_local())))
}

pub fn text(status: StatusCode, line: &str) -> HttpResponse {
    with(whole(status, format!("{line}\n")), header::CONTENT_TYPE, "text/plain; charset=utf-8")
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Result<HttpResponse> {
    let json = serde_json::to_string(value).map_err(|_| Problem::UNEXPECTED)? + "\n";
    Ok(with(whole(status, json), header::CONTENT_TYPE, "application/json"))
}

pub fn written(is_new: bool) -> HttpResponse {
    whole(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT }, "")
}

pub fn with(mut response: HttpResponse, name: HeaderName, value: &'static str) -> HttpResponse {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

pub fn with_text(
    mut response: HttpResponse,
    name: HeaderName,
    text: String,
) -> Result<HttpResponse> {
    response.headers_mut().insert(name, value(text)?);
    Ok(response)
}

/// Text beyond ASCII is sent as UTF-8. Only a control character fails.
pub fn value(text: String) -> Result<HeaderValue> {
    text.into_bytes().try_into().map_err(|_| Problem::UNEXPECTED)
}
