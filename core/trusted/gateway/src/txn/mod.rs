//! The routes of interactive transactions.

mod answers;
mod call;
mod requests;
mod turns;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Method, StatusCode, header};
use serde::de::DeserializeOwned;
use troika_api::txn::{self as json, ROUTE, Step, Steps};
use troika_api::{SiteOutcome, TransactionCommand};
use troika_operations::site::is_within;
use troika_operations::txn::{
    self, Id, Limit, Operation, Outcome, Refusal, State, Subject, Then, Work,
};
use troika_wire::Digest;

pub use self::answers::refusal;
use self::call::{Call, Told};
pub use self::turns::Turns;
use crate::body;
use crate::commands::{self, Sender};
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::reservation::Reservation;
use crate::response::{self, NOT_ALLOWED, Response};

/// Base64 and escapes take room beyond the 1.5 MiB of keys and values.
const BODY_BYTES_MAX: usize = 4 * 1024 * 1024;
const LONG_BODY: Problem =
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "This request's body can have at most 4 MiB.");
const NO_ROUTE: Problem = Problem::new(
    StatusCode::NOT_FOUND,
    "There is no such route. /_troika/txn/openapi.json has them all.",
);

pub fn owns(path: &str) -> bool {
    is_within(path, ROUTE)
}

pub async fn route(visit: &RequestContext<'_>, body: &mut Incoming) -> Result<Response, Problem> {
    let names: Vec<&str> = visit.target.path.trim_end_matches('/').split('/').skip(3).collect();
    let allowed = match names[..] {
        [] => "GET, HEAD, POST",
        [_] => "GET, HEAD",
        [_, "get" | "range" | "put" | "delete" | "steps" | "prepare" | "commit" | "abort"] => {
            "POST"
        }
        _ => return Err(NO_ROUTE),
    };
    if !allowed.split(", ").any(|one| one == visit.head.method) {
        return Ok(response::with(refusal(NOT_ALLOWED), header::ALLOW, allowed));
    }
    if names == ["openapi.json"] {
        return response::json(StatusCode::OK, &json::openapi());
    }
    visit.require_bearer()?;
    visit.node.check_whole()?;
    let call = Call { node: visit.node, credential: visit.credential };
    let id = |text: &str| text.parse::<Id>().or(Err(answers::UNKNOWN));
    match names[..] {
        [] if visit.head.method == Method::POST => begin(visit, call, body).await,
        [] => response::json(StatusCode::OK, &call.list().await?),
        [text, "abort"] => {
            let told = call.settle(Operation::Abort(id(text)?)).await?;
            let is_done = matches!(told.state, State::Aborted(_));
            answers::whole(is_done.then_some(StatusCode::OK), told)
        }
        [text, action] => go_on(visit, call, id(text)?, action, body).await,
        [text, ..] => {
            answers::whole(Some(StatusCode::OK), call.settle(Operation::Inspect(id(text)?)).await?)
        }
    }
}

/// An administrator's command, which runs with the owner's credential.
pub async fn run(sender: &Sender<'_>, command: TransactionCommand) -> Result<SiteOutcome, Problem> {
    let TransactionCommand::Abort(id) = command else {
        let call = Call { node: sender.node, credential: sender.credential };
        return call.list().await.map(SiteOutcome::Transactions);
    };
    let what = format!("ordered the transaction {id} aborted");
    commands::outcome_of(sender.change(what, &Operation::Evict(id).into()).await?)
}

pub fn outcome_of_eviction(answer: txn::Answer) -> Result<SiteOutcome, Problem> {
    match answer.map_err(answers::of_refusal)? {
        Outcome::Is(_, State::Aborted(_), _) => Ok(SiteOutcome::Done),
        Outcome::Is(_, state, _) => {
            Err(Problem::new(StatusCode::CONFLICT, answers::in_words(state)))
        }
        _ => Err(Problem::UNEXPECTED),
    }
}

async fn begin(
    visit: &RequestContext<'_>,
    call: Call<'_>,
    body: &mut Incoming,
) -> Result<Response, Problem> {
    let bytes = read(visit, call, body).await?;
    let told = perform(visit, call, requests::begin(parse(&bytes)?)?, bytes).await?;
    answers::whole((told.state == State::Open).then_some(StatusCode::CREATED), told)
}

async fn go_on(
    visit: &RequestContext<'_>,
    call: Call<'_>,
    id: Id,
    action: &str,
    body: &mut Incoming,
) -> Result<Response, Problem> {
    let bytes = read(visit, call, body).await?;
    let lone = match action {
        "get" => Some(Step::Get(parse(&bytes)?)),
        "range" => Some(Step::Range(parse(&bytes)?)),
        "put" => Some(Step::Put(parse(&bytes)?)),
        "delete" => Some(Step::Delete(parse(&bytes)?)),
        _ => None,
    };
    let is_lone = lone.is_some();
    let steps = requests::steps(match lone {
        Some(step) => vec![step],
        None => parse::<Steps>(&bytes)?.steps,
    })?;
    let then = match action {
        "prepare" => Then::Prepare,
        "commit" => Then::CommitIfShort,
        _ => Then::GoOn,
    };
    let count = steps.len();
    let mut told =
        perform(visit, call, Work { subject: Subject::Known(id), steps, then }, bytes).await?;
    let is_done = match told.state {
        State::Open => true,
        State::Prepared => told.findings.len() == count,
        State::Committed(_) => then.commits(),
        State::Aborted(_) => false,
    };
    match told.findings.pop_if(|_| is_done && is_lone) {
        Some(finding) => answers::lone(finding),
        None => answers::whole(is_done.then_some(StatusCode::OK), told),
    }
}

async fn perform(
    visit: &RequestContext<'_>,
    call: Call<'_>,
    work: Work,
    body: Bytes,
) -> Result<Told, Problem> {
    let is_keyed = visit.header("idempotency-key").is_some();
    let once = if is_keyed { visit.once(&Digest::of_bytes(&body))? } else { None };
    drop(body);
    let reads = |step: &txn::Step| matches!(step, txn::Step::Get { .. } | txn::Step::Range { .. });
    if !work.then.commits() {
        return call.work(work, once).await;
    }
    if !work.steps.iter().any(reads) {
        return call.work(Work { then: Then::Commit, ..work }, once).await;
    }
    match call.work(work.clone(), once).await {
        Err(problem) if problem == answers::of_refusal(Refusal::Over(Limit::AnswerBytes)) => {}
        told => return told,
    }
    let mut reservation = Reservation::default();
    reservation.cover(Then::Commit.findings_bytes_max())?;
    Ok(Told { reservation, ..call.work(Work { then: Then::Commit, ..work }, once).await? })
}

/// No stranger gets to send a long one.
async fn read(
    visit: &RequestContext<'_>,
    call: Call<'_>,
    body: &mut Incoming,
) -> Result<Bytes, Problem> {
    let is_short = hyper::body::Body::size_hint(body)
        .upper()
        .is_some_and(|bytes| bytes <= body::SHORT_BYTES as u64);
    if !is_short && !visit.is_owner() {
        call.check_token().await?;
    }
    body::within(visit, body, BODY_BYTES_MAX, || LONG_BODY).await
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    body::parse_json(if bytes.trim_ascii().is_empty() { b"{}" } else { bytes })
}
