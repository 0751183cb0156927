//! The routes of interactive transactions.

mod call;
mod requests;
mod responses;
mod retry_throttle;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::{Method, StatusCode, header};
use serde::de::DeserializeOwned;
use troika_api::txn::{self as json, ROUTE, Step, StepsBody};
use troika_operations::Response;
use troika_operations::kv::KvOperation;
use troika_operations::site::is_within;
use troika_operations::txn::{
    self, AfterSteps, TxnError, TxnId, TxnLimit, TxnOperation, TxnOutcome, TxnRequest, TxnState,
    TxnStep, TxnTarget,
};
use troika_wire::Digest;

use crate::http::{Result, SHORT_BYTES};

pub use self::call::TxnCall;
use self::call::TxnReply;
pub use self::responses::error_response;
pub use self::retry_throttle::RetryThrottle;
use crate::http::reservation::Reservation;
use crate::http::response::{self, NOT_ALLOWED};
use crate::http::{HttpResponse, Problem};
use crate::request::{RequestContext, body};

/// Base64 and escapes take room beyond the 1.5 MiB of keys and values.
const BODY_BYTES_MAX: usize = 4 * 1024 * 1024;
const LONG_BODY: Problem = Problem::too_large("This request's body can have at most 4 MiB.");
const NO_ROUTE: Problem = Problem::new(
    StatusCode::NOT_FOUND,
    "There is no such route. /_troika/txn/openapi.json has them all.",
);

pub fn owns(path: &str) -> bool {
    is_within(path, ROUTE)
}

pub async fn route(
    throttle: &RetryThrottle,
    context: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<HttpResponse> {
    let names: Vec<&str> = context.target.path.trim_end_matches('/').split('/').skip(3).collect();
    let allowed = match names[..] {
        [] => "GET, HEAD, POST",
        [_] => "GET, HEAD",
        [_, "get" | "range" | "put" | "delete" | "steps" | "prepare" | "commit" | "abort"] => {
            "POST"
        }
        _ => return Err(NO_ROUTE),
    };
    if !allowed.split(", ").any(|one| one == context.head.method) {
        return Ok(response::with(error_response(NOT_ALLOWED), header::ALLOW, allowed));
    }
    if names == ["openapi.json"] {
        let description = response::whole(StatusCode::OK, json::OPENAPI);
        return Ok(response::with(description, header::CONTENT_TYPE, "application/json"));
    }
    context.require_bearer()?;
    context.node.config.check_data_ready()?;
    let call = TxnCall { caller: &context.caller, throttle };
    let id = |text: &str| text.parse::<TxnId>().or(Err(responses::UNKNOWN));
    match names[..] {
        [] if context.head.method == Method::POST => {
            let bytes = read(context, body).await?;
            let reply = perform(context, call, requests::begin(parse(&bytes)?)?, bytes).await?;
            let status = (reply.state == TxnState::Open).then_some(StatusCode::CREATED);
            responses::transaction_response(status, reply)
        }
        [] => response::json(StatusCode::OK, &call.list().await?),
        [text, "abort"] => {
            let reply = call.execute(TxnOperation::Abort(id(text)?)).await?;
            let is_done = matches!(reply.state, TxnState::Aborted(_));
            responses::transaction_response(is_done.then_some(StatusCode::OK), reply)
        }
        [text, action] => continue_transaction(context, call, id(text)?, action, body).await,
        [text, ..] => {
            let reply = call.execute(TxnOperation::Inspect(id(text)?)).await?;
            responses::transaction_response(Some(StatusCode::OK), reply)
        }
    }
}

/// Checks the response to [`TxnOperation::Evict`].
pub fn check_evicted(answer: txn::TxnResponse) -> Result<()> {
    match answer.map_err(responses::from_txn_error)? {
        TxnOutcome::Status(_, TxnState::Aborted(_), _) => Ok(()),
        TxnOutcome::Status(_, state, _) => {
            Err(Problem::new(StatusCode::CONFLICT, responses::describe_state(state)))
        }
        _ => Err(Problem::UNEXPECTED),
    }
}

async fn continue_transaction(
    context: &RequestContext<'_>,
    call: TxnCall<'_>,
    id: TxnId,
    action: &str,
    body: &mut Incoming,
) -> Result<HttpResponse> {
    let bytes = read(context, body).await?;
    let single_step = match action {
        "get" => Some(Step::Get(parse(&bytes)?)),
        "range" => Some(Step::Range(parse(&bytes)?)),
        "put" => Some(Step::Put(parse(&bytes)?)),
        "delete" => Some(Step::Delete(parse(&bytes)?)),
        _ => None,
    };
    let is_single_step = single_step.is_some();
    let steps = requests::steps(match single_step {
        Some(step) => vec![step],
        None => parse::<StepsBody>(&bytes)?.steps,
    })?;
    let then = match action {
        "prepare" => AfterSteps::Prepare,
        "commit" => AfterSteps::CommitIfShort,
        _ => AfterSteps::KeepOpen,
    };
    let count = steps.len();
    let request = TxnRequest { target: TxnTarget::Existing(id), steps, then };
    let mut reply = perform(context, call, request, bytes).await?;
    let is_done = match reply.state {
        TxnState::Open => true,
        TxnState::Prepared => reply.results.len() == count,
        TxnState::Committed(_) => then.commits(),
        TxnState::Aborted(_) => false,
    };
    match reply.results.pop_if(|_| is_done && is_single_step) {
        Some(result) => responses::step_response(result),
        None => responses::transaction_response(is_done.then_some(StatusCode::OK), reply),
    }
}

async fn perform(
    context: &RequestContext<'_>,
    call: TxnCall<'_>,
    request: TxnRequest,
    body: Bytes,
) -> Result<TxnReply> {
    let is_keyed = context.header(crate::http::IDEMPOTENCY_KEY).is_some();
    let key = if is_keyed { context.idempotency_key(&Digest::of_bytes(&body))? } else { None };
    drop(body);
    let reads = |step: &TxnStep| matches!(step, TxnStep::Get { .. } | TxnStep::Range { .. });
    if !request.then.commits() {
        return call.run(request, key).await;
    }
    if !request.steps.iter().any(reads) {
        return call.run(TxnRequest { then: AfterSteps::Commit, ..request }, key).await;
    }
    let too_long = responses::from_txn_error(TxnError::LimitExceeded(TxnLimit::ResponseBytes));
    match call.run(request.clone(), key).await {
        Err(problem) if problem == too_long => {}
        reply => return reply,
    }
    let mut reservation = Reservation::default();
    reservation.cover(AfterSteps::Commit.results_bytes_max())?;
    let reply = call.run(TxnRequest { then: AfterSteps::Commit, ..request }, key).await?;
    Ok(TxnReply { reservation, ..reply })
}

/// Reads the body. Checks the token first unless the body is short.
async fn read(context: &RequestContext<'_>, body: &mut Incoming) -> Result<Bytes> {
    let is_short = body.size_hint().upper().is_some_and(|bytes| bytes <= SHORT_BYTES as u64);
    if !is_short && !context.caller.is_owner() {
        let answer = context.caller.order(KvOperation::Summarize).await?;
        let Response::Kv(answer) = answer else { return Err(Problem::UNEXPECTED) };
        answer.outcome.map_err(responses::from_kv_error)?;
        context.caller.charge_to_token();
    }
    body::read_limited(context, body, BODY_BYTES_MAX, || LONG_BODY).await
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    body::parse_json(if bytes.trim_ascii().is_empty() { b"{}" } else { bytes })
}
