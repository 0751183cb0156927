//! The agent's HTTPS API, on the console's address. Every body is JSON.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio::time::timeout;
use troika_api::{COMMANDS_ROUTE, EVIDENCE_ROUTE};
use troika_https::Respond;

use crate::node::Node;

const COMMAND_BYTES_MAX: usize = 1024 * 1024;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

type Refusal = (StatusCode, String);

#[derive(Clone)]
pub struct Api(pub Rc<Node>);

impl Respond for Api {
    type Body = Full<Bytes>;

    async fn respond(self, request: Request<Incoming>, _: IpAddr) -> Response<Full<Bytes>> {
        route(self.0, request).await
    }
}

async fn route(node: Rc<Node>, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let outcome = match (request.method(), request.uri().path()) {
        (&Method::GET, EVIDENCE_ROUTE) => Ok(json!(node.evidence())),
        (&Method::POST, COMMANDS_ROUTE) => command(node, request.into_body()).await,
        _ => Err((
            StatusCode::NOT_FOUND,
            format!("the routes are GET {EVIDENCE_ROUTE} and POST {COMMANDS_ROUTE}"),
        )),
    };
    let (status, body) = match outcome {
        Ok(body) => (StatusCode::OK, body),
        Err((status, error)) => (status, json!({ "error": error })),
    };
    let mut response = Response::new(Full::from(format!("{body}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

async fn command(node: Rc<Node>, body: Incoming) -> Result<Value, Refusal> {
    let bad = |why: String| (StatusCode::BAD_REQUEST, why);
    let Ok(Ok(body)) =
        timeout(COMMAND_TIMEOUT, Limited::new(body, COMMAND_BYTES_MAX).collect()).await
    else {
        return Err(bad("the command is cut short, or longer than 1 MiB".into()));
    };
    let command = serde_json::from_slice(&body.to_bytes());
    let command = command.map_err(|error| bad(format!("the command is malformed: {error}")))?;

    // In a task of its own, so that a client that hangs up cannot leave an exchange half done.
    let exchange = spawn_local(async move { node.command(command).await });
    match exchange.await.map_err(anyhow::Error::from).flatten() {
        Ok(Ok(result)) => Ok(json!(result)),
        Ok(Err(refusal)) => Err((StatusCode::FORBIDDEN, refusal)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))),
    }
}
