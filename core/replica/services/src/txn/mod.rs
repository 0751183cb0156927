//! The transaction service: interactive transactions on the key-value service's keys.
//! Their reads, writes and locks are replicated state, so a transaction
//! survives restarts and can continue through any node. docs/use/transactions.md explains why this is
//! correct.

mod commit;
mod context;
mod listing;
mod locks;
mod manager;
mod open_txn;
mod outcomes;
mod steps;
#[cfg(test)]
mod tests;
mod wound_wait;

use troika_execution::Transaction;
use troika_operations::Response;
use troika_operations::auth::Access;
use troika_operations::kv::{self, KeySelector};
use troika_operations::txn::{
    AbortReason, AfterSteps, TxnError, TxnId, TxnLimit, TxnMode, TxnOperation, TxnOutcome,
    TxnRequest, TxnResponse, TxnState, TxnStep, TxnTarget,
};
use troika_wire::codec::encode;
use troika_wire::envelope::{Continuation, Reply};

use self::context::TxnContext;
use self::locks::LockMode;
use self::open_txn::{Txn, TxnRecord};
use crate::auth::Requester;
use crate::kv::mvcc::MvccStore;
use crate::kv::permissions::KeyPermissions;
use crate::storage::{Key, WriteBatch, reply_quota};
use crate::{blobs, ensure};

pub use self::locks::LockRequest;
pub use self::manager::{TxnManager, maintain, open_numbers};
pub use self::open_txn::KeyAccess;

const SHORT_RESPONSE_BYTES: usize = 1024;

type Result<T, E = TxnError> = std::result::Result<T, E>;

/// Why a request stopped early. None of its changes are kept.
enum Interruption {
    Refused(TxnError),
    Blocked(BlockedLock),
    Aborted(AbortReason),
}

/// A lock that is unavailable until the transaction numbered `behind` has ended.
struct BlockedLock {
    keys: KeySelector,
    mode: LockMode,
    behind: u64,
}

pub fn execute(transaction: &mut Transaction, caller: Requester, operation: TxnOperation) -> Reply {
    let mut next = None;
    let permissions =
        KeyPermissions::load(&mut WriteBatch::new(transaction), caller).map_err(TxnError::Store);
    let response = permissions.and_then(|permissions| match operation {
        TxnOperation::Run(work) => run(transaction, caller, &permissions, &work, &mut next),
        TxnOperation::RunStaged(staged) => {
            let work = blobs::read_value(&mut WriteBatch::new(transaction), &staged)?;
            run(transaction, caller, &permissions, &work, &mut next)
        }
        TxnOperation::Inspect(id) => {
            let (state, _) = find(&WriteBatch::new(transaction), caller, id)?;
            Ok(TxnOutcome::Status(id, state, Vec::new()))
        }
        TxnOperation::Evict(_) | TxnOperation::List if !caller.is_owner => {
            Err(kv::KvError::Forbidden.into())
        }
        TxnOperation::Abort(id) => abort(transaction, caller, id, AbortReason::Requested),
        TxnOperation::Abandon(id) => abort(transaction, caller, id, AbortReason::Idle),
        TxnOperation::Evict(id) => abort(transaction, caller, id, AbortReason::Evicted),
        TxnOperation::List => Ok(TxnOutcome::Listing(listing::list(transaction))),
    });
    Reply { continuation: next, ..Response::Txn(response).into_reply() }
}

fn run(
    transaction: &mut Transaction,
    caller: Requester,
    permissions: &KeyPermissions,
    work: &TxnRequest,
    next: &mut Option<Continuation>,
) -> TxnResponse {
    work.steps.iter().try_for_each(|step| authorize(permissions, step))?;
    let is_new = matches!(work.target, TxnTarget::New(_));
    ensure(!is_new || !MvccStore::open(transaction).head.is_importing, kv::KvError::Importing)?;
    // Locks delay writers, so only clients with write access may take them.
    if work.then == AfterSteps::Prepare
        || matches!(work.target, TxnTarget::New(begin) if begin.mode == TxnMode::Pessimistic)
    {
        permissions.require_writer()?;
    }
    if let TxnTarget::Existing(id) = work.target {
        let (state, record) = find(&WriteBatch::new(transaction), caller, id)?;
        let unchanged = TxnOutcome::Status(id, state, Vec::new());
        let Some(record) = record else { return Ok(unchanged) };
        ensure(Some(record.owner) == caller.credential, kv::KvError::Forbidden)?;
        if record.is_prepared && !work.steps.is_empty() {
            return Ok(unchanged);
        }
    }

    let mut context = TxnContext::open(transaction, caller, work.target)?;
    let interruption = match context.execute(work) {
        Ok(outcome) => {
            if caller.has_idempotency_key {
                charge_saved_response(context.mvcc.batch.transaction, permissions, &outcome)?;
            }
            context.commit();
            return Ok(outcome);
        }
        Err(interruption) => interruption,
    };
    drop(context);
    let mut context = TxnContext::open(transaction, caller, work.target)?;
    let TxnRecord { id, idle_seconds, .. } = context.txn.record;
    match interruption {
        Interruption::Refused(error) => Err(error),
        Interruption::Aborted(cause) => {
            context.end(TxnState::Aborted(cause));
            context.commit();
            Ok(TxnOutcome::Status(id, TxnState::Aborted(cause), Vec::new()))
        }
        Interruption::Blocked(wait) => {
            *next = Some(context.wait(work.target, &wait)?);
            Ok(TxnOutcome::Blocked { id, idle_seconds })
        }
    }
}

/// A writer's short responses are not counted, just like those to its plain writes.
fn charge_saved_response(
    transaction: &mut Transaction,
    permissions: &KeyPermissions,
    outcome: &TxnOutcome,
) -> Result<()> {
    let bytes = encode(outcome).len();
    if bytes > SHORT_RESPONSE_BYTES || permissions.require_writer().is_err() {
        let has_capacity = reply_quota::has_capacity(transaction, Key::TxnSavedReplyBytes);
        ensure(has_capacity, TxnError::LimitExceeded(TxnLimit::KeptResponses))?;
        reply_quota::record(transaction, Key::TxnSavedReplyBytes, bytes);
    }
    Ok(())
}

fn authorize(permissions: &KeyPermissions, step: &TxnStep) -> Result<(), kv::KvError> {
    let (access, key) = match step {
        TxnStep::Range { keys, .. } => return permissions.require(Access::Read, keys),
        TxnStep::Get { key, .. } => (Access::Read, key),
        TxnStep::Put { key, .. } | TxnStep::Delete { key } => (Access::Write, key),
    };
    ensure((1..=kv::KEY_BYTES_MAX).contains(&key.len()), kv::KvError::Malformed)?;
    permissions.require(access, &KeySelector::One(key.clone()))
}

fn abort(
    transaction: &mut Transaction,
    caller: Requester,
    id: TxnId,
    cause: AbortReason,
) -> TxnResponse {
    let mut batch = WriteBatch::new(transaction);
    let (state, record) = find(&batch, caller, id)?;
    let Some(record) = record else { return Ok(TxnOutcome::Status(id, state, Vec::new())) };
    let is_own = Some(record.owner) == caller.credential;
    let state = TxnState::Aborted(if is_own { cause } else { AbortReason::Evicted });
    let mut manager = TxnManager::open(&batch);
    manager.end(&mut batch, &mut Txn::from_record(record), state);
    manager.flush(&mut batch);
    batch.commit();
    Ok(TxnOutcome::Status(id, state, Vec::new()))
}

/// The transaction's state, and its record while it is open. The owner can find the transactions of
/// every token.
fn find(batch: &WriteBatch, caller: Requester, id: TxnId) -> Result<(TxnState, Option<TxnRecord>)> {
    let credential = caller.credential.unwrap_or_default();
    let found = match TxnRecord::load(batch, id.number) {
        Some(record) => (record.id == id && (caller.is_owner || record.owner == credential))
            .then(|| (record.state(), Some(record))),
        None => outcomes::find(batch, id)
            .filter(|finished| caller.is_owner || finished.belongs_to(credential))
            .map(|finished| (finished.state, None)),
    };
    found.ok_or(TxnError::Unknown)
}

impl From<TxnError> for Interruption {
    fn from(error: TxnError) -> Self {
        Self::Refused(error)
    }
}

impl From<BlockedLock> for Interruption {
    fn from(wait: BlockedLock) -> Self {
        Self::Blocked(wait)
    }
}

fn check_cost(batch: &WriteBatch) -> Result<()> {
    ensure(batch.transaction.has_budget(), TxnError::LimitExceeded(TxnLimit::Cost))
}

fn check_limit(used: u64, limit: u64, which: TxnLimit) -> Result<()> {
    ensure(used <= limit, TxnError::LimitExceeded(which))
}
