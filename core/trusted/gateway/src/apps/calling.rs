//! Has the replicas run an app, unless the cache has its reply.

use std::time::Duration;

use hyper::Method;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, sleep};
use troika_https::budget::unmetered;
use troika_operations::app::{Answer, Call, Operation, Place, REQUEST_BODY_BYTES_MAX};
use troika_operations::site;
use troika_troxy::{Input, Unavailable, Variant};
use troika_wire::Digest;
use troika_wire::codec::encode;
use troika_wire::envelope::{IdempotencyKey, Request};

use super::{payload, refresh, request, responding};
use crate::client::Voted;
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::reservation::Reservation;
use crate::response::Response;

const IDEMPOTENCY_KEY: &str = "idempotency-key";
const UNIQUE_KEY_BYTES_MIN: usize = 20;
const PAUSE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(10);
const CROWDED: Problem = Problem::unavailable(
    "This node runs 256 requests to apps at once, and this one waited too long for its turn.",
);
const BUSY: Problem = Problem::unavailable(
    "Apps are taking too many steps just now, and this request needs many. It had no effect.",
);

/// Whether the replicas would put right all that follows from a wrong guess of the place.
pub fn can_guess(visit: &RequestContext, body: &Incoming) -> bool {
    let fits = body.size_hint().upper().is_some_and(|bytes| bytes <= REQUEST_BODY_BYTES_MAX as u64);
    fits && !visit.head.headers.contains_key(IDEMPOTENCY_KEY)
}

/// Nothing if there is no app after all. Then the body can be read again.
pub async fn call(
    visit: &RequestContext<'_>,
    body: &mut Incoming,
    place: &Place,
) -> Result<Option<Response>, Problem> {
    let mut call = request::describe(visit).await?;
    let bytes =
        crate::body::within(visit, body, REQUEST_BODY_BYTES_MAX, || request::TOO_LARGE).await?;
    let is_read = matches!(visit.head.method, Method::GET | Method::HEAD);
    let (bytes, once) = match is_read {
        true => (Default::default(), None),
        false => (bytes.clone(), once(visit, place, &call, &bytes)?),
    };
    let _staged;
    (call.body, _staged) = payload::stage(visit.node, bytes.clone()).await?;

    let give_up_at = Instant::now() + PATIENCE;
    let mut reservation = Reservation::default();
    let ran = loop {
        let operation = Operation::CallWithin(call.clone().into(), reservation.bytes());
        let request = Request {
            once: once.map(Box::new),
            ..Request::new(None, encode(&site::Operation::App(operation)))
        };
        let voted = ask(visit, request, is_read.then(|| variant(&call, place))).await?;
        if is_read {
            visit.note_read(voted.via);
        }
        match voted.answer? {
            site::Answer::App(Answer::Ran(ran)) => break ran,
            site::Answer::App(Answer::NeedsRoom(bytes)) if bytes > reservation.bytes() => {
                reservation.cover(bytes)?
            }
            site::Answer::App(Answer::Later) if Instant::now() < give_up_at => sleep(PAUSE).await,
            site::Answer::App(Answer::Later) => return Err(BUSY),
            site::Answer::App(Answer::NotMounted) => {
                visit.put_back(bytes);
                return Ok(None);
            }
            _ => return Err(Problem::UNEXPECTED),
        }
    };
    if ran.nonce == call.nonce() {
        unmetered(|| visit.node.apps.log.borrow_mut().add(visit, &ran));
    } else if call.headers.digest(&ran.read.0) != ran.read.1 {
        // The reply was kept for someone whom the app could tell from this client.
        return Err(Unavailable::KeyReused.into());
    }
    if ran.place != *place {
        refresh(visit.node).await.ok();
    }
    responding::respond(visit, *ran, reservation).map(Some)
}

async fn ask(
    visit: &RequestContext<'_>,
    request: Request,
    variant: Option<Box<Variant>>,
) -> Result<Voted, Problem> {
    let node = visit.node;
    let _turn = node.apps.turns.acquire_within(1, node.request_timeout).await.ok_or(CROWDED)?;
    let input = |ticket, request| match variant {
        Some(variant) => Input::ReadVariant(ticket, request, variant),
        None => Input::Request(ticket, request),
    };
    Ok(node.client.ask(input, request).await)
}

/// The seed is left out: a reply that has used it is never cached.
fn variant(Call { host, path, method, url, headers, .. }: &Call, place: &Place) -> Box<Variant> {
    let (family, rest) = (Digest::of("app", place), Digest::of("call", &(host, path, method, url)));
    Box::new(Variant { family, rest, headers: headers.clone() })
}

fn once(
    visit: &RequestContext,
    place: &Place,
    call: &Call,
    body: &[u8],
) -> Result<Option<IdempotencyKey>, Problem> {
    let Some(key) = call.headers.0.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    let once = visit.once(&(place, visit.head.uri.query(), Digest::of_bytes(body)))?;
    if key.len() >= UNIQUE_KEY_BYTES_MIN {
        return Ok(once);
    }
    // Other users choose the same. Cookies tell them apart, but may change before a retry.
    let apart = |key: Digest| Digest::of("short key", &(key, call.headers.0.get("cookie")));
    Ok(once.map(|once| IdempotencyKey { key: apart(once.key), ..once }))
}
