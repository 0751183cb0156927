//! Routes each request to its handler, and adds the headers that every response gets.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use http_body_util::{Either, Full};
use hyper::body::{Body as _, Incoming};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, StatusCode, Version, header};
use openssl::x509::X509;
use troika_https::Respond;
use troika_https::budget::{MemoryBudget, unmetered};
use troika_operations::ServiceError;
use troika_wire::cache::{Miss, Via};

use crate::adapters::Adapters;
use crate::etcd::Probe;
use crate::http::response::{self, ResponseBody};
use crate::http::{CACHE_STATUS, HttpResponse, Problem, Result, path};
use crate::node::connection::{ClientConnection, ClientPort};
use crate::node::metrics::traffic;
use crate::node::status;
use crate::request::RequestContext;
use crate::{admin, dav, etcd, site, txn};

const NOT_A_MEMBER: Problem = Problem::unavailable("This node is not a member of a cluster.");
const ONLY_ETCD: Problem =
    Problem::new(StatusCode::NOT_FOUND, "This port serves only etcd's v3 API.");
/// Browsers share a connection between host names, and answer this status with a new one.
const NOT_ASKED: Problem = Problem::new(
    StatusCode::MISDIRECTED_REQUEST,
    "This needs a client certificate, which this connection was not asked for. Open a new one, with this site's name.",
);
const FROM_ANOTHER_ORIGIN: Problem = Problem::new(
    StatusCode::FORBIDDEN,
    "A client certificate does not count in a write that a page of another origin sends.",
);
const NON_MEMBER_BUDGET_BYTES: usize = 16 * 1024 * 1024;

/// Serves a node's clients. The default is that of a node in no cluster, which answers only 503.
#[derive(Clone, Default)]
pub struct Gateway {
    adapters: Option<Rc<Adapters>>,
    connection: ClientConnection,
}

impl Gateway {
    pub(crate) fn new(adapters: Rc<Adapters>) -> Self {
        Self { adapters: Some(adapters), connection: ClientConnection::default() }
    }

    /// Serves only etcd's API, on this port.
    #[must_use]
    pub fn for_etcd(&self, port: u16) -> Self {
        Self { connection: ClientConnection::new(ClientPort::Etcd(port)), ..self.clone() }
    }
}

impl Respond for Gateway {
    type Body = ResponseBody;

    async fn respond(self, request: Request<Incoming>, client: IpAddr) -> HttpResponse {
        let (head, mut body) = request.into_parts();
        let Some(adapters) = self.adapters else { return finish(&head, NOT_A_MEMBER.into()) };
        let node = &adapters.node;
        let is_logged = node.config.settings.get().is_some_and(|settings| settings.access_log);
        let is_sampled = node.metrics.traffic.borrow_mut().is_sampled();
        let began = (is_logged || is_sampled).then(Instant::now);
        let response = match etcd::framing_of(&head) {
            Some(framing) => {
                Box::pin(etcd::respond(node, framing, &self.connection, &head, body)).await
            }
            None => {
                let response = match (self.connection.port, Probe::at(head.uri.path())) {
                    (ClientPort::Https, _) => {
                        handle_request(&adapters, &self.connection, &head, &mut body, client).await
                    }
                    (_, Some(probe)) => Box::pin(probe.respond(node, &head)).await,
                    (_, None) => ONLY_ETCD.into(),
                };
                if head.version == Version::HTTP_2 {
                    crate::request::body::discard_rest(body);
                }
                response
            }
        };
        let response = finish(&head, response);
        let took = began.map(|began| began.elapsed());
        if let Some(took) = took.filter(|_| is_sampled) {
            node.metrics.traffic.borrow_mut().time(took);
        }
        if let Some(took) = took.filter(|_| is_logged) {
            unmetered(|| node.metrics.access_log.borrow_mut().add(&head, client, &response, took));
        }
        traffic::count(&node.metrics.traffic, response)
    }

    fn after_asking(self, certificate: Option<X509>) -> Self {
        Self { connection: self.connection.after_asking(certificate), ..self }
    }

    fn is_owner(&self, headers: &HeaderMap) -> bool {
        let presented = self.adapters.as_ref().map(|it| &it.node).zip(etcd::token_of(headers));
        presented.is_some_and(|(node, token)| node.credentials.from_token(&token) == node.owner)
    }

    fn budget(&self) -> Rc<MemoryBudget> {
        let own = self.adapters.as_ref().map(|it| it.node.budget.clone());
        own.unwrap_or_else(|| MemoryBudget::new(NON_MEMBER_BUDGET_BYTES))
    }
}

async fn handle_request(
    adapters: &Adapters,
    connection: &ClientConnection,
    head: &Parts,
    body: &mut Incoming,
    client: IpAddr,
) -> HttpResponse {
    let node = &adapters.node;
    let asks_options = head.method == Method::OPTIONS && !path::is_reserved(head.uri.path());
    let mut context = match RequestContext::new(node, head, client) {
        Ok(context) => context,
        Err(_) if asks_options => return dav::options(),
        Err(problem) => return problem.into(),
    };
    // A certificate that is of no use must not keep its client from the public pages.
    let mut why_not = None;
    if connection.was_asked && !context.may_use_certificate() {
        why_not = Some(FROM_ANOTHER_ORIGIN);
    } else if connection.was_asked {
        match Box::pin(connection.credential(node)).await {
            Ok(credential) => context.certificate = credential,
            Err(problem) => why_not = Some(problem),
        }
    }
    context.caller.credential = context.caller.credential.or(context.certificate);
    let explain = |problem| match problem {
        _ if problem == ServiceError::NeedsCertificate.into() => {
            if connection.was_asked {
                why_not.unwrap_or(problem)
            } else {
                NOT_ASKED
            }
        }
        Problem(status @ StatusCode::SERVICE_UNAVAILABLE, why) => {
            Problem(status, status::with_condition(&why, node).into())
        }
        _ => problem,
    };
    let routed = match node.check_memory_budget(context.caller.credential) {
        Ok(()) => route_with_either(adapters, &mut context, body).await.map_err(explain),
        Err(limit) => Err(limit.into()),
    };
    // The rule may be newer than this node's settings. The client's next connection must be asked.
    if routed.as_ref().err() == Some(&NOT_ASKED) {
        Box::pin(node.refresh_settings()).await.ok();
    }
    let response = routed.unwrap_or_else(|problem| {
        if txn::owns(&context.target.path) { txn::error_response(problem) } else { problem.into() }
    });
    match context.via.get() {
        Some(via) => response::with(response, CACHE_STATUS, cache_status(via)),
        None => response,
    }
}

/// A browser goes on sending a password that it was once given, also where a certificate is needed.
async fn route_with_either(
    adapters: &Adapters,
    context: &mut RequestContext<'_>,
    body: &mut Incoming,
) -> Result<HttpResponse> {
    loop {
        let routed = route(adapters, context, body).await;
        let has_another =
            context.certificate.is_some_and(|it| Some(it) != context.caller.credential);
        let may_retry = has_another && matches!(context.head.method, Method::GET | Method::HEAD);
        if !may_retry || routed.as_ref().err() != Some(&ServiceError::NeedsCertificate.into()) {
            return routed;
        }
        context.caller.credential = context.certificate;
    }
}

/// Rare requests are boxed, so that they do not make the future of a common one large.
async fn route(
    adapters: &Adapters,
    context: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<HttpResponse> {
    if path::is_reserved(&context.target.path) {
        let response = match txn::owns(&context.target.path) {
            true => Box::pin(txn::route(&adapters.retry_throttle, context, body)).await?,
            false => Box::pin(admin::route(adapters, context, body)).await?,
        };
        return Ok(response::with(response, header::CACHE_CONTROL, "no-store"));
    }
    context.node.config.check_data_ready()?;
    // A request for a draft never goes to an app.
    let is_live = context.target.draft.is_none();
    if is_live && let Some(response) = adapters.apps.route(context, body).await? {
        return Ok(response);
    }
    let from_site = match context.head.method {
        Method::GET | Method::HEAD => match Probe::at(&context.target.path).filter(|_| is_live) {
            Some(probe) => Box::pin(page_or_probe(adapters, context, probe)).await,
            None => site::get(&adapters.gzip_cache, context).await,
        },
        Method::PUT => Box::pin(site::put(context, body)).await,
        Method::DELETE => Box::pin(site::delete(context)).await,
        Method::OPTIONS => Ok(dav::options()),
        _ => Box::pin(dav::route(context, body)).await,
    };
    match from_site {
        Err(problem) if is_live => {
            Box::pin(adapters.apps.route_after_site(context, body, problem)).await
        }
        response => response,
    }
}

async fn page_or_probe(
    adapters: &Adapters,
    context: &RequestContext<'_>,
    probe: Probe,
) -> Result<HttpResponse> {
    match site::has_page(context).await? {
        true => site::get(&adapters.gzip_cache, context).await,
        false => Ok(probe.respond(context.node, context.head).await),
    }
}

fn finish(head: &Parts, mut response: HttpResponse) -> HttpResponse {
    if head.method == Method::HEAD {
        let length = response.body().size_hint().exact().filter(|length| *length > 0);
        response.headers_mut().extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
        *response.body_mut() = Either::Left(Full::default());
    }
    response::with(response, header::X_CONTENT_TYPE_OPTIONS, "nosniff")
}

/// RFC 9211.
fn cache_status(via: Via) -> &'static str {
    match via {
        Via::Cache => "troika; hit",
        Via::Bypass => "troika; fwd=bypass",
        Via::Miss(Miss::Cold) => "troika; fwd=miss; detail=cold",
        Via::Miss(Miss::Evicted) => "troika; fwd=miss; detail=evicted",
        Via::Miss(Miss::EpochChange) => "troika; fwd=miss; detail=epoch-change",
        Via::Miss(Miss::Invalidated) => "troika; fwd=stale; detail=invalidated",
        Via::Miss(Miss::ProbeTimedOut) => "troika; fwd=stale; detail=probe-timed-out",
    }
}
