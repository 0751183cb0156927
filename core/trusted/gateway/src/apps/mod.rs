//! Requests to users' apps, and the commands that manage those.

mod calling;
mod log;
pub mod management;
mod payload;
mod request;
mod responding;

use std::cell::RefCell;

use hyper::Method;
use hyper::body::Incoming;
use troika_https::budget::FairSemaphore;
use troika_operations::app::{Answer, Mounts, Operation, Place};
use troika_operations::site::{self, Refusal};

use self::log::Log;
use crate::GatewayState;
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::response::Response;

/// More would only be told to ask again, batch after batch.
const CALLS_MAX: usize = 256;
/// Anyone may send a long body, and the site needs the rest of the cluster's uploads.
const STAGED_MAX: usize = 32;
const CHANGING: Problem = Problem::unavailable("An app has just been mounted or removed here.");

pub struct Apps {
    /// As this node last saw them. It is only a guess: the replicas refuse a request that it sends
    /// the wrong way, and then it is read again.
    mounts: RefCell<Mounts>,
    turns: FairSemaphore,
    staging: FairSemaphore,
    log: RefCell<Log>,
}

impl Default for Apps {
    fn default() -> Self {
        Self {
            mounts: RefCell::default(),
            turns: FairSemaphore::new(CALLS_MAX),
            staging: FairSemaphore::new(STAGED_MAX),
            log: RefCell::default(),
        }
    }
}

/// Gives the request to the app that covers its path, or else to `site`.
pub async fn route(
    visit: &RequestContext<'_>,
    body: &mut Incoming,
    site: impl AsyncFnOnce(&mut Incoming) -> Result<Response, Problem>,
) -> Result<Response, Problem> {
    if visit.target.draft.is_some() {
        return site(body).await;
    }
    let method = &visit.head.method;
    // For these speed matters, and the site itself notices an app.
    let is_common = matches!(*method, Method::GET | Method::HEAD | Method::PUT);
    let place = match guess(visit) {
        None if !is_common => Box::pin(look_up(visit)).await?,
        Some(_) if !calling::can_guess(visit, body) => Box::pin(look_up(visit)).await?,
        place => place,
    };
    if let Some(place) = place {
        if let Some(response) = Box::pin(calling::call(visit, body, &place)).await? {
            return Ok(response);
        }
        Box::pin(look_up(visit)).await?;
    }
    let problem = match site(body).await {
        Ok(response) => return Ok(response),
        Err(problem) => problem,
    };
    let is_mounted = problem == Refusal::Mounted.into();
    let is_refused_early = *method == Method::PUT && problem.0.is_client_error();
    if !(is_mounted || (is_refused_early && !visit.has_taken_body.get())) {
        return Err(problem);
    }
    match Box::pin(look_up(visit)).await? {
        Some(place) if !visit.has_taken_body.get() => {
            Box::pin(calling::call(visit, body, &place)).await?.ok_or(CHANGING)
        }
        // It is the destination that lies behind an app.
        None if matches!(method.as_str(), "MOVE" | "COPY") => Err(problem),
        _ => Err(if is_mounted { CHANGING } else { problem }),
    }
}

fn guess(visit: &RequestContext) -> Option<Place> {
    visit.node.apps.mounts.borrow().covering(&visit.target.host, &visit.target.path).cloned()
}

async fn look_up(visit: &RequestContext<'_>) -> Result<Option<Place>, Problem> {
    refresh(visit.node).await.map(|()| guess(visit))
}

async fn refresh(node: &GatewayState) -> Result<(), Problem> {
    let mounts = node.client.read(None, &site::Operation::App(Operation::Mounts)).await.answer?;
    let site::Answer::App(Answer::Mounts(mounts)) = mounts else { return Err(Problem::UNEXPECTED) };
    *node.apps.mounts.borrow_mut() = mounts;
    Ok(())
}
