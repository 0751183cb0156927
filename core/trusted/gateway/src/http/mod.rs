//! HTTP's building blocks. They know nothing of the node or of any adapter.

pub mod path;
mod problem;
pub mod reservation;
pub mod response;
pub mod token;

use hyper::Version;
use hyper::header::{HOST, HeaderName};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

pub use self::problem::{Problem, Result, require};
pub use self::response::HttpResponse;

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
/// These describe framing or transport, so neither an app nor a site's rule may set them.
pub const TRANSPORT_HEADERS: [&str; 9] = [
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
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// Every request may hold a body and a response of this size without reserving more memory.
pub const SHORT_BYTES: usize = 16 * 1024;

pub fn host(head: &Parts) -> Result<String> {
    let mut headers = head.headers.get_all(HOST).iter();
    let name = match (head.uri.host(), headers.next(), headers.next()) {
        (_, _, Some(_)) => None,
        (Some(name), ..) => Some(host_name(name)),
        (None, Some(header), _) => {
            Authority::try_from(header.as_bytes()).ok().map(|it| host_name(it.host()))
        }
        (None, None, _) => (head.version < Version::HTTP_11).then(String::new),
    };
    name.filter(|name| name.len() <= 253)
        .ok_or(Problem::bad_request("A request needs one Host, with a valid name."))
}

pub fn host_name(spelling: &str) -> String {
    spelling.trim_end_matches('.').to_ascii_lowercase()
}
