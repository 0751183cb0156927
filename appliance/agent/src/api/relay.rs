//! Forwards a console's request to another node's agent, whose certificate a browser would reject.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode};
use tokio::time::timeout;
use troika_api::{SEALED_COMMAND_BYTES_MAX, routes};

use super::http::{self, ApiResult};
use crate::client::{HostHttpsClient, full_body};
use crate::installer::PERMIT_LIFETIME;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

/// `rest` is `host:port` and a route.
pub async fn forward(
    method: &Method,
    rest: &str,
    body: Incoming,
    detours: &BTreeMap<String, String>,
) -> ApiResult {
    let (console, route) = rest.split_at(rest.find('/').ok_or_else(http::no_such_route)?);
    let console = percent_encoding::percent_decode_str(console).decode_utf8_lossy();
    if !console.parse::<Authority>().is_ok_and(|_| !console.contains('@')) {
        return Err(http::bad_request("a console's address is host:port"));
    }
    let console = detours.get(&*console).map_or(&*console, String::as_str);
    call(&format!("https://{console}"), method, route, body).await
}

/// Sets the content type itself, so that the browser treats any response as data.
pub async fn call(url: &str, method: &Method, route: &str, body: Incoming) -> ApiResult {
    let has_ticket_after = |start| {
        route.strip_prefix(start).is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let content_type = match (method, route) {
        (&Method::GET, routes::NODE | routes::EVENTS | routes::MACHINE)
        | (&Method::POST, routes::CLAIM | routes::COMMANDS | routes::LOGS) => http::JSON,
        (&Method::GET, _) if has_ticket_after(routes::BACKUPS) => http::BYTES,
        (&Method::PUT | &Method::POST, _) if has_ticket_after(routes::UPDATES) => http::JSON,
        _ => return Err(http::no_such_route()),
    };
    let (body, time_limit) = match *method {
        Method::PUT => (body.map_err(std::io::Error::other).boxed_unsync(), PERMIT_LIFETIME),
        _ => (full_body(http::read_bytes(body, SEALED_COMMAND_BYTES_MAX).await?), RESPONSE_TIMEOUT),
    };
    let answered = async {
        let client = HostHttpsClient::unauthenticated()?;
        let connecting = timeout(CONNECT_TIMEOUT, client.connect(url, None));
        let mut connection =
            connecting.await.with_context(|| format!("{url} does not answer"))??;
        let request = Request::builder().method(method).uri(route).body(body)?;
        let answer = timeout(time_limit, connection.send_streaming(request)).await;
        let answer = answer.context("it does not answer").flatten();
        answer.with_context(|| format!("lost the connection to {url}"))
    };
    let answer = answered.await.map_err(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")))?;
    let (head, body) = answer.into_parts();
    // A browser would follow a redirect, and would treat a 401 as the end of its own session.
    if head.status.is_redirection() || head.status == StatusCode::UNAUTHORIZED {
        let why = format!("{url} is not the console address of a node");
        return Err((StatusCode::BAD_GATEWAY, why));
    }
    let frames = body.into_data_stream().map_ok(Frame::data).err_into().boxed_local();
    let mut response =
        http::with_content_type(Either::Right(StreamBody::new(frames)), content_type);
    *response.status_mut() = head.status;
    Ok(response)
}
