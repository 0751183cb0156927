//! The adapter for etcd's v3 API, over gRPC and as the JSON gateway.

mod call;
mod cluster;
mod compile;
mod dialect;
mod encoding;
mod failure;
mod inbox;
mod keys;
mod leases;
mod outbox;
mod range;
pub mod signed;
mod subscription;
mod watch;

use std::rc::Rc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, ORIGIN};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method};

use self::call::Call;
pub use self::cluster::Roll;
use self::dialect::{Dialect, Message};
use self::encoding::Answer;
use self::failure::{Code, Failure};
use self::inbox::Inbox;
use crate::response::Response;
use crate::{GatewayState, token};

/// No page takes a POST, so these hide none.
pub fn dialect_of(head: &Parts) -> Option<Dialect> {
    let kind = head.headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    match head.method {
        Method::POST if kind.starts_with(b"application/grpc") => Some(Dialect::Grpc),
        Method::POST => head.uri.path().starts_with("/v3/").then_some(Dialect::Json),
        _ => None,
    }
}

pub async fn respond(
    node: &Rc<GatewayState>,
    dialect: Dialect,
    head: &Parts,
    body: Incoming,
) -> Response {
    let credential = token_of(&head.headers).map(|token| node.credentials.of_token(&token));
    let call = Call { node: node.clone(), credential };
    let inbox = Inbox::new(call.clone(), dialect, body);
    let needs_leader = head.headers.get("hasleader").is_some_and(|value| value == "true");
    let exchange = Exchange { call, dialect, inbox, needs_leader };
    let routed = route(exchange, head.uri.path()).await;
    routed.unwrap_or_else(|failure| dialect.refuse(&failure))
}

/// A browser sends a password that it was once given by itself, with any page's form.
pub fn token_of(headers: &HeaderMap) -> Option<Vec<u8>> {
    let bare = headers.get("token").or(headers.get(AUTHORIZATION))?.as_bytes();
    if !bare.contains(&b' ') {
        return Some(bare.into());
    }
    let is_deliberate = token::is_bearer(headers) || !headers.contains_key(ORIGIN);
    token::of(headers).filter(|_| is_deliberate)
}

struct Exchange {
    call: Call,
    dialect: Dialect,
    inbox: Inbox,
    /// The client would rather have its stream fail than resume it.
    needs_leader: bool,
}

async fn route(mut exchange: Exchange, path: &str) -> Result<Response, Failure> {
    let node = exchange.call.node.clone();
    node.check_whole().map_err(|problem| Failure::Other(Code::Unavailable, problem.1))?;
    node.admit(exchange.call.credential).map_err(|limit| Failure::from(limit).retryable())?;
    let name = match exchange.dialect {
        Dialect::Grpc => path.strip_prefix("/etcdserverpb."),
        Dialect::Json => path.strip_prefix("/v3/"),
    };
    match name.unwrap_or_default() {
        "KV/Range" | "kv/range" => exchange.unary(keys::range).await,
        "KV/Put" | "kv/put" => exchange.unary(keys::put).await,
        "KV/DeleteRange" | "kv/deleterange" => exchange.unary(keys::delete).await,
        "KV/Txn" | "kv/txn" => {
            exchange.inbox.screen = compile::screen_txn;
            exchange.unary(keys::txn).await
        }
        "KV/Compact" | "kv/compaction" => exchange.unary(keys::compact).await,
        "Watch/Watch" | "watch" => exchange.streaming(watch::serve).await,
        "Lease/LeaseGrant" | "lease/grant" => exchange.unary(leases::grant).await,
        "Lease/LeaseKeepAlive" | "lease/keepalive" => exchange.streaming(leases::keep_alive).await,
        "Lease/LeaseRevoke" | "lease/revoke" | "kv/lease/revoke" => {
            exchange.unary(leases::revoke).await
        }
        "Lease/LeaseTimeToLive" | "lease/timetolive" | "kv/lease/timetolive" => {
            exchange.unary(leases::time_to_live).await
        }
        "Lease/LeaseLeases" | "lease/leases" | "kv/lease/leases" => {
            exchange.unary(leases::list).await
        }
        "Auth/Authenticate" | "auth/authenticate" => exchange.authenticate().await,
        "Cluster/MemberList" | "cluster/member/list" => exchange.unary(cluster::members).await,
        "Maintenance/Status" | "maintenance/status" => exchange.unary(cluster::status).await,
        "Maintenance/Alarm" | "maintenance/alarm" => exchange.unary(cluster::alarms).await,
        _ => Err(Failure::unimplemented(path.get(..200).unwrap_or(path))),
    }
}

impl Exchange {
    async fn unary<Q: Message, A: Answer>(
        mut self,
        handle: impl AsyncFnOnce(&Call, Q) -> Result<A, Failure>,
    ) -> Result<Response, Failure> {
        let answer = handle(&self.call, self.inbox.only().await?).await?;
        Ok(self.dialect.answer(answer, self.call.node.clients.idle_timeout()))
    }

    /// Go's client does this before each stream, and gives its watches up on any of etcd's texts.
    async fn authenticate(self) -> Result<Response, Failure> {
        let needs_leader = self.needs_leader;
        self.unary(cluster::authenticate).await.map_err(|failure| match failure {
            failure if failure == Failure::TIMED_OUT && needs_leader => Failure::NO_LEADER,
            failure if [Failure::TIMED_OUT, Failure::OVERLOADED].contains(&failure) => {
                Failure::Other(Code::Unavailable, "troika: the token cannot be checked now".into())
            }
            failure => failure,
        })
    }

    /// No stranger gets to hold a stream open.
    async fn streaming<S: Stream<Item = Result<Bytes, Failure>> + 'static>(
        self,
        serve: impl FnOnce(Call, Dialect, Inbox) -> S,
    ) -> Result<Response, Failure> {
        let Self { call, dialect, inbox, needs_leader } = self;
        let reword = move |failure| match failure {
            failure if failure == Failure::TIMED_OUT && needs_leader => Failure::NO_LEADER,
            // Clients would give the stream up for good.
            failure => Failure::retryable(failure),
        };
        call.check_token().await.map_err(reword)?;
        Ok(dialect.stream(serve(call, dialect, inbox).map_err(reword)))
    }
}
