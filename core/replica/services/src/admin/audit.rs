//! The audit log, and audited operations, which are logged together with their outcome.

use troika_execution::Transaction;
use troika_operations::admin::{AdminResponse, AuditEvent};
use troika_operations::audit::{AuditRecord, Audited, CommandOutcome};
use troika_operations::auth::Access;
use troika_operations::site::{ReleaseStep, SiteOperation};
use troika_operations::{Operation, Response, ServiceError, app, kv, txn};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, decode_prefix, encode};
use troika_wire::envelope::Reply;

use super::is_next_config;
use crate::auth::Requester;
use crate::storage::{Key, WriteBatch};
use crate::{Result, Router};

const ENTRIES_PER_PAGE: usize = 200;
/// Keeps a page of entries small enough for one reply.
const REFUSAL_BYTES_MAX: usize = 512;
/// The size that an entry is charged besides its text.
const ENTRY_OVERHEAD_BYTES: u64 = 256;
/// Allowed above the storage limit, so that a full site can still be rolled back.
pub const RESERVE_BYTES: u64 = 64 * 1024;

pub fn run(
    router: &Router,
    transaction: &mut Transaction,
    caller: Requester,
    Audited { signer, what, operation }: Audited,
) -> Result<Reply> {
    let operation = Operation::decode(&operation)
        .filter(|it| !matches!(it, Operation::Audited(_) | Operation::Admin(_)));
    let operation = operation.ok_or(ServiceError::Malformed)?;
    let mut batch = WriteBatch::new(transaction);
    let token = caller.grant(&mut batch, Access::Read)?.map(|grant| grant.name);
    if signer.as_ref().is_some_and(|signer| !is_next_config(&mut batch, &signer.config)) {
        return Ok(Response::Admin(AdminResponse::Outdated).into_reply());
    }
    // Nothing is deleted from the log, so a token's entries count towards the storage limit.
    let cost = if token.is_some() { ENTRY_OVERHEAD_BYTES + what.len() as u64 } else { 0 };
    let limit_bytes = batch.storage_limit_bytes();
    let is_full = batch.space_usage().used_bytes + cost > limit_bytes.saturating_add(RESERVE_BYTES);
    let frees_space =
        matches!(operation, Operation::Site(SiteOperation::Release(_, ReleaseStep::Delete(_))));
    if token.is_some() && is_full && !frees_space {
        return Err(ServiceError::StorageFull { limit_bytes });
    }
    drop(batch);

    let reply = router.route(transaction, caller, operation);
    let outcome = match decode(&reply.body) {
        Ok(Response::App(app::AppResponse::RetryLater)) => return Ok(reply),
        Ok(response) if is_done(&response) => CommandOutcome::Done,
        _ if token.is_some() => return Ok(reply),
        _ if reply.body.len() > REFUSAL_BYTES_MAX => CommandOutcome::Refused(None),
        _ => CommandOutcome::Refused(Some(reply.body.clone())),
    };
    let mut batch = WriteBatch::new(transaction);
    batch.space_usage().used_bytes += cost;
    let by = match (&signer, token) {
        (Some(signer), _) => signer.name.clone(),
        (None, Some(name)) => format!("the token {name:?}"),
        (None, None) => "the owner's token".to_owned(),
    };
    let event = AuditEvent { by, what, command: signer.as_ref().map(|signer| signer.command) };
    let number = append(&mut batch, &event, Some(&outcome));
    if let Some(signer) = signer {
        batch.store(Key::ClusterConfig, &signer.config);
        batch.store(Key::LastSigned, &number);
    }
    batch.commit();
    Ok(reply)
}

/// Returns the entry's number.
pub fn append(batch: &mut WriteBatch, event: &AuditEvent, outcome: Option<&CommandOutcome>) -> u64 {
    let number = batch.load_or_default::<u64>(Key::AuditLength) + 1;
    let mut entry = encode(&(number, batch.time(), event));
    entry.extend(outcome.map(encode).unwrap_or_default());
    batch.store_bytes(Key::Audit(number), entry.into());
    batch.store(Key::AuditLength, &number);
    number
}

/// Latest first.
pub fn page(batch: &mut WriteBatch, before: u64) -> Vec<AuditRecord> {
    let end = before.min(batch.load_or_default::<u64>(Key::AuditLength) + 1);
    (1..end).rev().take(ENTRIES_PER_PAGE).filter_map(|number| load(batch, number)).collect()
}

pub fn last_signed(batch: &mut WriteBatch) -> Option<AuditRecord> {
    let number = batch.load(Key::LastSigned)?;
    load(batch, number)
}

fn load(batch: &mut WriteBatch, number: u64) -> Option<AuditRecord> {
    let stored = batch.load_bytes(Key::Audit(number))?;
    let ((number, time, event), outcome) =
        decode_prefix::<(u64, UnixMs, AuditEvent)>(&stored).ok()?;
    Some(AuditRecord { number, time, event, outcome: decode(outcome).ok() })
}

fn is_done(response: &Response) -> bool {
    match response {
        Response::Refused(_) | Response::App(app::AppResponse::Refused(_)) => false,
        Response::Kv(kv::KvResponse { outcome: Ok(kv::KvOutcome::Ran(effects)), .. }) => {
            !effects.contains(&kv::KvStepResult::Tested(false))
        }
        Response::Kv(response) => response.outcome.is_ok(),
        Response::Txn(response) => {
            matches!(response, Ok(txn::TxnOutcome::Status(_, txn::TxnState::Aborted(_), _)))
        }
        _ => true,
    }
}
