//! What an app gets to see of a request.

use hyper::header::{HOST, HeaderValue};
use hyper::{Method, StatusCode};
use troika_operations::app::Call;
use troika_operations::site::{Operation, Refusal};
use troika_wire::envelope::Headers;

use crate::context::RequestContext;
use crate::problem::Problem;
use crate::token;

pub const TOO_LARGE: Problem =
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "A request to an app can have a body of 4 MiB.");
/// Troxy sets these to the client's address.
pub const ADDRESS_HEADERS: [&str; 3] = ["cf-connecting-ip", "x-forwarded-for", "x-real-ip"];
const NO_TUNNELS: Problem =
    Problem::new(StatusCode::NOT_IMPLEMENTED, "An app cannot answer CONNECT.");

/// All but its body.
pub async fn describe(visit: &RequestContext<'_>) -> Result<Call, Problem> {
    let (head, mut headers) = (visit.head, Headers::default());
    // Its success would begin a tunnel, so the app's response could not be sent.
    if head.method == Method::CONNECT {
        return Err(NO_TUNNELS);
    }
    for (name, value) in head.headers.iter().filter(|(name, _)| !is_set_by_proxy(name.as_str())) {
        let value = text_of(value);
        let separator = if name == "cookie" { "; " } else { ", " };
        let earlier = headers.0.entry(name.as_str().into());
        earlier.and_modify(|all| all.extend([separator, &value])).or_insert(value);
    }
    let address = visit.client.to_string();
    headers.0.extend(ADDRESS_HEADERS.map(|name| (name.into(), address.clone())));
    headers.0.insert("x-forwarded-proto".into(), "https".into());
    if has_own_token(visit).await? {
        headers.0.remove("authorization");
    }
    let authority = head.uri.authority().map(|authority| authority.as_str());
    let authority = authority.or(visit.header(HOST)).unwrap_or("localhost");
    let authority = authority.rsplit('@').next().unwrap_or_default();
    headers.0.insert("host".into(), authority.into());
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    Ok(Call {
        host: visit.target.host.clone(),
        path: visit.target.path.clone(),
        method: head.method.as_str().into(),
        url: ["https://", authority, target].concat(),
        headers,
        body: Default::default(),
        seed: troika_platform::random().map_err(|_| Problem::UNEXPECTED)?,
    })
}

/// Apps trust these because Cloudflare or another proxy sets them, so a client must not.
fn is_set_by_proxy(name: &str) -> bool {
    name.starts_with("cf-")
        || name.starts_with("x-forwarded-")
        || matches!(name, "forwarded" | "true-client-ip" | "x-real-ip")
}

/// UTF-8, or else one character for each byte, which is how the Fetch standard has browsers send it.
fn text_of(value: &HeaderValue) -> String {
    let bytes = value.as_bytes();
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), Into::into)
}

/// A browser sends a token that it was given for WebDAV to every path. No replica may learn it.
async fn has_own_token(visit: &RequestContext<'_>) -> Result<bool, Problem> {
    if visit.is_owner() || !token::of(&visit.head.headers).is_some_and(|it| token::looks_drawn(&it))
    {
        return Ok(visit.is_owner());
    }
    match visit.node.client.read(visit.credential, &Operation::Authorize).await.answer {
        Err(problem @ Problem(StatusCode::SERVICE_UNAVAILABLE, _)) => Err(problem),
        answer => Ok(answer != Err(Refusal::Unauthorized.into())),
    }
}
