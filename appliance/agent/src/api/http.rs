//! Reading requests and making responses, for the agent's API and for `troika console`.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use http_body_util::{BodyExt, Either, Full, Limited, StreamBody};
use hyper::StatusCode;
use hyper::body::{Frame, Incoming};
use hyper::header::{self, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use troika_api::AgentError;

const BODY_TIMEOUT: Duration = Duration::from_secs(120);
/// Keep this equal to the policy in appliance/nginx.conf.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

pub const JSON: &str = "application/json";
pub const BYTES: &str = "application/octet-stream";

pub type ApiBody =
    Either<Full<Bytes>, StreamBody<LocalBoxStream<'static, anyhow::Result<Frame<Bytes>>>>>;
pub type ApiResponse = hyper::Response<ApiBody>;
pub type ApiResult = Result<ApiResponse, HttpError>;
pub type HttpError = (StatusCode, String);

pub fn finish(routed: ApiResult) -> ApiResponse {
    let mut response = routed.unwrap_or_else(|(status, error)| json(status, &AgentError { error }));
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(header::RETRY_AFTER, super::claim::PAUSE.as_secs().into());
    }
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn read_bytes(body: Incoming, bytes_max: usize) -> Result<Bytes, HttpError> {
    let kib = bytes_max / 1024;
    match timeout(BODY_TIMEOUT, Limited::new(body, bytes_max).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        _ => Err(bad_request(format!("the body is incomplete, or longer than {kib} KiB"))),
    }
}

pub async fn read<T: DeserializeOwned>(body: Incoming, bytes_max: usize) -> Result<T, HttpError> {
    serde_json::from_slice(&read_bytes(body, bytes_max).await?)
        .map_err(|error| bad_request(format!("the body is malformed: {error}")))
}

pub fn bad_request(why: impl Into<String>) -> HttpError {
    (StatusCode::BAD_REQUEST, why.into())
}

pub fn unavailable(error: anyhow::Error) -> HttpError {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}

pub fn no_such_route() -> HttpError {
    let why = format!("there is no such route; {} lists them", troika_api::routes::OPENAPI);
    (StatusCode::NOT_FOUND, why)
}

pub fn ok(value: &impl Serialize) -> ApiResponse {
    json(StatusCode::OK, value)
}

pub fn json(status: StatusCode, value: &impl Serialize) -> ApiResponse {
    let text = serde_json::to_string(value).unwrap_or_default() + "\n";
    let mut response = full(text, JSON);
    *response.status_mut() = status;
    response
}

pub fn full(body: impl Into<Bytes>, content_type: &'static str) -> ApiResponse {
    with_content_type(Either::Left(Full::new(body.into())), content_type)
}

pub fn with_content_type(body: ApiBody, content_type: &'static str) -> ApiResponse {
    let mut response = ApiResponse::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
