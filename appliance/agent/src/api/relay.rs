//! Passes a console's request on to another node's agent, whose certificate a browser would refuse.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode};
use tokio::time::timeout;
use troika_api::{LETTER_BYTES_MAX, routes};

use super::http::{self, Refusal, Response};
use crate::client::{Client, whole};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// `rest` is `host:port` and a route.
pub async fn pass_on(method: &Method, rest: &str, body: Incoming) -> Result<Response, Refusal> {
    let (console, route) = rest.split_at(rest.find('/').ok_or_else(http::no_such_route)?);
    let console = percent_encoding::percent_decode_str(console).decode_utf8_lossy();
    if !console.parse::<Authority>().is_ok_and(|_| !console.contains('@')) {
        return Err(http::bad("a console's address is host:port"));
    }
    let body = http::read_bytes(body, LETTER_BYTES_MAX).await?;
    call(&format!("https://{console}"), method, route, body).await
}

/// Whatever answers there, the browser takes it for data.
pub async fn call(
    url: &str,
    method: &Method,
    route: &str,
    body: Bytes,
) -> Result<Response, Refusal> {
    let is_ticket = |ticket: &str| ticket.bytes().all(|byte| byte.is_ascii_hexdigit());
    let content_type = match (method, route) {
        (&Method::GET, routes::NODE | routes::EVENTS)
        | (&Method::POST, routes::CLAIM | routes::COMMANDS | routes::LOGS) => http::JSON,
        (&Method::GET, _) if route.strip_prefix(routes::BACKUPS).is_some_and(is_ticket) => {
            http::BYTES
        }
        _ => return Err(http::no_such_route()),
    };
    let answered = async {
        let client = Client::unauthenticated()?;
        let connecting = timeout(CONNECT_TIMEOUT, client.connect(url, None));
        let mut connection =
            connecting.await.with_context(|| format!("{url} does not answer"))??;
        let request = Request::builder().method(method).uri(route).body(whole(body))?;
        let answer = timeout(ANSWER_TIMEOUT, connection.begin(request)).await;
        answer.context("it does not answer").flatten().with_context(|| format!("lost {url}"))
    };
    let answer = answered.await.map_err(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")))?;
    let (head, body) = answer.into_parts();
    // A browser would follow the one, and take the other for the end of its own session.
    if head.status.is_redirection() || head.status == StatusCode::UNAUTHORIZED {
        return Err((StatusCode::BAD_GATEWAY, format!("{url} is no node's console")));
    }
    let frames = body.into_data_stream().map_ok(Frame::data).err_into().boxed_local();
    let mut response = http::typed(Either::Right(StreamBody::new(frames)), content_type);
    *response.status_mut() = head.status;
    Ok(response)
}
