//! Builds the responses of the transaction API. All of them are JSON, including errors.

use hyper::{StatusCode, header};
use serde::Serialize;
use troika_api::txn::{
    Entry, RangePage, StepResult, Text, TransactionStatus, TxnErrorBody, Value, Written,
};
use troika_operations::ServiceError;
use troika_operations::kv::KvError;
use troika_operations::txn::{AbortReason, TxnError, TxnLimit, TxnState, TxnStepResult};

use super::call::TxnReply;
use crate::http::reservation::Reservation;
use crate::http::{HttpResponse, Problem, Result, response};

pub const UNKNOWN: Problem = Problem::new(
    StatusCode::NOT_FOUND,
    "This token has no such transaction. One that has ended is remembered for an hour or more.",
);
const JSON: &str = "application/json";

/// `status` is `None` if the transaction's state prevented the request from running.
pub fn transaction_response(
    status: Option<StatusCode>,
    TxnReply { id, state, results, reservation }: TxnReply,
) -> Result<HttpResponse> {
    let bytes: u64 = results.iter().map(TxnStepResult::size_bytes).sum();
    let must_arrive = matches!(state, TxnState::Committed(_)) && bytes <= reservation.bytes();
    let mut transaction =
        TransactionStatus::new(id, state, results.into_iter().map(result).collect());
    if status.is_none() {
        transaction.retry.get_or_insert(false);
        transaction.error = Some(describe_state(state).into());
    }
    respond(status.unwrap_or(StatusCode::CONFLICT), &transaction, reservation, must_arrive)
}

pub fn step_response(output: TxnStepResult) -> Result<HttpResponse> {
    respond(StatusCode::OK, &result(output), Reservation::default(), false)
}

pub fn error_response(Problem(status, why): Problem) -> HttpResponse {
    let failure = TxnErrorBody { error: why.into_owned() };
    let response = response::json(status, &failure).unwrap_or_else(HttpResponse::from);
    let response = response::with(response, header::CACHE_CONTROL, "no-store");
    match status {
        StatusCode::UNAUTHORIZED => response::with(response, header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
            response::with(response, header::RETRY_AFTER, "1")
        }
        _ => response,
    }
}

pub fn describe_state(state: TxnState) -> &'static str {
    match state {
        TxnState::Open => "The transaction is open.",
        TxnState::Prepared => "The transaction is prepared, and takes no more steps.",
        TxnState::Committed(_) => "The transaction has committed.",
        TxnState::Aborted(AbortReason::Requested) => "The transaction was aborted by its client.",
        TxnState::Aborted(AbortReason::Evicted) => {
            "The transaction was aborted by an administrator."
        }
        TxnState::Aborted(AbortReason::Outdated) => {
            "The transaction is aborted: something that it read has been written since."
        }
        TxnState::Aborted(AbortReason::Preempted) => {
            "The transaction was aborted: an older transaction or write needed one of its locks."
        }
        TxnState::Aborted(AbortReason::Compacted) => {
            "The transaction is aborted: its snapshot has been compacted."
        }
        TxnState::Aborted(AbortReason::Idle) => {
            "The transaction was aborted: its client sent nothing for idle_seconds, or disconnected."
        }
        TxnState::Aborted(AbortReason::TooOld) => {
            "The transaction was aborted: none may be open for over ten minutes."
        }
    }
}

pub fn from_txn_error(error: TxnError) -> Problem {
    let too_many = |text| Problem::new(StatusCode::TOO_MANY_REQUESTS, text);
    let limit = match error {
        TxnError::Store(error) => return from_kv_error(error),
        TxnError::Unknown => return UNKNOWN,
        TxnError::LimitExceeded(limit) => limit,
    };
    match limit {
        TxnLimit::Keys => {
            Problem::too_large("A transaction can get, put and delete at most 10,000 keys.")
        }
        TxnLimit::Bytes => {
            Problem::too_large("A transaction's keys and written values can have at most 16 MiB.")
        }
        TxnLimit::Ranges => {
            Problem::too_large("The bounds of a transaction's ranges can have at most 256 KiB.")
        }
        TxnLimit::Visits => {
            Problem::too_large("A transaction's ranges can pass over at most a million keys.")
        }
        TxnLimit::ResponseBytes => Problem::too_large(
            "The steps of one request can read at most 1,920 KiB. Send fewer at once.",
        ),
        TxnLimit::Cost => Problem::too_large(
            "One request cannot pass over so many old values or locks. Send fewer steps at once, or a lower limit.",
        ),
        TxnLimit::KeptResponses => too_many(
            "The last day's answers to requests with an Idempotency-Key take 1 GiB. A request that only reads needs no key.",
        ),
        TxnLimit::Open => {
            too_many("At most 4,096 transactions can be open, and 1,024 of one token.")
        }
        TxnLimit::AllBytes => too_many("The open transactions can hold at most 256 MiB together."),
        TxnLimit::AllRanges => {
            too_many("The bounds of all locked ranges can have at most 1 MiB together.")
        }
    }
}

pub fn from_kv_error(error: KvError) -> Problem {
    match error {
        KvError::NoToken | KvError::UnknownToken => {
            Problem::new(StatusCode::UNAUTHORIZED, "That token is unknown.")
        }
        KvError::Forbidden => ServiceError::Forbidden.into(),
        KvError::Importing => Problem::unavailable("The keys are being imported."),
        KvError::Expired => ServiceError::Expired.into(),
        KvError::Full => {
            Problem::storage_full("The keys would exceed the quota. The transaction is still open.")
        }
        _ => Problem::UNEXPECTED,
    }
}

fn result(output: TxnStepResult) -> StepResult {
    match output {
        TxnStepResult::Value(value) => StepResult::Value(Value { value: value.map(Text) }),
        TxnStepResult::Page { entries, after } => {
            let entry = |(key, value)| Entry { key: Text(key), value: Text(value) };
            let entries = entries.into_iter().map(entry).collect();
            StepResult::Page(RangePage { entries, after: after.map(Text) })
        }
        TxnStepResult::Written => StepResult::Written(Written {}),
    }
}

fn respond(
    status: StatusCode,
    answer: &impl Serialize,
    mut reservation: Reservation,
    must_arrive: bool,
) -> Result<HttpResponse> {
    let mut json = serde_json::to_vec(answer).or(Err(Problem::UNEXPECTED))?;
    json.push(b'\n');
    // JSON escaping can make a response longer than the memory reserved for its results.
    if let Err(problem) = reservation.cover(json.len() as u64)
        && !must_arrive
    {
        return Err(problem);
    }
    Ok(response::with(reservation.respond(status, json.into()), header::CONTENT_TYPE, JSON))
}
