//! Which code answers which request, and what every response gets.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use http_body_util::{Either, Full};
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderName};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, StatusCode, Version};
use troika_https::Respond;
use troika_https::budget::{MemoryBudget, unmetered};
use troika_operations::site::Change;
use troika_wire::cache::{Miss, Via};

use crate::context::RequestContext;
use crate::problem::Problem;
use crate::response::{self, Body, Response};
use crate::traffic::{self, HasMeter, Meter};
use crate::{GatewayState, admin, apps, dav, download, etcd, path, status, txn, upload};

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
const UNFORMED: Problem = Problem::unavailable("This node is no member of a cluster.");
const UNFORMED_BUDGET_BYTES: usize = 16 * 1024 * 1024;

/// A gateway without a [`GatewayState`] only says that it has none.
#[derive(Clone)]
pub struct Gateway(pub Option<Rc<GatewayState>>);

impl Respond for Gateway {
    type Body = Body;

    async fn respond(self, request: Request<Incoming>, client: IpAddr) -> Response {
        let (head, mut body) = request.into_parts();
        let Some(node) = self.0 else { return finish(&head, UNFORMED.into()) };
        let is_logged = node.follower.settings.get().is_some_and(|settings| settings.access_log);
        let is_sampled = node.traffic.borrow_mut().is_sampled();
        let began = (is_logged || is_sampled).then(Instant::now);
        let response = match etcd::dialect_of(&head) {
            Some(dialect) => Box::pin(etcd::respond(&node, dialect, &head, body)).await,
            None => {
                let response = visit(&node, &head, &mut body, client).await;
                if head.version == Version::HTTP_2 {
                    crate::body::discard_rest(body);
                }
                response
            }
        };
        let response = finish(&head, response);
        let took = began.map(|began| began.elapsed());
        if let Some(took) = took.filter(|_| is_sampled) {
            node.traffic.borrow_mut().time(took);
        }
        if let Some(took) = took.filter(|_| is_logged) {
            unmetered(|| node.access_log.borrow_mut().add(&head, client, &response, took));
        }
        traffic::count(node, response)
    }

    fn is_owner(&self, headers: &HeaderMap) -> bool {
        let presented = self.0.as_ref().zip(etcd::token_of(headers));
        presented.is_some_and(|(node, token)| node.credentials.of_token(&token) == node.owner)
    }

    fn budget(&self) -> Rc<MemoryBudget> {
        self.0
            .as_ref()
            .map_or_else(|| MemoryBudget::new(UNFORMED_BUDGET_BYTES), |it| it.budget.clone())
    }
}

impl HasMeter for Rc<GatewayState> {
    fn meter(&self) -> &RefCell<Meter> {
        &self.traffic
    }
}

async fn visit(
    node: &Rc<GatewayState>,
    head: &Parts,
    body: &mut Incoming,
    client: IpAddr,
) -> Response {
    let asks_options = head.method == Method::OPTIONS && !path::is_reserved(head.uri.path());
    let visit = match RequestContext::new(node, head, client) {
        Ok(visit) => visit,
        Err(_) if asks_options => return dav::options(),
        Err(problem) => return problem.into(),
    };
    let explain = |problem| match problem {
        Problem(status @ StatusCode::SERVICE_UNAVAILABLE, why) => {
            Problem(status, status::with_condition(&why, node).into())
        }
        _ => problem,
    };
    let routed = match node.admit(visit.credential) {
        Ok(()) => route(&visit, body).await.map_err(explain),
        Err(limit) => Err(limit.into()),
    };
    let response = routed.unwrap_or_else(|problem| {
        if txn::owns(&visit.target.path) { txn::refusal(problem) } else { problem.into() }
    });
    match visit.via.get() {
        Some(via) => response::with(response, CACHE_STATUS, cache_status(via)),
        None => response,
    }
}

/// Rare requests are boxed, so that they do not make the future of a common one large.
async fn route(visit: &RequestContext<'_>, body: &mut Incoming) -> Result<Response, Problem> {
    if path::is_reserved(&visit.target.path) {
        let response = match txn::owns(&visit.target.path) {
            true => Box::pin(txn::route(visit, body)).await?,
            false => Box::pin(admin::route(visit, body)).await?,
        };
        return Ok(response::with(response, header::CACHE_CONTROL, "no-store"));
    }
    visit.node.check_whole()?;
    apps::route(visit, body, async |body| route_in_site(visit, body).await).await
}

async fn route_in_site(
    visit: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<Response, Problem> {
    match visit.head.method {
        Method::OPTIONS => Ok(dav::options()),
        Method::GET | Method::HEAD => download::get(visit).await,
        Method::PUT => Box::pin(upload::put(visit, body)).await,
        Method::DELETE => Box::pin(delete(visit)).await,
        _ => Box::pin(dav::route(visit, body)).await,
    }
}

async fn delete(visit: &RequestContext<'_>) -> Result<Response, Problem> {
    visit.require_writer().await?;
    visit.write(Change::Delete).await.map(|_| response::written(false))
}

fn finish(head: &Parts, mut response: Response) -> Response {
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
