//! The agent's HTTPS API, on the console's address. Every body is JSON, but for backups and metrics.

mod metrics;
mod openapi;

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{LocalBoxStream, StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Either, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Method, Request, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use tokio::time::timeout;
use troika_api::{Failure, LETTER_BYTES_MAX, RefusalKind, SealedOutcome, routes};
use troika_https::{Respond, Shares};

pub use self::openapi::openapi;
use crate::claim::{Claims, Denial};
use crate::events::History;
use crate::node::Node;

const BODY_TIMEOUT: Duration = Duration::from_secs(120);
const SHORT_BYTES_MAX: usize = 64 * 1024;
/// Under way at once. Each address gets a share, so a stranger cannot keep an administrator out.
const LETTERS_MAX: usize = 128;
const LONG_LETTERS_MAX: usize = 8;

type Body = Either<Full<Bytes>, StreamBody<LocalBoxStream<'static, anyhow::Result<Frame<Bytes>>>>>;
type Response = hyper::Response<Body>;
type Refusal = (StatusCode, String);

#[derive(Clone)]
pub struct Api {
    node: Rc<Node>,
    claims: Rc<Claims>,
    history: Rc<History>,
    /// For long letters, and for short ones.
    turns: Rc<[Shares; 2]>,
}

impl Respond for Api {
    type Body = Body;

    async fn respond(self, request: Request<Incoming>, client: IpAddr) -> Response {
        let routed = self.route(request, client).await;
        let mut response =
            routed.unwrap_or_else(|(status, error)| json(status, &Failure { error }));
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, crate::claim::PAUSE.as_secs().into());
        }
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}

impl Api {
    pub fn new(node: Rc<Node>, claims: Rc<Claims>, history: Rc<History>) -> Self {
        Self {
            node,
            claims,
            history,
            turns: Rc::new([LONG_LETTERS_MAX, LETTERS_MAX].map(Shares::new)),
        }
    }

    async fn route(self, request: Request<Incoming>, client: IpAddr) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let (node, path) = (&self.node, head.uri.path());
        Ok(match (head.method, path) {
            (Method::GET, routes::NODE) => ok(&node.describe().await.map_err(unavailable)?),
            (Method::GET, routes::EVIDENCE) => {
                ok(&node.describe().await.map_err(unavailable)?.evidence)
            }
            (Method::GET, routes::EVENTS) => ok(&self.history.events()),
            (Method::GET, routes::OPENAPI) => ok(&openapi()),
            (Method::GET, routes::METRICS) => {
                let text = metrics::render(node.figures().await.ok(), self.history.last_backup());
                typed(Either::Left(text.into()), metrics::CONTENT_TYPE)
            }
            (Method::POST, routes::CLAIM) => {
                let claim = read(body, SHORT_BYTES_MAX).await?;
                ok(&self.claims.judge(node, claim, client).await.map_err(denied)?)
            }
            (Method::POST, routes::COMMANDS) => self.command(body, client).await?,
            (Method::GET, _) if let Some(ticket) = path.strip_prefix(routes::BACKUPS) => {
                self.backup(ticket).await?
            }
            _ => {
                return Err((
                    StatusCode::NOT_FOUND,
                    format!("there is no such route; {} lists them", routes::OPENAPI),
                ));
            }
        })
    }

    async fn command(&self, body: Incoming, client: IpAddr) -> Result<Response, Refusal> {
        let is_short = hyper::body::Body::size_hint(&body)
            .upper()
            .is_some_and(|bytes| bytes <= 4 * SHORT_BYTES_MAX as u64);
        let busy = || {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "too many commands from this address are under way".to_owned(),
            )
        };
        let _turn = self.turns[usize::from(is_short)].take(client).ok_or_else(busy)?;
        let answered =
            self.node.deliver(read(body, LETTER_BYTES_MAX).await?).await.map_err(unavailable)?;
        let (sealed, kind) = answered.map_err(|why| (StatusCode::GONE, why))?;
        self.claims.retire(&self.node).await;
        let status = match kind {
            None => StatusCode::OK,
            Some(RefusalKind::Invalid) => StatusCode::UNPROCESSABLE_ENTITY,
            Some(RefusalKind::Forbidden) => StatusCode::FORBIDDEN,
            Some(RefusalKind::Repeated | RefusalKind::Outdated) => StatusCode::CONFLICT,
            Some(RefusalKind::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Ok(json(status, &SealedOutcome { sealed }))
    }

    async fn backup(&self, ticket: &str) -> Result<Response, Refusal> {
        let mut rest = self.node.clone().backup(ticket.to_owned()).boxed_local();
        let first =
            rest.try_next().await.map_err(|error| (StatusCode::NOT_FOUND, format!("{error:#}")))?;
        let all = futures_util::stream::iter(first.map(Ok)).chain(rest).map_ok(Frame::data);
        Ok(typed(Either::Right(StreamBody::new(all.boxed_local())), "application/octet-stream"))
    }
}

async fn read<T: DeserializeOwned>(body: Incoming, bytes_max: usize) -> Result<T, Refusal> {
    let bad = |why: String| (StatusCode::BAD_REQUEST, why);
    let Ok(Ok(body)) = timeout(BODY_TIMEOUT, Limited::new(body, bytes_max).collect()).await else {
        return Err(bad(format!("the body is cut short, or longer than {} KiB", bytes_max / 1024)));
    };
    serde_json::from_slice(&body.to_bytes())
        .map_err(|error| bad(format!("the body is malformed: {error}")))
}

fn unavailable(error: anyhow::Error) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}

fn denied(denial: Denial) -> Refusal {
    match denial {
        Denial::Wrong => (StatusCode::FORBIDDEN, "that is not this node's claim code".into()),
        Denial::TooSoon => {
            (StatusCode::TOO_MANY_REQUESTS, "too many wrong claim codes; wait ten seconds".into())
        }
        Denial::Taken(why) => (StatusCode::CONFLICT, why),
        Denial::Failed(error) => unavailable(error),
    }
}

fn ok(value: &impl Serialize) -> Response {
    json(StatusCode::OK, value)
}

fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let text = serde_json::to_string(value).unwrap_or_default() + "\n";
    let mut response = typed(Either::Left(text.into()), "application/json");
    *response.status_mut() = status;
    response
}

fn typed(body: Body, content_type: &'static str) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
