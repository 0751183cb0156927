//! What a client is told. All of it is JSON, refusals too.

use hyper::{StatusCode, header};
use serde::Serialize;
use troika_api::txn::{Entry, Failure, Page, StepResult, Text, Transaction, Value, Written};
use troika_operations::txn::{Cause, Finding, Limit, Refusal, State};
use troika_operations::{kv, site};

use super::call::Told;
use crate::problem::Problem;
use crate::reservation::Reservation;
use crate::response::{self, Response};

pub const UNKNOWN: Problem = Problem::new(
    StatusCode::NOT_FOUND,
    "This token has no such transaction. One that has ended is remembered for an hour or more.",
);
const JSON: &str = "application/json";

/// Without a status, its state has kept the request from being carried out.
pub fn whole(
    status: Option<StatusCode>,
    Told { id, state, findings, reservation }: Told,
) -> Result<Response, Problem> {
    let bytes: u64 = findings.iter().map(Finding::size_bytes).sum();
    let must_arrive = matches!(state, State::Committed(_)) && bytes <= reservation.bytes();
    let mut transaction = Transaction::new(id, state, findings.into_iter().map(result).collect());
    if status.is_none() {
        transaction.retry.get_or_insert(false);
        transaction.error = Some(in_words(state).into());
    }
    respond(status.unwrap_or(StatusCode::CONFLICT), &transaction, reservation, must_arrive)
}

pub fn lone(finding: Finding) -> Result<Response, Problem> {
    respond(StatusCode::OK, &result(finding), Reservation::default(), false)
}

pub fn refusal(Problem(status, why): Problem) -> Response {
    let failure = Failure { error: why.into_owned() };
    let response = response::json(status, &failure).unwrap_or_else(Response::from);
    let response = response::with(response, header::CACHE_CONTROL, "no-store");
    match status {
        StatusCode::UNAUTHORIZED => response::with(response, header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
            response::with(response, header::RETRY_AFTER, "1")
        }
        _ => response,
    }
}

pub fn in_words(state: State) -> &'static str {
    match state {
        State::Open => "The transaction is open.",
        State::Prepared => "The transaction is prepared, and takes no more steps.",
        State::Committed(_) => "The transaction has committed.",
        State::Aborted(Cause::Requested) => "The transaction was aborted by its client.",
        State::Aborted(Cause::Evicted) => "The transaction was aborted by an administrator.",
        State::Aborted(Cause::Outdated) => {
            "The transaction is aborted: something that it read has been written since."
        }
        State::Aborted(Cause::Preempted) => {
            "The transaction was aborted: something older needed one of its locks."
        }
        State::Aborted(Cause::Compacted) => {
            "The transaction is aborted: its snapshot has been compacted."
        }
        State::Aborted(Cause::Idle) => {
            "The transaction was aborted: its client was silent for its idle_seconds, or hung up."
        }
        State::Aborted(Cause::TooOld) => {
            "The transaction was aborted: none may be open for over ten minutes."
        }
    }
}

pub fn of_refusal(refusal: Refusal) -> Problem {
    let (own, shared) = (StatusCode::PAYLOAD_TOO_LARGE, StatusCode::TOO_MANY_REQUESTS);
    let (status, text) = match refusal {
        Refusal::Store(refusal) => return of_store(refusal),
        Refusal::Unknown => return UNKNOWN,
        Refusal::Over(Limit::Keys) => {
            (own, "A transaction can get, put and delete at most 10,000 keys.")
        }
        Refusal::Over(Limit::Bytes) => {
            (own, "A transaction's keys and written values can have at most 16 MiB.")
        }
        Refusal::Over(Limit::Ranges) => {
            (own, "The bounds of a transaction's ranges can have at most 256 KiB.")
        }
        Refusal::Over(Limit::Visits) => {
            (own, "A transaction's ranges can pass over at most a million keys.")
        }
        Refusal::Over(Limit::AnswerBytes) => {
            (own, "The steps of one request can read at most 1,920 KiB. Send fewer at once.")
        }
        Refusal::Over(Limit::Effort) => (
            own,
            "One request cannot pass over so many old values or locks. Send fewer steps at once, or a lower limit.",
        ),
        Refusal::Over(Limit::KeptAnswers) => (
            shared,
            "The last day's answers to requests with an Idempotency-Key take 1 GiB. A request that only reads needs no key.",
        ),
        Refusal::Over(Limit::Open) => {
            (shared, "At most 4,096 transactions can be open, and 1,024 of one token.")
        }
        Refusal::Over(Limit::AllBytes) => {
            (shared, "The open transactions can hold at most 256 MiB together.")
        }
        Refusal::Over(Limit::AllRanges) => {
            (shared, "The bounds of all locked ranges can have at most 1 MiB together.")
        }
    };
    Problem::new(status, text)
}

pub fn of_store(refusal: kv::Refusal) -> Problem {
    match refusal {
        kv::Refusal::NoToken | kv::Refusal::UnknownToken => {
            Problem::new(StatusCode::UNAUTHORIZED, "That token is unknown.")
        }
        kv::Refusal::Forbidden => site::Refusal::Forbidden.into(),
        kv::Refusal::Expired => site::Refusal::Expired.into(),
        kv::Refusal::Full => Problem::new(
            StatusCode::INSUFFICIENT_STORAGE,
            "The keys would exceed the setting storage_bytes. The transaction is still open.",
        ),
        _ => Problem::UNEXPECTED,
    }
}

fn result(finding: Finding) -> StepResult {
    match finding {
        Finding::Value(value) => StepResult::Value(Value { value: value.map(Text) }),
        Finding::Page { entries, after } => {
            let entries = entries
                .into_iter()
                .map(|(key, value)| Entry { key: Text(key), value: Text(value) });
            StepResult::Page(Page { entries: entries.collect(), after: after.map(Text) })
        }
        Finding::Written => StepResult::Written(Written {}),
    }
}

fn respond(
    status: StatusCode,
    answer: &impl Serialize,
    mut reservation: Reservation,
    must_arrive: bool,
) -> Result<Response, Problem> {
    let mut json = serde_json::to_vec(answer).or(Err(Problem::UNEXPECTED))?;
    json.push(b'\n');
    // JSON's escapes can make an answer longer than what was reserved for its findings.
    if let Err(problem) = reservation.cover(json.len() as u64)
        && !must_arrive
    {
        return Err(problem);
    }
    Ok(response::with(reservation.respond(status, json.into()), header::CONTENT_TYPE, JSON))
}
