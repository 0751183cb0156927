//! The agent's HTTPS API, on the console's address. Every body is JSON, but for backups, metrics
//! and the console's files.

mod appraisal;
mod http;
mod local;
mod metrics;
mod openapi;
mod pages;
mod relay;
mod sessions;
mod updates;

use std::net::IpAddr;
use std::rc::Rc;

use anyhow::Context;
use futures_util::stream::{StreamExt, TryStreamExt};
use http_body_util::{Either, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Method, Request, StatusCode};
use troika_api::{
    CommandErrorKind, SEALED_COMMAND_BYTES_MAX, SealedCommand, SealedOutcome, routes,
};
use troika_attest::Verifier;
use troika_control::messages::AgentSecret;
use troika_https::Respond;
use troika_runtime::{Share, Shares};

pub use self::appraisal::Expected;
use self::http::{Body, Refusal, Response, json, ok, read, typed, unavailable};
pub use self::local::LocalConsole;
pub use self::openapi::openapi;
pub use self::pages::{Pages, build_in};
use self::sessions::Sessions;
use crate::NodeConfig;
use crate::claim::{Claims, Denial};
use crate::events::History;
use crate::folder::Folder;
use crate::installer::Permit;
use crate::log_buffer::LogBuffer;
use crate::node::{Latest, Node};

const SHORT_BYTES_MAX: usize = 64 * 1024;
/// Under way at once. Each address gets a share, so a stranger cannot keep an administrator out.
const LETTERS_MAX: usize = 128;
const LONG_LETTERS_MAX: usize = 8;

type Answered = (StatusCode, SealedOutcome);

#[derive(Clone)]
pub struct Api {
    /// A browser's connection outlasts a start of the node.
    node: Latest,
    claims: Rc<Claims>,
    history: Rc<History>,
    logbook: LogBuffer,
    permit: Rc<Permit>,
    /// As it was when the agent started.
    config: Rc<NodeConfig>,
    verifier: Rc<Verifier>,
    sessions: Rc<Sessions>,
    /// For long letters, and for short ones.
    turns: Rc<[Shares; 2]>,
}

impl Respond for Api {
    type Body = Body;

    async fn respond(self, request: Request<Incoming>, peer: IpAddr) -> Response {
        // Behind nginx, all clients would otherwise share one address's limits.
        let named = request.headers().get("x-real-ip").filter(|_| peer.is_loopback());
        let client = named.and_then(|named| named.to_str().ok()?.parse().ok()).unwrap_or(peer);
        http::finish(self.route(request, client).await)
    }
}

impl Api {
    pub fn new(
        node: Latest,
        claims: Rc<Claims>,
        folder: &Folder,
        config: &NodeConfig,
        verifier: &Verifier,
    ) -> Self {
        Self {
            node,
            claims,
            history: folder.history.clone(),
            logbook: folder.logbook.clone(),
            permit: folder.permit.clone(),
            config: Rc::new(config.clone()),
            verifier: Rc::new(verifier.clone()),
            sessions: Rc::default(),
            turns: Rc::new([LONG_LETTERS_MAX, LETTERS_MAX].map(Shares::new)),
        }
    }

    async fn route(self, request: Request<Incoming>, client: IpAddr) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let node = self.node.borrow().clone().context("the node is starting");
        let (node, path) = (&node.map_err(unavailable)?, head.uri.path());
        let installer = self.config.installer.as_deref();
        Ok(match (&head.method, path) {
            (&Method::GET, routes::NODE) => {
                let mut info = node.describe().await.map_err(unavailable)?;
                info.https_port = self.config.public_https_port.unwrap_or(info.https_port);
                ok(&info)
            }
            (&Method::GET, routes::MACHINE) => updates::describe(installer).await?,
            (method, _) if let Some(ticket) = path.strip_prefix(routes::UPDATES) => {
                updates::install(installer, (&self.permit, ticket), method, body).await?
            }
            (&Method::GET, routes::EVIDENCE) => {
                ok(&node.describe().await.map_err(unavailable)?.evidence)
            }
            (&Method::GET, routes::EVENTS) => ok(&self.history.events()),
            (&Method::GET, routes::OPENAPI) => ok(&openapi()),
            (&Method::GET, routes::METRICS) => {
                let text = metrics::render(node.figures().await.ok(), self.history.last_backup());
                typed(Either::Left(text.into()), metrics::CONTENT_TYPE)
            }
            (&Method::POST, routes::CLAIM) => {
                let claim = read(body, SHORT_BYTES_MAX).await?;
                ok(&self.claims.judge(node, claim, client).await.map_err(denied)?)
            }
            (&Method::POST, routes::COMMANDS | routes::LOGS | routes::SESSIONS) => {
                let _turn = self.take_turn(&body, client)?;
                let letter = read(body, SEALED_COMMAND_BYTES_MAX).await?;
                let (status, outcome) = match path {
                    routes::LOGS => self.send_logs(node, letter).await?,
                    routes::SESSIONS => self.open_session(node, letter).await?,
                    _ => self.deliver(node, letter, None).await?,
                };
                json(status, &outcome)
            }
            (&Method::POST, routes::APPRAISALS) => {
                self.sessions.check(&head.headers)?;
                ok(&appraisal::appraise(body, &self.verifier, None).await?)
            }
            (_, _) if let Some(rest) = path.strip_prefix(routes::RELAY) => {
                self.sessions.check(&head.headers)?;
                let _turn = self.take_turn(&body, client)?;
                relay::pass_on(&head.method, rest, body, &self.config.detours).await?
            }
            (&Method::GET, _) if let Some(ticket) = path.strip_prefix(routes::BACKUPS) => {
                backup(node, ticket).await?
            }
            _ => pages::serve(&head).await?,
        })
    }

    fn take_turn(&self, body: &Incoming, client: IpAddr) -> Result<Share, Refusal> {
        let is_short = hyper::body::Body::size_hint(body)
            .upper()
            .is_some_and(|bytes| bytes <= 4 * SHORT_BYTES_MAX as u64);
        let turn = self.turns[usize::from(is_short)].take(client);
        turn.context("too many commands from this address are under way").map_err(unavailable)
    }

    async fn open_session(&self, node: &Node, letter: SealedCommand) -> Result<Answered, Refusal> {
        let ticket =
            hex::encode(troika_platform::random::<32>().map_err(|it| unavailable(it.into()))?);
        let answered =
            self.deliver(node, letter, Some(AgentSecret::Ticket(ticket.clone()))).await?;
        if answered.0 == StatusCode::OK {
            self.sessions.open(&ticket);
        }
        Ok(answered)
    }

    /// It first asks with no lines, so that a stranger cannot make it copy the log.
    async fn send_logs(&self, node: &Node, letter: SealedCommand) -> Result<Answered, Refusal> {
        match self.deliver(node, letter.clone(), Some(AgentSecret::Logs(Vec::new()))).await? {
            (StatusCode::OK, _) => {
                self.deliver(node, letter, Some(AgentSecret::Logs(self.logbook.lines().into())))
                    .await
            }
            refused => Ok(refused),
        }
    }

    async fn deliver(
        &self,
        node: &Node,
        letter: SealedCommand,
        secret: Option<AgentSecret>,
    ) -> Result<Answered, Refusal> {
        let answered = node.deliver(letter, secret).await.map_err(unavailable)?;
        let (sealed, kind) = answered.map_err(|why| (StatusCode::GONE, why))?;
        self.claims.retire(node).await;
        let status = match kind {
            None => StatusCode::OK,
            Some(CommandErrorKind::Invalid) => StatusCode::UNPROCESSABLE_ENTITY,
            Some(CommandErrorKind::Forbidden) => StatusCode::FORBIDDEN,
            Some(CommandErrorKind::Repeated | CommandErrorKind::Outdated) => StatusCode::CONFLICT,
            Some(CommandErrorKind::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Ok((status, SealedOutcome { sealed }))
    }
}

async fn backup(node: &Rc<Node>, ticket: &str) -> Result<Response, Refusal> {
    let mut rest = node.clone().backup(ticket.to_owned()).boxed_local();
    let first =
        rest.try_next().await.map_err(|error| (StatusCode::NOT_FOUND, format!("{error:#}")))?;
    let all = futures_util::stream::iter(first.map(Ok)).chain(rest).map_ok(Frame::data);
    Ok(typed(Either::Right(StreamBody::new(all.boxed_local())), http::BYTES))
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
