//! The adapter for etcd's v3 API, over gRPC and as the JSON gateway.

mod call;
mod cluster;
mod encoding;
mod error;
mod framing;
mod keys;
mod leases;
mod range;
mod reader;
mod subscription;
mod watch;
mod writer;

use std::rc::Rc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, ORIGIN};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method};

use self::encoding::EtcdResponse;
pub use self::error::EtcdError;
use self::error::{GrpcCode, Result};
use self::framing::{EtcdMessage, Framing};
use self::reader::MessageReader;
use crate::http::{HttpResponse, token};
use crate::node::{Caller, Node};

/// Pages do not accept POST, so these routes shadow no page.
pub fn framing_of(head: &Parts) -> Option<Framing> {
    let kind = head.headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    match head.method {
        Method::POST if kind.starts_with(b"application/grpc") => Some(Framing::Grpc),
        Method::POST => head.uri.path().starts_with("/v3/").then_some(Framing::Json),
        _ => None,
    }
}

pub async fn respond(
    node: &Rc<Node>,
    framing: Framing,
    head: &Parts,
    body: Incoming,
) -> HttpResponse {
    let credential = token_of(&head.headers).map(|token| node.credentials.from_token(&token));
    let caller = Caller { node: node.clone(), credential };
    let reader = MessageReader::new(caller.clone(), framing, body);
    let needs_leader = head.headers.get("hasleader").is_some_and(|value| value == "true");
    let exchange = Exchange { caller, framing, reader, needs_leader };
    let routed = route(exchange, head.uri.path()).await;
    routed.unwrap_or_else(|error| framing.reject(&error))
}

/// Ignores a password in a request with an Origin, because a browser adds it to any page's form.
pub fn token_of(headers: &HeaderMap) -> Option<Vec<u8>> {
    let bare = headers.get("token").or(headers.get(AUTHORIZATION))?.as_bytes();
    if !bare.contains(&b' ') {
        return Some(bare.into());
    }
    let is_not_from_browser = token::is_bearer(headers) || !headers.contains_key(ORIGIN);
    token::from_headers(headers).filter(|_| is_not_from_browser)
}

struct Exchange {
    caller: Caller,
    framing: Framing,
    reader: MessageReader,
    /// The client prefers that its stream fails rather than resumes when there is no leader.
    needs_leader: bool,
}

async fn route(mut exchange: Exchange, path: &str) -> Result<HttpResponse> {
    let node = exchange.caller.node.clone();
    node.config.check_data_ready().map_err(|why| EtcdError::Other(GrpcCode::Unavailable, why.1))?;
    node.check_memory_budget(exchange.caller.credential)
        .map_err(|limit| EtcdError::from(limit).retryable())?;
    let name = match exchange.framing {
        Framing::Grpc => path.strip_prefix("/etcdserverpb."),
        Framing::Json => path.strip_prefix("/v3/"),
    };
    match name.unwrap_or_default() {
        "KV/Range" | "kv/range" => exchange.unary(keys::range).await,
        "KV/Put" | "kv/put" => exchange.unary(keys::put).await,
        "KV/DeleteRange" | "kv/deleterange" => exchange.unary(keys::delete).await,
        "KV/Txn" | "kv/txn" => {
            exchange.reader.precheck = keys::precheck_txn;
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
        _ => Err(EtcdError::unimplemented(path.get(..200).unwrap_or(path))),
    }
}

impl Exchange {
    async fn unary<Q: EtcdMessage, A: EtcdResponse>(
        mut self,
        handle: impl AsyncFnOnce(&Caller, Q) -> Result<A>,
    ) -> Result<HttpResponse> {
        let answer = handle(&self.caller, self.reader.read_one().await?).await?;
        Ok(self.framing.respond(answer, self.caller.node.clients.idle_timeout()))
    }

    /// The Go client authenticates before each stream, and abandons its watches on any etcd error
    /// text.
    async fn authenticate(self) -> Result<HttpResponse> {
        let needs_leader = self.needs_leader;
        self.unary(cluster::authenticate).await.map_err(|error| match error {
            error if error == EtcdError::TIMED_OUT && needs_leader => EtcdError::NO_LEADER,
            error if [EtcdError::TIMED_OUT, EtcdError::OVERLOADED].contains(&error) => {
                EtcdError::new(GrpcCode::Unavailable, "troika: the token cannot be checked now")
            }
            error => error,
        })
    }

    /// Checks the token first, so that an unauthenticated client cannot hold a stream open.
    async fn streaming<S: Stream<Item = Result<Bytes>> + 'static>(
        self,
        serve: impl FnOnce(Caller, Framing, MessageReader) -> S,
    ) -> Result<HttpResponse> {
        let Self { caller, framing, reader, needs_leader } = self;
        let reword = move |error| match error {
            error if error == EtcdError::TIMED_OUT && needs_leader => EtcdError::NO_LEADER,
            // Otherwise clients would abandon the stream permanently.
            error => EtcdError::retryable(error),
        };
        caller.check_token().await.map_err(reword)?;
        Ok(framing.stream(serve(caller, framing, reader).map_err(reword)))
    }
}
