//! Invokes an app on the replicas, unless its reply is cached.

use std::time::Duration;

use hyper::Method;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, sleep};
use troika_https::budget::unmetered;
use troika_operations::Response;
use troika_operations::app::{
    AppOperation, AppRequest, AppResponse, MountPoint, REQUEST_BODY_BYTES_MAX,
};
use troika_troxy::{CacheVariant, RequestError};
use troika_wire::Digest;
use troika_wire::envelope::{Credential, IdempotencyKey};

use super::{AppsState, request, respond};
use crate::http::reservation::Reservation;
use crate::http::{HttpResponse, IDEMPOTENCY_KEY, Problem, Result};
use crate::node::Caller;
use crate::node::staged::{StagedBlob, TAIL_BYTES_MAX};
use crate::request::RequestContext;
use crate::request::body::read_limited;

const UNIQUE_KEY_BYTES_MIN: usize = 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const TOO_MANY_CALLS: Problem = Problem::unavailable(
    "This node runs 256 requests to apps at once, and this one waited too long for its turn.",
);
const BUSY: Problem = Problem::unavailable(
    "Apps are taking too many steps just now, and this request needs many. It had no effect.",
);

/// Whether the request can be routed by the cached mounts, that is, retried safely if they are
/// stale.
pub fn can_use_cached_mounts(context: &RequestContext, body: &Incoming) -> bool {
    let fits = body.size_hint().upper().is_some_and(|bytes| bytes <= REQUEST_BODY_BYTES_MAX as u64);
    fits && !context.head.headers.contains_key(IDEMPOTENCY_KEY)
}

/// Returns `None` if no app is mounted there after all. The body can then be read again.
pub async fn call(
    apps: &AppsState,
    context: &RequestContext<'_>,
    body: &mut Incoming,
    place: &MountPoint,
) -> Result<Option<HttpResponse>> {
    let mut call = request::to_call(context).await?;
    let bytes = read_limited(context, body, REQUEST_BODY_BYTES_MAX, || request::TOO_LARGE).await?;
    let is_read = matches!(context.head.method, Method::GET | Method::HEAD);
    let (bytes, idempotency_key) = match is_read {
        true => (Default::default(), None),
        false => (bytes.clone(), idempotency_key(context, place, &call, &bytes)?),
    };
    let is_long = bytes.len() > TAIL_BYTES_MAX;
    let _staging_permit = if is_long { Some(apps.staging_permits.acquire(1).await) } else { None };
    let caller = Caller { credential: None, ..context.caller.clone() };
    let (payload, _chunks) = StagedBlob::for_request(&caller, bytes.clone()).await?;
    call.body = payload;

    // Only for the rules that demand a certificate. The app does not see it.
    let credential = context.certificate;
    let give_up_at = Instant::now() + RETRY_TIMEOUT;
    let mut reservation = Reservation::default();
    let ran = loop {
        let client = &context.node.client;
        let operation = AppOperation::Call(call.clone().into(), reservation.bytes()).into();
        let permit = apps.call_permits.acquire_within(1, client.request_timeout).await;
        let permit = permit.ok_or(TOO_MANY_CALLS)?;
        let voted = match is_read {
            true => {
                client.read_variant(credential, operation, variant(&call, place, credential)).await
            }
            false => client.order_with_key(credential, operation, idempotency_key).await,
        };
        drop(permit);
        if is_read {
            context.record_read(voted.via);
        }
        match voted.answer? {
            Response::App(AppResponse::Ran(ran)) => break ran,
            Response::App(AppResponse::ResponseTooLarge(bytes)) if bytes > reservation.bytes() => {
                reservation.cover(bytes)?
            }
            Response::App(AppResponse::RetryLater) if Instant::now() < give_up_at => {
                sleep(RETRY_INTERVAL).await
            }
            Response::App(AppResponse::RetryLater) => return Err(BUSY),
            Response::App(AppResponse::NotMounted) => {
                context.put_back(bytes);
                return Ok(None);
            }
            _ => return Err(Problem::UNEXPECTED),
        }
    };
    if ran.nonce == call.nonce() {
        unmetered(|| apps.log.borrow_mut().add(context, &ran));
    } else if call.headers.digest(&ran.headers_read.0) != ran.headers_read.1 {
        // The stored reply was made for a request whose headers, as the app read them, were
        // different.
        return Err(RequestError::KeyReused.into());
    }
    if ran.mount_point != *place {
        apps.refresh(context.node).await.ok();
    }
    respond::respond(context, *ran, reservation).map(Some)
}

/// The random seed is left out, because a reply that used it is never cached.
fn variant(
    call: &AppRequest,
    place: &MountPoint,
    credential: Option<Credential>,
) -> Box<CacheVariant> {
    let AppRequest { host, path, method, url, headers, .. } = call;
    let (family, rest) =
        (Digest::of("app", place), Digest::of("call", &(host, path, method, url, credential)));
    Box::new(CacheVariant { family, rest, headers: headers.clone() })
}

fn idempotency_key(
    context: &RequestContext,
    place: &MountPoint,
    call: &AppRequest,
    body: &[u8],
) -> Result<Option<IdempotencyKey>> {
    let Some(key) = call.headers.0.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    let given =
        context.idempotency_key(&(place, context.head.uri.query(), Digest::of_bytes(body)))?;
    if key.len() >= UNIQUE_KEY_BYTES_MIN {
        return Ok(given);
    }
    // A short key may collide with another user's, so add the cookies. Long keys do without,
    // because cookies may change before a retry.
    let apart = |key: Digest| Digest::of("short key", &(key, call.headers.0.get("cookie")));
    Ok(given.map(|given| IdempotencyKey { key: apart(given.key), ..given }))
}
