//! Routes each request to its service, and implements the sites: for each host name, a tree of
//! pages that anyone may read and tokens may change.

mod administration;
mod audit;
mod blobs;
mod cluster_admin;
mod content_type;
mod copying;
mod deadline;
pub(crate) mod drafts;
pub(crate) mod garbage;
mod locks;
mod reading;
pub(crate) mod releases;
mod renaming;
mod rules;
mod scope;
pub(crate) mod summary;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tokens;
pub(crate) mod tree;
pub(crate) mod walk;
mod write_batch;
mod writing;

use troika_execution::{Service, Transaction};
use troika_operations::site::{Access, SiteConfiguration, SiteError, SiteOperation, SiteResponse};
use troika_operations::txn::{Age, TXN_LEVEL};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Reply, Request};

pub(crate) use self::blobs::stage;
pub(crate) use self::scope::{Caller, Releases, Scope};
pub(crate) use self::write_batch::{SiteKey, WriteBatch};
use crate::apps::{self, Apps};
use crate::{kv, level3};

/// Bounded because maintenance blocks requests.
const CLEANUPS_PER_PASS_MAX: usize = 256;
const FREED_CHUNKS_PER_PASS: usize = 1024;

pub struct Site {
    owner: Credential,
    apps: Apps,
}

impl Site {
    pub fn new(owner: Credential) -> Self {
        Self { owner, apps: Apps::default() }
    }
}

impl Service for Site {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let caller = Caller {
            credential: request.credential,
            is_owner: request.credential == Some(self.owner),
        };
        let has_idempotency_key = request.idempotency_key.is_some();
        let operation = decode(&request.operation).map_err(|_| SiteError::Malformed);
        operation
            .and_then(|operation| {
                dispatch(&self.apps, transaction, caller, operation, has_idempotency_key)
            })
            .unwrap_or_else(error_reply)
    }

    fn maintain(&self, transaction: &mut Transaction) {
        let mut batch = WriteBatch::new(transaction);
        if cluster_admin::is_restoring(&mut batch) {
            return;
        }
        blobs::drop_idlest_upload(&mut batch);
        drafts::discard_expired(&mut batch);
        for _ in 0..CLEANUPS_PER_PASS_MAX {
            let (folders, blobs) =
                (garbage::collect_one(&mut batch), blobs::free_oldest_retired(&mut batch));
            if !(folders || blobs) || batch.freed_chunks() > FREED_CHUNKS_PER_PASS {
                break;
            }
        }
        batch.commit();
        kv::maintain(transaction);
        apps::sweep(transaction);
    }
}

fn reply(response: &SiteResponse, continuation: Option<Continuation>) -> Reply {
    Reply { continuation, ..Reply::new(encode(response)) }
}

fn error_reply(error: SiteError) -> Reply {
    reply(&SiteResponse::Refused(error), None)
}

fn execute_kv(
    transaction: &mut Transaction,
    caller: Caller,
    operation: troika_operations::kv::KvOperation,
    age: Option<Age>,
) -> Reply {
    let (response, next) = kv::execute(transaction, caller, operation, age);
    reply(&SiteResponse::Kv(response), next)
}

fn dispatch(
    apps: &Apps,
    transaction: &mut Transaction,
    caller: Caller,
    operation: SiteOperation,
    has_idempotency_key: bool,
) -> Result<Reply, SiteError> {
    let level = transaction.level();
    let mut view = WriteBatch::new(transaction);
    let batch = &mut view;
    let response = match operation {
        SiteOperation::Ping => SiteResponse::Done,
        SiteOperation::Get(target) => {
            let scope = Scope::resolve(batch, caller, &target)?;
            scope.reject_if_mounted(batch, &target.path)?;
            reading::get(batch, &scope, &target.path)?
        }
        SiteOperation::GetChunk { blob, index } => {
            if caller.credential.is_some() {
                caller.grant(batch, Access::Read)?;
            }
            SiteResponse::Chunk(
                batch.load_bytes(SiteKey::Chunk(blob, index)).ok_or(SiteError::Expired)?,
            )
        }
        SiteOperation::Describe(target) => {
            let scope = Scope::resolve(batch, caller, &target)?;
            reading::describe(batch, &scope, &target.path)?
        }
        SiteOperation::List { target, below } => {
            let scope = Scope::resolve(batch, caller, &target)?;
            let (listing, below) = reading::list(batch, &scope, &target.path, below)?;
            let next = below.map(|_| encode(&SiteOperation::List { target, below }).into());
            return Ok(reply(&listing, next.map(Continuation::AtOnce)));
        }
        SiteOperation::Authorize => {
            caller.grant(batch, Access::Write).map(|_| SiteResponse::Done)?
        }
        SiteOperation::Stage { blob, chunk } => {
            caller.grant(batch, Access::Write)?;
            SiteResponse::Staged(blobs::stage(batch, blob, chunk)?)
        }
        // No token is needed: only the Troxy that staged the chunks sends this, and its client's
        // token may have been revoked.
        SiteOperation::Abandon { blob } => {
            blobs::abandon(batch, blob).map(|()| SiteResponse::Done)?
        }
        SiteOperation::Write(write) => writing::write(batch, caller, *write)?,
        SiteOperation::DryRun(write, more_bytes) => {
            writing::write(batch, caller, *write)?;
            let space_usage = batch.space_usage();
            space_usage.used_bytes = space_usage.used_bytes.saturating_add(more_bytes);
            return batch.check_quota().map(|()| reply(&SiteResponse::Done, None));
        }
        SiteOperation::Release(target, step) => {
            releases::execute_step(batch, caller, &target, step)?
        }
        SiteOperation::Level3Release(target, step) => {
            level3::execute_step(batch, caller, &target, step)?
        }
        SiteOperation::Audited(audited) => {
            return audit::run(transaction, caller, *audited, |transaction, operation| {
                dispatch(apps, transaction, caller, operation, has_idempotency_key)
                    .unwrap_or_else(error_reply)
            });
        }
        SiteOperation::HasSite(host) => SiteResponse::HasSite(
            !host.is_empty() && batch.load_bytes(SiteKey::Site(&host)).is_some(),
        ),
        SiteOperation::Configuration => SiteResponse::Configuration(SiteConfiguration {
            settings: batch.load_or_default(SiteKey::Settings),
            hosts: batch.load_or_default(SiteKey::Hosts),
        }),
        SiteOperation::Certificate(host) => SiteResponse::Chunk(
            batch.load_bytes(SiteKey::Certificate(&host)).ok_or(SiteError::NoSuchName)?,
        ),
        SiteOperation::Admin(operation) => {
            return Ok(reply(
                &SiteResponse::Admin(cluster_admin::execute(transaction, operation)),
                None,
            ));
        }
        SiteOperation::Kv(operation) => {
            return Ok(execute_kv(transaction, caller, *operation, None));
        }
        SiteOperation::Txn(_) | SiteOperation::KvRetry(..) if level < TXN_LEVEL => {
            return Err(SiteError::Malformed);
        }
        SiteOperation::KvRetry(age, operation) => {
            return Ok(execute_kv(transaction, caller, *operation, Some(age)));
        }
        SiteOperation::Txn(operation) => {
            let (response, next) =
                kv::txn::run(transaction, caller, *operation, has_idempotency_key);
            return Ok(reply(&SiteResponse::Txn(response), next));
        }
        SiteOperation::App(operation) => {
            return apps.execute(transaction, caller, operation, has_idempotency_key);
        }
        SiteOperation::Administer(command) => administration::administer(batch, caller, command)?,
    };
    view.check_quota()?;
    view.commit();
    Ok(reply(&response, None))
}
