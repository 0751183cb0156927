//! Runs one request to an app as one transaction.

use troika_execution::Transaction;
use troika_js_runtime::{
    Invocation, InvocationError, InvocationResult, JsRuntime, STEPS_MAX, StopReason,
};
use troika_operations::app::{
    AppHttpResponse, AppRequest, AppResponse, AppRun, MountPoint, Severity,
};
use troika_wire::codec::encode;

use super::data::AppData;
use super::rate_limit;
use super::registry::{self, AppId, StoredApp};
use crate::Result;
use crate::auth::Requester;
use crate::blobs::read_payload;
use crate::site::certificates;
use crate::storage::{Key, WriteBatch, reply_quota};

const REPLY_QUOTA_MESSAGE: &str = "The last day's responses to requests with an Idempotency-Key take 1 GiB, so no more are kept. This request had no effect.";

/// A request that wrote commits only if its response's body has at most `reserved_bytes`.
pub fn call(
    transaction: &mut Transaction,
    runtime: &mut JsRuntime,
    caller: Requester,
    request: &AppRequest,
    reserved_bytes: u64,
) -> Result<AppResponse> {
    if !rate_limit::has_batch_budget(transaction) {
        transaction.defer();
        return Ok(AppResponse::RetryLater);
    }
    let outcome = run(transaction, runtime, caller, request, reserved_bytes);
    // Only a successful response may be cached, so that a failure is logged each time it happens.
    if !matches!(&outcome, Ok(AppResponse::Ran(ran)) if is_success(&ran.response)) {
        transaction.forbid_caching();
    }
    outcome
}

fn run(
    transaction: &mut Transaction,
    runtime: &mut JsRuntime,
    caller @ Requester { has_idempotency_key, .. }: Requester,
    call: &AppRequest,
    reserved_bytes: u64,
) -> Result<AppResponse> {
    let (steps_max, level) = (rate_limit::step_limit(transaction), transaction.level());
    let mut batch = WriteBatch::new(transaction);
    let Some((place, id, StoredApp { live, secrets, .. })) = find(&mut batch, call) else {
        return Ok(AppResponse::NotMounted);
    };
    certificates::check_call(&mut batch, caller, &place.host, &call.path)?;
    let body = read_payload(&mut batch, &call.body)?;
    drop(batch);
    let ran = |response, names: Vec<String>, log| {
        let (mount_point, nonce) = (place.clone(), call.nonce());
        let digest = call.headers.digest(&names);
        let run = AppRun { response, mount_point, nonce, headers_read: (names, digest), log };
        AppResponse::Ran(Box::new(run))
    };
    if has_idempotency_key && !reply_quota::has_capacity(transaction, Key::AppSavedReplyBytes) {
        return Ok(ran(text_response(507, REPLY_QUOTA_MESSAGE), Vec::new(), Vec::new()));
    }
    let mut data = AppData::new(transaction, id);
    let code = || registry::peek_code(data.batch.transaction, id, live);
    let report = match runtime.load(level, live.digest, code) {
        Ok(app) => {
            let (mount, secrets, storage) = (&place.at, &secrets, &mut data);
            runtime.serve(&app, Invocation { call, body, mount, secrets, storage, steps_max })
        }
        Err(why) => InvocationResult::failed(InvocationError::Threw(why)),
    };
    let InvocationResult { result, steps, headers_read, drew_random_numbers, mut log } = report;
    if let Ok(response) = &result
        && let bytes = response.body.len() as u64
        && is_success(response)
        && data.has_writes()
        && bytes > reserved_bytes
    {
        drop(data);
        rate_limit::record(transaction, steps, steps_max);
        return Ok(AppResponse::ResponseTooLarge(bytes));
    }
    let committed = Some(data)
        .filter(|_| result.as_ref().is_ok_and(is_success))
        .map_or(Ok(false), AppData::commit);
    rate_limit::record(transaction, steps, steps_max);
    let wrote = committed?;
    if drew_random_numbers {
        transaction.forbid_caching();
    }
    let response = match result {
        Ok(response) => response,
        Err(InvocationError::Stopped(StopReason::Steps)) if steps_max < STEPS_MAX => {
            return Ok(AppResponse::RetryLater);
        }
        Err(failure) => {
            log.push((Severity::Error, failure.for_log(STEPS_MAX)));
            text_response(500, &failure.for_client(STEPS_MAX))
        }
    };
    let app_response = ran(response, headers_read, log);
    if has_idempotency_key && wrote {
        reply_quota::record(transaction, Key::AppSavedReplyBytes, encode(&app_response).len());
    }
    Ok(app_response)
}

fn text_response(status: u16, why: &str) -> AppHttpResponse {
    let headers = vec![("content-type".into(), "text/plain; charset=utf-8".into())];
    AppHttpResponse { status, headers, body: format!("{why}\n").into() }
}

/// Routers turn an exception into their own 500 response, which must not commit either.
pub fn is_success(response: &AppHttpResponse) -> bool {
    response.status < 500
}

fn find(batch: &mut WriteBatch, call: &AppRequest) -> Option<(MountPoint, AppId, StoredApp)> {
    let AppRequest { host, path, .. } = call;
    let site = if batch.load_bytes(Key::Site(host)).is_some() { host } else { "" };
    let covering = registry::mounts(batch).into_iter().filter(|(one, _)| one.covers(site, path));
    let (place, id) = covering.max_by_key(|(place, _)| place.at.len())?;
    Some((place, id, batch.load(Key::App(id))?))
}
