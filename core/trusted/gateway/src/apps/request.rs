//! Converts an HTTP request to the call that an app sees.

use hyper::header::HeaderValue;
use hyper::{Method, StatusCode};
use troika_operations::app::AppRequest;
use troika_wire::envelope::Headers;

use crate::http::{Problem, Result, token};
use crate::request::RequestContext;

pub const TOO_LARGE: Problem = Problem::too_large("A request to an app can have a body of 4 MiB.");
/// Troxy sets these to the client's address.
pub const ADDRESS_HEADERS: [&str; 3] = ["cf-connecting-ip", "x-forwarded-for", "x-real-ip"];
const NO_TUNNELS: Problem =
    Problem::new(StatusCode::NOT_IMPLEMENTED, "An app cannot answer CONNECT.");

/// Converts everything except the body.
pub async fn to_call(context: &RequestContext<'_>) -> Result<AppRequest> {
    let (head, mut headers) = (context.head, Headers::default());
    // A successful CONNECT starts a tunnel, so the app's response could not be sent.
    if head.method == Method::CONNECT {
        return Err(NO_TUNNELS);
    }
    for (name, value) in head.headers.iter().filter(|(name, _)| !is_set_by_proxy(name.as_str())) {
        let value = text_of(value);
        let separator = if name == "cookie" { "; " } else { ", " };
        let earlier = headers.0.entry(name.as_str().into());
        earlier.and_modify(|all| all.extend([separator, &value])).or_insert(value);
    }
    let address = context.client.to_string();
    headers.0.extend(ADDRESS_HEADERS.map(|name| (name.into(), address.clone())));
    headers.0.insert("x-forwarded-proto".into(), "https".into());
    if has_own_token(context).await? {
        headers.0.remove("authorization");
    }
    let authority = context.authority();
    headers.0.insert("host".into(), authority.into());
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    // The app's URL parser would read a backslash as a slash, and so find a path that the site's
    // rules were not applied to.
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    Ok(AppRequest {
        host: context.target.host.clone(),
        path: context.target.path.clone(),
        method: head.method.as_str().into(),
        url: ["https://", authority, &path.replace('\\', "%5C"), query].concat(),
        headers,
        body: Default::default(),
        seed: troika_platform::random().map_err(|_| Problem::UNEXPECTED)?,
    })
}

/// Apps trust these headers because a proxy such as Cloudflare sets them, so a client must not.
fn is_set_by_proxy(name: &str) -> bool {
    name.starts_with("cf-")
        || name.starts_with("x-forwarded-")
        || matches!(name, "forwarded" | "true-client-ip" | "x-real-ip")
}

/// Decodes as UTF-8, or else as one character per byte, as the Fetch standard specifies.
fn text_of(value: &HeaderValue) -> String {
    let bytes = value.as_bytes();
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), Into::into)
}

/// Whether the request has a Troika token. A browser sends a WebDAV password to every path, and no
/// replica may learn it.
async fn has_own_token(context: &RequestContext<'_>) -> Result<bool> {
    let (caller, token) = (&context.caller, token::from_headers(&context.head.headers));
    let is_possible = token.is_some_and(|token| token::looks_generated(&token));
    Ok(caller.is_owner() || (is_possible && caller.is_token_known().await?))
}
