//! Responses, and the wording of every refusal.

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use http_body_util::{Either, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{self, HeaderName, HeaderValue};
use troika_troxy::Unavailable;
use troika_wire::site::Refusal;

pub type Chunks = StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, &'static str>>>;
pub type Response = hyper::Response<Either<Full<Bytes>, Chunks>>;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// Its text never holds anything that a client sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Problem(pub StatusCode, pub &'static str);

impl Problem {
    pub const UNEXPECTED: Self = Self(
        StatusCode::INTERNAL_SERVER_ERROR,
        "The replicas agreed on an answer that does not fit the request.",
    );

    pub const fn bad_request(text: &'static str) -> Self {
        Self(StatusCode::BAD_REQUEST, text)
    }

    pub const fn unavailable(text: &'static str) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, text)
    }
}

impl From<Unavailable> for Problem {
    fn from(why: Unavailable) -> Self {
        match why {
            Unavailable::NoQuorum => Self::unavailable(
                "No quorum of replicas answered in time. A write may or may not have taken effect.",
            ),
            Unavailable::Overloaded => {
                Self::unavailable("Too many requests are waiting at this node.")
            }
            Unavailable::KeyReused => Self(
                StatusCode::UNPROCESSABLE_ENTITY,
                "That Idempotency-Key was used for a different request.",
            ),
            Unavailable::TooLarge => Self::UNEXPECTED,
        }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotFound => Self(StatusCode::NOT_FOUND, "There is no such page."),
            Refusal::Unauthorized => Self(
                StatusCode::UNAUTHORIZED,
                "This needs the token: as \"Authorization: Bearer TOKEN\", or as the password.",
            ),
            Refusal::PageTooLarge => {
                Self(StatusCode::PAYLOAD_TOO_LARGE, "A page can have at most 256 MiB.")
            }
            Refusal::SiteFull => {
                Self(StatusCode::INSUFFICIENT_STORAGE, "The site can hold at most 64 GiB.")
            }
            Refusal::Expired => Self::unavailable(
                "The upload was dropped: more than 256 uploads, or 512 MiB of them, were under way.",
            ),
            Refusal::Malformed => Self::UNEXPECTED,
        }
    }
}

impl From<Problem> for Response {
    fn from(Problem(status, why): Problem) -> Self {
        refusal(status, why)
    }
}

pub fn refusal(status: StatusCode, why: &str) -> Response {
    let response = text(status, why);
    match status {
        StatusCode::UNAUTHORIZED => {
            with(response, header::WWW_AUTHENTICATE, r#"Basic realm="Troika", charset="UTF-8""#)
        }
        StatusCode::SERVICE_UNAVAILABLE => with(response, header::RETRY_AFTER, "1"),
        _ => response,
    }
}

pub fn whole(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = status;
    response
}

pub fn text(status: StatusCode, line: &str) -> Response {
    with(whole(status, format!("{line}\n")), header::CONTENT_TYPE, "text/plain; charset=utf-8")
}

/// RFC 9211: the read went through ordering, as there is no cache to answer it.
pub fn ordered_read(response: Response) -> Response {
    with(response, CACHE_STATUS, "troika; fwd=bypass")
}

pub fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
