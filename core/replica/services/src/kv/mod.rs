//! The key-value service: keys with a history of revisions, watches and leases, as in etcd.

pub mod compaction;
mod deletions;
mod etcd;
mod import;
mod leases;
pub mod mvcc;
pub mod permissions;
mod program;
pub mod scan;
#[cfg(test)]
mod tests;
pub mod versions;
mod watch;

use bytes::Bytes;
use troika_execution::Transaction;
use troika_operations::Response;
use troika_operations::auth::Access;
use troika_operations::kv::{KvError, KvOperation, KvOutcome, KvResponse, KvSummary, Scan};
use troika_operations::txn::TxnAge;
use troika_wire::envelope::{Continuation, Reply};

use self::compaction::Retention;
use crate::auth::Requester;
use crate::kv::mvcc::MvccStore;
use crate::kv::permissions::KeyPermissions;
use crate::storage::{Key, WriteBatch, disks};
use crate::txn::TxnManager;
use crate::{blobs, ensure};

type Result<T, E = KvError> = std::result::Result<T, E>;

/// The request must wait until a large deletion is in the history. Troxy treats that like a lock.
const BLOCKED: KvError = KvError::Locked(TxnAge::MAX);

/// `age` is set on a retry: it is the age that was returned when the request last hit a lock.
pub fn execute(
    transaction: &mut Transaction,
    caller: Requester,
    operation: KvOperation,
    age: Option<TxnAge>,
) -> Reply {
    let permissions = KeyPermissions::load(&mut WriteBatch::new(transaction), caller);
    let (mut mvcc, mut next) = (MvccStore::open(transaction), None);
    let outcome = permissions
        .and_then(|permissions| execute_operation(&mut mvcc, &permissions, operation, &mut next));
    let outcome = outcome.map_err(|error| wait_if_blocked(&mut mvcc, error, age, &mut next));
    let outcome = outcome.and_then(|done| check_locks(&mut mvcc, age, &mut next).map(|()| done));
    // An unauthorized client must not learn the revision.
    let revision = if outcome.is_ok() { mvcc.head.revision } else { 0 };
    if outcome.is_ok() {
        mvcc.commit();
    }
    Reply { continuation: next, ..Response::Kv(KvResponse { revision, outcome }).into_reply() }
}

pub fn maintain(transaction: &mut Transaction) {
    let mut mvcc = MvccStore::open(transaction);
    if !mvcc.head.is_importing {
        leases::maintain(&mut mvcc);
    }
    deletions::maintain(&mut mvcc);
    compaction::maintain(&mut mvcc);
    mvcc.commit();
}

pub fn skip_revisions(transaction: &mut Transaction) {
    let mut mvcc = MvccStore::open(transaction);
    // No client has seen an unfinished import's revisions, and they must stay the source's.
    if !mvcc.head.is_importing {
        compaction::skip_revisions(&mut mvcc);
    }
    mvcc.commit();
}

fn wait_if_blocked(
    mvcc: &mut MvccStore,
    error: KvError,
    age: Option<TxnAge>,
    next: &mut Option<Continuation>,
) -> KvError {
    if error != BLOCKED {
        return error;
    }
    mvcc.batch.depend_on(Key::Deletions);
    *next = Some(Continuation::WhenWritten(Bytes::new()));
    KvError::Locked(age.unwrap_or(TxnManager::open(&mvcc.batch).begun_count()))
}

/// A plain write is treated as a transaction that began with its first attempt.
fn check_locks(
    mvcc: &mut MvccStore,
    age: Option<TxnAge>,
    next: &mut Option<Continuation>,
) -> Result<()> {
    if mvcc.written.is_empty() {
        return Ok(());
    }
    let mut manager = TxnManager::open(&mvcc.batch);
    let age = age.unwrap_or(manager.begun_count());
    if let Err(blocking_txn) = manager.resolve_plain_write(&mut mvcc.batch, age, &mvcc.written) {
        mvcc.batch.depend_on(Key::TxnEnd(blocking_txn));
        *next = Some(Continuation::WhenWritten(Bytes::new()));
        return Err(KvError::Locked(age));
    }
    manager.flush(&mut mvcc.batch);
    Ok(())
}

fn execute_operation(
    mvcc: &mut MvccStore,
    permissions: &KeyPermissions,
    operation: KvOperation,
    next: &mut Option<Continuation>,
) -> Result<KvOutcome> {
    use KvOperation::{Hash, Import, ImportStaged, Summarize};
    let is_import = matches!(operation, Import(_) | ImportStaged(_));
    ensure(!is_import || permissions.is_owner(), KvError::Forbidden)?;
    let may_run =
        !mvcc.head.is_importing || is_import || matches!(operation, Summarize | Hash { .. });
    ensure(may_run, KvError::Importing)?;
    let arrived = match operation {
        KvOperation::GrantAt { arrived, .. } | KvOperation::RenewAt(_, arrived) => arrived,
        _ => 0,
    };
    Ok(match operation {
        KvOperation::Import(step) => KvOutcome::Import(import::run(mvcc, &step)?),
        KvOperation::ImportStaged(staged) => {
            let step = blobs::read_value(&mut mvcc.batch, &staged)?;
            KvOutcome::Import(import::run(mvcc, &step)?)
        }
        KvOperation::Summarize => KvOutcome::Summary(summarize(mvcc)),
        KvOperation::Run(program) => KvOutcome::Ran(program::run(mvcc, permissions, program)?),
        KvOperation::RunStaged(staged) => {
            let program = blobs::read_value(&mut mvcc.batch, &staged)?;
            KvOutcome::Ran(program::run(mvcc, permissions, program)?)
        }
        KvOperation::Etcd(protobuf) => etcd::run(mvcc, permissions, protobuf)?,
        KvOperation::EtcdStaged(staged) => {
            let protobuf = blobs::read_value(&mut mvcc.batch, &staged)?;
            etcd::run(mvcc, permissions, protobuf)?
        }
        KvOperation::EtcdScan(protobuf, rest) => {
            KvOutcome::Scanned(etcd::resume_range(mvcc, permissions, protobuf, rest)?)
        }
        KvOperation::Scan(Scan { keys, rest }) => {
            KvOutcome::Scanned(scan::resume(mvcc, permissions, &keys, rest)?)
        }
        KvOperation::Hash { revision, after } => {
            permissions.require_all(Access::Read)?;
            scan::hash(mvcc, revision, after)?
        }
        KvOperation::Watch(watch) => {
            permissions.require(Access::Read, &watch.keys)?;
            let (events, continuation) = watch::poll(mvcc, watch)?;
            *next = Some(continuation);
            KvOutcome::Events(events)
        }
        KvOperation::Compact(revision) => {
            permissions.require_all(Access::Write)?;
            compaction::compact(mvcc, revision).map(|()| KvOutcome::Done)?
        }
        KvOperation::KeepHistory(seconds) => {
            permissions.require_all(Access::Write)?;
            compaction::set_retention(mvcc, seconds);
            KvOutcome::Summary(summarize(mvcc))
        }
        KvOperation::Grant { id, ttl_seconds } | KvOperation::GrantAt { id, ttl_seconds, .. } => {
            permissions.require_writer()?;
            let lease = leases::grant(mvcc, id, ttl_seconds, arrived)?;
            check_quota(mvcc).map(|()| KvOutcome::Lease(lease))?
        }
        KvOperation::Renew(id) | KvOperation::RenewAt(id, _) => {
            permissions.require_writer()?;
            leases::authorize(&mvcc.batch, permissions, Access::Write, id)?;
            KvOutcome::Lease(leases::renew(&mut mvcc.batch, id, arrived)?)
        }
        KvOperation::Revoke(id) => {
            permissions.require_writer()?;
            leases::authorize(&mvcc.batch, permissions, Access::Write, id)?;
            leases::revoke(mvcc, id).map(|()| KvOutcome::Done)?
        }
        KvOperation::Inspect { id, keys_after } => {
            if keys_after.is_some() {
                leases::authorize(&mvcc.batch, permissions, Access::Read, id)?;
            }
            KvOutcome::Lease(leases::inspect(mvcc, id, keys_after)?)
        }
        KvOperation::ListLeases { after } => {
            permissions.require_all(Access::Read)?;
            let (ids, has_more) = leases::list(&mvcc.batch, after);
            KvOutcome::Leases(ids, has_more)
        }
    })
}

/// Reports the limit that leaves less room: the setting, or the quota of the disks.
fn summarize(mvcc: &mut MvccStore) -> KvSummary {
    let setting = (mvcc.head.bytes, mvcc.batch.storage_limit_bytes());
    let stored_bytes = mvcc.batch.transaction.stored_bytes();
    let quota = disks::quota_bytes(&mvcc.batch).map(|quota| (stored_bytes, quota));
    let room = |(used, limit): &(u64, u64)| limit.saturating_sub(*used);
    let (used_bytes, limit_bytes) = quota.filter(|it| room(it) < room(&setting)).unwrap_or(setting);
    KvSummary {
        revision: mvcc.head.revision,
        compacted: mvcc.head.compacted.unwrap_or(0),
        history_seconds: Retention::load(mvcc).history_seconds,
        used_bytes,
        limit_bytes,
    }
}

fn check_quota(mvcc: &mut MvccStore) -> Result<()> {
    ensure(mvcc.has_room_for(0), KvError::Full)
}
