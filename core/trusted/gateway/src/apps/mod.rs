//! Routes requests to users' apps, and handles the commands that manage apps.

mod invoke;
mod log;
pub mod management;
mod payload;
mod request;
mod respond;

use std::cell::RefCell;

use hyper::Method;
use hyper::body::Incoming;
use troika_https::budget::FairSemaphore;
use troika_operations::app::{AppOperation, AppResponse, MountPoint, MountTable};
use troika_operations::site::{self, SiteError};

use self::log::AppLog;
use crate::GatewayState;
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::response::HttpResponse;

/// The replicas would only tell further calls to retry, batch after batch.
const CALLS_MAX: usize = 256;
/// Anyone may send a long body to an app, so leave most of the cluster's upload slots to the site.
const STAGED_MAX: usize = 32;
const CHANGING: Problem = Problem::unavailable("An app has just been mounted or removed here.");

pub struct AppsState {
    /// The mounts as this node last saw them. They may be stale: the replicas reject a misrouted
    /// request, and the mounts are then read again.
    mounts: RefCell<MountTable>,
    call_permits: FairSemaphore,
    staging_permits: FairSemaphore,
    log: RefCell<AppLog>,
}

impl Default for AppsState {
    fn default() -> Self {
        Self {
            mounts: RefCell::default(),
            call_permits: FairSemaphore::new(CALLS_MAX),
            staging_permits: FairSemaphore::new(STAGED_MAX),
            log: RefCell::default(),
        }
    }
}

/// Gives the request to the app that covers its path, or else to `site`.
pub async fn route(
    context: &RequestContext<'_>,
    body: &mut Incoming,
    site: impl AsyncFnOnce(&mut Incoming) -> Result<HttpResponse, Problem>,
) -> Result<HttpResponse, Problem> {
    if context.target.draft.is_some() {
        return site(body).await;
    }
    let method = &context.head.method;
    // These methods must be fast, so skip the lookup. The site service reports if an app is
    // mounted.
    let is_common = matches!(*method, Method::GET | Method::HEAD | Method::PUT);
    let place = match cached_mount(context) {
        None if !is_common => Box::pin(look_up_mount(context)).await?,
        Some(_) if !invoke::can_use_cached_mounts(context, body) => {
            Box::pin(look_up_mount(context)).await?
        }
        place => place,
    };
    if let Some(place) = place {
        if let Some(response) = Box::pin(invoke::call(context, body, &place)).await? {
            return Ok(response);
        }
        Box::pin(look_up_mount(context)).await?;
    }
    let problem = match site(body).await {
        Ok(response) => return Ok(response),
        Err(problem) => problem,
    };
    let is_mounted = problem == SiteError::Mounted.into();
    let is_refused_early = *method == Method::PUT && problem.0.is_client_error();
    if !(is_mounted || (is_refused_early && !context.has_taken_body.get())) {
        return Err(problem);
    }
    match Box::pin(look_up_mount(context)).await? {
        Some(place) if !context.has_taken_body.get() => {
            Box::pin(invoke::call(context, body, &place)).await?.ok_or(CHANGING)
        }
        // The app is mounted at the destination, not at the request's path.
        None if matches!(method.as_str(), "MOVE" | "COPY") => Err(problem),
        _ => Err(if is_mounted { CHANGING } else { problem }),
    }
}

fn cached_mount(context: &RequestContext) -> Option<MountPoint> {
    context.node.apps.mounts.borrow().covering(&context.target.host, &context.target.path).cloned()
}

async fn look_up_mount(context: &RequestContext<'_>) -> Result<Option<MountPoint>, Problem> {
    refresh(context.node).await.map(|()| cached_mount(context))
}

async fn refresh(node: &GatewayState) -> Result<(), Problem> {
    let mounts =
        node.client.read(None, &site::SiteOperation::App(AppOperation::Mounts)).await.answer?;
    let site::SiteResponse::App(AppResponse::Mounts(mounts)) = mounts else {
        return Err(Problem::UNEXPECTED);
    };
    *node.apps.mounts.borrow_mut() = mounts;
    Ok(())
}
