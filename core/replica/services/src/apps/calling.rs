//! One request to an app, as one transaction.

use troika_execution::Transaction;
use troika_js_runtime::{Failure, Invocation, Report, Runtime, STEPS_MAX, STRICT_LEVEL, Stop};
use troika_operations::app::{Answer, Call, Place, Ran, Response, Severity};
use troika_operations::site::Refusal;
use troika_wire::codec::encode;
use troika_wire::envelope::Reply;

use super::data::Data;
use super::registry::{self, App, AppId};
use super::{pace, put_off, reply, unstage};
use crate::kept;
use crate::site::{Key, Records};

const NO_ROOM_TO_KEEP: &str = "The last day's responses to requests with an Idempotency-Key take 1 GiB, so no more are kept. This request had no effect.";

/// A request that wrote commits only if its response's body has at most `room_bytes`.
pub fn call(
    transaction: &mut Transaction,
    runtime: &mut Runtime,
    call: &Call,
    room_bytes: Option<u64>,
    is_keyed: bool,
) -> Result<Reply, Refusal> {
    if room_bytes.is_some() && transaction.level() < STRICT_LEVEL {
        return Err(Refusal::Malformed);
    }
    let Some(steps_max) = pace::allowance(transaction) else { return Ok(put_off(transaction)) };
    let outcome = run(transaction, runtime, call, steps_max, room_bytes, is_keyed);
    // Only such a reply says what it varies by. A failure is logged each time that it happens.
    let varies_by = match &outcome {
        Ok(Answer::Ran(ran)) if is_success(&ran.response) => ran.read.0.clone(),
        _ => {
            transaction.forbid_caching();
            Vec::new()
        }
    };
    Ok(Reply { varies_by, ..reply(outcome?) })
}

fn run(
    transaction: &mut Transaction,
    runtime: &mut Runtime,
    call: &Call,
    steps_max: u64,
    room_bytes: Option<u64>,
    is_keyed: bool,
) -> Result<Answer, Refusal> {
    let mut records = Records::new(transaction);
    let Some((place, id, App { live, secrets, .. })) = find(&mut records, call) else {
        return Ok(Answer::NotMounted);
    };
    let body = unstage(&mut records, &call.body)?;
    let ran = |response, names: Vec<String>, log| {
        let (place, digest) = (place.clone(), call.headers.digest(&names));
        Answer::Ran(Box::new(Ran {
            response,
            place,
            nonce: call.nonce(),
            read: (names, digest),
            log,
        }))
    };
    if is_keyed && !kept::has_room(transaction, Key::AppRepliesKept) {
        return Ok(ran(in_words(507, NO_ROOM_TO_KEEP), Vec::new(), Vec::new()));
    }
    let mut data = Data::new(transaction, id);
    let report =
        match runtime.load(live.digest, || registry::peek_code(data.transaction(), id, live)) {
            Ok(app) => {
                let (mount, storage) = (&place.at, &mut data);
                app.serve(Invocation { call, body, mount, secrets: &secrets, storage, steps_max })
            }
            Err(why) => Report::failed(Failure::Threw(why)),
        };
    let Report { result, steps, headers_read, drew_random_numbers, mut log } = report;
    if let Ok(response) = &result
        && let bytes = response.body.len() as u64
        && is_success(response)
        && data.has_writes()
        && room_bytes.is_some_and(|room| bytes > room)
    {
        pace::record(transaction, steps, steps_max);
        return Ok(Answer::NeedsRoom(bytes));
    }
    let committed = if result.as_ref().is_ok_and(is_success) { data.commit() } else { Ok(false) };
    pace::record(transaction, steps, steps_max);
    let wrote = committed?;
    if drew_random_numbers {
        transaction.forbid_caching();
    }
    let response = match result {
        Ok(response) => response,
        Err(Failure::Stopped(Stop::Steps)) if steps_max < STEPS_MAX => return Ok(Answer::Later),
        Err(failure) => {
            log.push((Severity::Error, failure.for_log(STEPS_MAX)));
            in_words(500, &failure.for_client(STEPS_MAX))
        }
    };
    let answer = ran(response, headers_read, log);
    if is_keyed && wrote {
        kept::record(transaction, Key::AppRepliesKept, encode(&answer).len());
    }
    Ok(answer)
}

fn in_words(status: u16, why: &str) -> Response {
    let headers = vec![("content-type".into(), "text/plain; charset=utf-8".into())];
    Response { status, headers, body: format!("{why}\n").into() }
}

/// Routers turn an exception into a 500 of their own, and that too must change nothing.
fn is_success(response: &Response) -> bool {
    response.status < 500
}

fn find(records: &mut Records, Call { host, path, .. }: &Call) -> Option<(Place, AppId, App)> {
    let site = if records.load_bytes(Key::Site(host)).is_some() { host } else { "" };
    let covering = registry::mounts(records).into_iter().filter(|(one, _)| one.covers(site, path));
    let (place, id) = covering.max_by_key(|(place, _)| place.at.len())?;
    Some((place, id, records.load(Key::App(id))?))
}
