//! Routes requests to users' apps.

mod invoke;
mod log;
mod request;
mod respond;

use std::cell::RefCell;

use hyper::Method;
use hyper::body::Incoming;
use troika_https::budget::FairSemaphore;
use troika_operations::app::{AppOperation, AppResponse, MountPoint, MountTable};
use troika_operations::{Response, ServiceError};

use self::log::AppLog;
use crate::http::{HttpResponse, Problem, Result};
use crate::node::Node;
use crate::request::RequestContext;

/// The replicas would only tell further calls to retry, batch after batch.
const CALLS_MAX: usize = 256;
/// Anyone may send a long body to an app, so leave most of the cluster's slots to other requests.
const STAGED_MAX: usize = 32;
const CHANGING: Problem = Problem::unavailable("An app has just been mounted or removed here.");

pub struct AppsState {
    /// The mounts as this node last saw them. They may be stale: the replicas reject a misrouted
    /// request, and the mounts are then read again.
    mounts: RefCell<MountTable>,
    call_permits: FairSemaphore,
    staging_permits: FairSemaphore,
    pub log: RefCell<AppLog>,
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

impl AppsState {
    /// Returns `None` if no app seems to cover the request's path.
    pub async fn route(
        &self,
        context: &RequestContext<'_>,
        body: &mut Incoming,
    ) -> Result<Option<HttpResponse>> {
        // These methods must be fast, so skip the lookup. The site service reports if an app is mounted.
        let is_common = matches!(context.head.method, Method::GET | Method::HEAD | Method::PUT);
        let place = match self.cached_mount(context) {
            None if is_common => return Ok(None),
            Some(place) if invoke::can_use_cached_mounts(context, body) => Some(place),
            _ => Box::pin(self.look_up_mount(context)).await?,
        };
        let Some(place) = place else { return Ok(None) };
        let response = Box::pin(invoke::call(self, context, body, &place)).await?;
        if response.is_none() {
            Box::pin(self.refresh(context.node)).await?;
        }
        Ok(response)
    }

    /// The site has rejected the request with `problem`. That may be because of an app that this node
    /// did not know of yet.
    pub async fn route_after_site(
        &self,
        context: &RequestContext<'_>,
        body: &mut Incoming,
        problem: Problem,
    ) -> Result<HttpResponse> {
        let (method, is_mounted) = (&context.head.method, problem == ServiceError::Mounted.into());
        let is_refused_early = *method == Method::PUT && problem.0.is_client_error();
        if !(is_mounted || (is_refused_early && !context.has_taken_body.get())) {
            return Err(problem);
        }
        match self.look_up_mount(context).await? {
            Some(place) if !context.has_taken_body.get() => {
                invoke::call(self, context, body, &place).await?.ok_or(CHANGING)
            }
            // The app is mounted at the destination, not at the request's path.
            None if matches!(method.as_str(), "MOVE" | "COPY") => Err(problem),
            _ => Err(if is_mounted { CHANGING } else { problem }),
        }
    }

    pub async fn refresh(&self, node: &Node) -> Result<()> {
        let mounts = node.client.read(None, AppOperation::Mounts).await.answer?;
        let Response::App(AppResponse::Mounts(mounts)) = mounts else {
            return Err(Problem::UNEXPECTED);
        };
        *self.mounts.borrow_mut() = mounts;
        Ok(())
    }

    fn cached_mount(&self, context: &RequestContext) -> Option<MountPoint> {
        self.mounts.borrow().covering(&context.target.host, &context.target.path).cloned()
    }

    async fn look_up_mount(&self, context: &RequestContext<'_>) -> Result<Option<MountPoint>> {
        self.refresh(context.node).await.map(|()| self.cached_mount(context))
    }
}
