//! The agent's HTTPS API, served at the console's address. All bodies are JSON, except for backups,
//! metrics and the console's files.

mod appraisal;
mod claim;
mod http;
mod local;
mod metrics;
mod pages;
mod relay;
mod sessions;
mod updates;

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, anyhow};
use futures_util::stream::{StreamExt, TryStreamExt};
use http_body_util::{Either, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Method, Request, StatusCode};
use serde_json::value::RawValue;
use troika_api::{CommandErrorKind, SEALED_COMMAND_BYTES_MAX, SealedCommand, SealedResult, routes};
use troika_attest::EvidenceVerifier;
use troika_control::messages::{AgentRequest, AgentSecret, CompartmentReply};
use troika_https::Respond;
use troika_runtime::{Share, Shares};

pub use self::claim::{CLAIM_CODE, ClaimCode, is_claim_code};
use self::http::{ApiBody, ApiResponse, ApiResult, HttpError, json, ok, read, unavailable};
pub use self::local::LocalConsole;
pub use self::pages::{ConsoleFiles, embed_console};
use self::sessions::ConsoleSessions;
use crate::NodeConfig;
use crate::folder::NodeFolder;
use crate::node::{CurrentNode, NodeHandle, UNEXPECTED_REPLY};

const OPENAPI: &str = include_str!("../../../../console/openapi.json");
const SHORT_BYTES_MAX: usize = 64 * 1024;
/// Commands in flight. Each client address gets a share, so that one client cannot lock an
/// administrator out.
const COMMANDS_MAX: usize = 128;
const LARGE_COMMANDS_MAX: usize = 8;

type Forwarded = Result<(StatusCode, SealedResult), HttpError>;

#[derive(Clone)]
pub struct AgentApi {
    /// Shared, because a browser's connection stays open across node restarts.
    pub node: CurrentNode,
    pub claims: Rc<ClaimCode>,
    folder: Rc<NodeFolder>,
    /// The configuration when the agent started.
    config: Rc<NodeConfig>,
    verifier: Rc<EvidenceVerifier>,
    sessions: Rc<ConsoleSessions>,
    /// Concurrency limits for large commands and for small ones.
    limits: Rc<[Shares; 2]>,
}

impl Respond for AgentApi {
    type Body = ApiBody;

    async fn respond(self, request: Request<Incoming>, peer: IpAddr) -> ApiResponse {
        // Behind nginx, all clients would otherwise share one address's limits.
        let forwarded = request.headers().get("x-real-ip").filter(|_| peer.is_loopback());
        let client =
            forwarded.and_then(|forwarded| forwarded.to_str().ok()?.parse().ok()).unwrap_or(peer);
        http::finish(self.route(request, client).await)
    }
}

impl AgentApi {
    pub fn new(folder: Rc<NodeFolder>, config: &NodeConfig, verifier: &EvidenceVerifier) -> Self {
        Self {
            node: Rc::default(),
            claims: Rc::new(ClaimCode::new(&folder.dir)),
            folder,
            config: Rc::new(config.clone()),
            verifier: Rc::new(verifier.clone()),
            sessions: Rc::default(),
            limits: Rc::new([LARGE_COMMANDS_MAX, COMMANDS_MAX].map(Shares::new)),
        }
    }

    async fn route(self, request: Request<Incoming>, client: IpAddr) -> ApiResult {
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
                let update = self.folder.permit.get(ticket);
                updates::install(installer, update.as_deref(), method, body).await?
            }
            (&Method::GET, routes::EVIDENCE) => {
                ok(&node.describe().await.map_err(unavailable)?.evidence)
            }
            (&Method::GET, routes::EVENTS) => ok(&self.folder.event_log.events()),
            (&Method::GET, routes::OPENAPI) => ok(&serde_json::from_str::<&RawValue>(OPENAPI).ok()),
            (&Method::GET, routes::METRICS) => {
                let last_backup = self.folder.event_log.last_backup();
                let text = metrics::render(node.metrics().await.ok(), last_backup);
                http::full(text, metrics::CONTENT_TYPE)
            }
            (&Method::POST, routes::CLAIM) => {
                let claim = read(body, SHORT_BYTES_MAX).await?;
                ok(&self.claims.handle_claim(node, claim, client).await?)
            }
            (&Method::POST, routes::COMMANDS | routes::LOGS | routes::SESSIONS) => {
                let _slot = self.acquire_slot(&body, client)?;
                let command = read(body, SEALED_COMMAND_BYTES_MAX).await?;
                let (status, outcome) = match path {
                    routes::LOGS => self.send_logs(node, command).await?,
                    routes::SESSIONS => self.open_session(node, command).await?,
                    _ => self.forward(node, command, None).await?,
                };
                json(status, &outcome)
            }
            (&Method::POST, routes::APPRAISALS) => {
                self.sessions.check(&head.headers, Instant::now())?;
                ok(&appraisal::appraise(body, &self.verifier, None).await?)
            }
            (_, _) if let Some(rest) = path.strip_prefix(routes::RELAY) => {
                self.sessions.check(&head.headers, Instant::now())?;
                let _slot = self.acquire_slot(&body, client)?;
                relay::forward(&head.method, rest, body, &self.config.detours).await?
            }
            (&Method::GET, _) if let Some(ticket) = path.strip_prefix(routes::BACKUPS) => {
                backup(node, ticket).await?
            }
            _ => pages::serve(&head).await?,
        })
    }

    fn acquire_slot(&self, body: &Incoming, client: IpAddr) -> Result<Share, HttpError> {
        let is_short = hyper::body::Body::size_hint(body)
            .upper()
            .is_some_and(|bytes| bytes <= 4 * SHORT_BYTES_MAX as u64);
        let slot = self.limits[usize::from(is_short)].try_acquire(client);
        slot.context("too many commands from this address are in progress").map_err(unavailable)
    }

    async fn open_session(&self, node: &NodeHandle, command: SealedCommand) -> Forwarded {
        let ticket =
            hex::encode(troika_platform::random::<32>().map_err(|it| unavailable(it.into()))?);
        let response =
            self.forward(node, command, Some(AgentSecret::Ticket(ticket.clone()))).await?;
        if response.0 == StatusCode::OK {
            self.sessions.open(&ticket);
        }
        Ok(response)
    }

    /// Sends the command without log lines first, so that an unauthorized client cannot make the
    /// agent copy the log.
    async fn send_logs(&self, node: &NodeHandle, command: SealedCommand) -> Forwarded {
        match self.forward(node, command.clone(), Some(AgentSecret::Logs(Vec::new()))).await? {
            (StatusCode::OK, _) => {
                let lines = self.folder.log_buffer.lines().into();
                self.forward(node, command, Some(AgentSecret::Logs(lines))).await
            }
            refused => Ok(refused),
        }
    }

    async fn forward(
        &self,
        node: &NodeHandle,
        command: SealedCommand,
        secret: Option<AgentSecret>,
    ) -> Forwarded {
        let reply = node.0.request(AgentRequest::SealedCommand(command, secret)).await;
        let reply = reply.map_err(unavailable)?.map_err(|why| (StatusCode::GONE, why))?;
        let CompartmentReply::SealedCommand(sealed, kind) = reply else {
            return Err(unavailable(anyhow!(UNEXPECTED_REPLY)));
        };
        self.claims.remove_if_member(node).await;
        let status = match kind {
            None => StatusCode::OK,
            Some(CommandErrorKind::Invalid) => StatusCode::UNPROCESSABLE_ENTITY,
            Some(CommandErrorKind::Forbidden) => StatusCode::FORBIDDEN,
            Some(CommandErrorKind::Repeated | CommandErrorKind::Outdated) => StatusCode::CONFLICT,
            Some(CommandErrorKind::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Ok((status, SealedResult { sealed }))
    }
}

async fn backup(node: &NodeHandle, ticket: &str) -> ApiResult {
    let mut rest = node.clone().backup(ticket.to_owned()).boxed_local();
    let first =
        rest.try_next().await.map_err(|error| (StatusCode::NOT_FOUND, format!("{error:#}")))?;
    let all = futures_util::stream::iter(first.map(Ok)).chain(rest).map_ok(Frame::data);
    Ok(http::with_content_type(Either::Right(StreamBody::new(all.boxed_local())), http::BYTES))
}
