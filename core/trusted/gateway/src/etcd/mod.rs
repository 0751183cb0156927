//! The adapter for etcd's v3 API, over gRPC and as the JSON gateway.

mod call;
mod cluster;
mod election;
mod encoding;
mod error;
mod framing;
mod keys;
mod leases;
mod lock;
mod methods;
mod probes;
mod queue;
mod range;
mod range_stream;
mod reader;
mod subscription;
mod watch;
mod writer;

use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, ORIGIN};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use troika_etcd_proto::Nothing;
use troika_operations::kv::KvError;

use self::encoding::EtcdResponse;
pub use self::error::EtcdError;
use self::error::{GrpcCode, Result};
use self::framing::{EtcdMessage, Framing};
use self::methods::EtcdMethod;
pub use self::probes::Probe;
use self::reader::MessageReader;
use crate::http::{HttpResponse, Problem, token};
use crate::node::connection::{ClientConnection, ClientPort};
use crate::node::metrics::calls::OpenCall;
use crate::node::{Caller, Node};

const GRPC_OK: u8 = 0;

/// Pages do not accept POST, so these routes shadow no page.
pub fn framing_of(head: &Parts) -> Option<Framing> {
    let kind = head.headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    match head.method {
        Method::POST if kind.starts_with(b"application/grpc") => Some(Framing::Grpc),
        Method::POST => methods::json_route(head.uri.path()).map(|_| Framing::Json),
        _ => None,
    }
}

pub async fn respond(
    node: &Rc<Node>,
    framing: Framing,
    connection: &ClientConnection,
    head: &Parts,
    body: Incoming,
) -> HttpResponse {
    let (credential, why_not) = match token_of(&head.headers) {
        Some(token) => (Some(node.credentials.from_token(&token)), None),
        // A browser presents its certificate for any page's form, as it does a password.
        None if head.headers.contains_key(ORIGIN) => (None, None),
        None => {
            connection.credential(node).await.map_or_else(|why| (None, Some(why)), |it| (it, None))
        }
    };
    let caller = Caller { node: node.clone(), credential };
    let reader = MessageReader::new(caller.clone(), framing, body);
    let needs_leader = head.headers.get("hasleader").is_some_and(|value| value == "true");
    let Some(method) = EtcdMethod::at(framing, head.uri.path()) else {
        return framing.reject(&methods::not_served(head.uri.path()));
    };
    let call = Rc::new(node.metrics.etcd_calls.begin(method.name(), GrpcCode::Cancelled as u8));
    let exchange = Exchange { caller, framing, reader, needs_leader, call: call.clone() };
    route(exchange, method, connection.port).await.unwrap_or_else(|error| {
        let error = match (error, why_not) {
            (EtcdError::Refused(KvError::NoToken), Some(Problem(StatusCode::FORBIDDEN, why))) => {
                EtcdError::Other(GrpcCode::Unauthenticated, format!("troika: {why}").into())
            }
            (EtcdError::Refused(KvError::NoToken), Some(problem)) => problem.into(),
            (error, _) => error,
        };
        call.code.set(error.code() as u8);
        framing.reject(&error)
    })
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
    call: Rc<OpenCall>,
}

async fn route(
    mut exchange: Exchange,
    method: EtcdMethod,
    port: ClientPort,
) -> Result<HttpResponse> {
    let node = exchange.caller.node.clone();
    node.config.check_data_ready().map_err(|why| EtcdError::Other(GrpcCode::Unavailable, why.1))?;
    node.check_memory_budget(exchange.caller.credential)
        .map_err(|limit| EtcdError::from(limit).retryable())?;
    match method {
        EtcdMethod::Range => exchange.unary(keys::range).await,
        EtcdMethod::RangeStream => exchange.streaming(range_stream::serve).await,
        EtcdMethod::Put => exchange.unary(keys::put).await,
        EtcdMethod::DeleteRange => exchange.unary(keys::delete).await,
        EtcdMethod::Txn => {
            exchange.reader.precheck = keys::precheck_txn;
            exchange.unary(keys::txn).await
        }
        EtcdMethod::Compact => exchange.unary(keys::compact).await,
        EtcdMethod::Watch => exchange.streaming(watch::serve).await,
        EtcdMethod::LeaseGrant => exchange.unary(leases::grant).await,
        EtcdMethod::LeaseKeepAlive => exchange.streaming(leases::keep_alive).await,
        EtcdMethod::LeaseRevoke => exchange.unary(leases::revoke).await,
        EtcdMethod::LeaseTimeToLive => exchange.unary(leases::time_to_live).await,
        EtcdMethod::LeaseLeases => exchange.unary(leases::list).await,
        EtcdMethod::Authenticate => exchange.authenticate().await,
        EtcdMethod::MemberList => {
            exchange.unary(async |caller, _: Nothing| cluster::members(caller, port).await).await
        }
        EtcdMethod::Status => exchange.unary(cluster::status).await,
        EtcdMethod::Alarm => exchange.unary(cluster::alarms).await,
        EtcdMethod::Defragment => exchange.unary(cluster::defragment).await,
        EtcdMethod::HashKv => exchange.unary(cluster::hash).await,
        EtcdMethod::Unlock => exchange.unary(lock::unlock).await,
        EtcdMethod::Proclaim => exchange.unary(election::proclaim).await,
        EtcdMethod::Leader => exchange.unary(election::leader).await,
        EtcdMethod::Observe => exchange.streaming(election::observe).await,
        EtcdMethod::Resign => exchange.unary(election::resign).await,
        // Boxed, so that they do not make the future of every call large.
        EtcdMethod::Lock => Box::pin(exchange.unary(lock::lock)).await,
        EtcdMethod::Campaign => Box::pin(exchange.unary(election::campaign)).await,
    }
}

impl Exchange {
    async fn unary<Q: EtcdMessage, A: EtcdResponse>(
        mut self,
        handle: impl AsyncFnOnce(&Caller, Q) -> Result<A>,
    ) -> Result<HttpResponse> {
        let answer = handle(&self.caller, self.reader.read_one().await?).await?;
        self.call.code.set(GRPC_OK);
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
        let Self { caller, framing, reader, needs_leader, call } = self;
        let reword = move |error| match error {
            error if error == EtcdError::TIMED_OUT && needs_leader => EtcdError::NO_LEADER,
            // Otherwise clients would abandon the stream permanently.
            error => EtcdError::retryable(error),
        };
        caller.check_token().await.map_err(reword)?;
        let failed = call.clone();
        let frames = serve(caller, framing, reader).map_err(reword);
        let frames = frames.inspect_err(move |error| failed.code.set(error.code() as u8));
        let end = stream::poll_fn(move |_| {
            call.code.set(GRPC_OK);
            Poll::Ready(None)
        });
        Ok(framing.stream(frames.chain(end)))
    }
}
