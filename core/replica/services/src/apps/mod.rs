//! Runs users' apps, and manages their mounts, versions, secrets and keys.

#[cfg(test)]
mod api_tests;
mod changes;
mod data;
mod invoke;
mod rate_limit;
pub mod registry;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

use bytes::Bytes;
use troika_execution::Transaction;
use troika_js_runtime::JsRuntime;
use troika_operations::app::{
    APPS_LEVEL, AppChange, AppOperation, AppResponse, AppSummary, MountTable, Payload,
    REQUEST_BODY_BYTES_MAX,
};
use troika_operations::site::{self, Access, CHUNK_BYTES, Hosts, SiteError, TokenGrant};
use troika_wire::codec::encode;
use troika_wire::envelope::Reply;
use troika_wire::level::Level;

pub use self::data::sweep;
pub use self::registry::{covers, first_with_keys, remove_all_of};
use crate::level3;
use crate::site::{Caller, SiteKey, WriteBatch, stage};

/// The extra chunks leave space for the names of an app's modules.
const STAGED_CHUNKS_MAX: u32 = (REQUEST_BODY_BYTES_MAX / CHUNK_BYTES) as u32 + 2;

/// Holds only caches of the state. The interpreter is created on first use.
#[derive(Default)]
pub struct Apps(RefCell<Option<JsRuntime>>);

impl Apps {
    pub fn execute(
        &self,
        transaction: &mut Transaction,
        caller: Caller,
        operation: AppOperation,
        has_idempotency_key: bool,
    ) -> Result<Reply, SiteError> {
        if transaction.level() < APPS_LEVEL {
            return Err(SiteError::Malformed);
        }
        let grant = match &operation {
            AppOperation::List | AppOperation::Change(..) => {
                authorize(&mut WriteBatch::new(transaction), caller, &operation)?
            }
            _ => None,
        };
        if let AppOperation::Change(_, AppChange::Deploy(_)) = operation
            && !rate_limit::admit_deployment(transaction)
        {
            return Ok(defer(transaction));
        }
        let (mut runtime, level) = (self.0.borrow_mut(), transaction.level());
        let mut view = WriteBatch::new(transaction);
        let batch = &mut view;
        let response = match operation {
            AppOperation::Call(call) => {
                return invoke::call(
                    transaction,
                    at_level(&mut runtime, level),
                    &call,
                    None,
                    has_idempotency_key,
                );
            }
            AppOperation::CallWithin(call, room) => {
                return invoke::call(
                    transaction,
                    at_level(&mut runtime, level),
                    &call,
                    Some(room),
                    has_idempotency_key,
                );
            }
            AppOperation::Mounts => site::SiteResponse::App(AppResponse::Mounts(MountTable {
                mount_points: registry::mounts(batch).into_iter().map(|(place, _)| place).collect(),
                hosts: batch.load_or_default::<Hosts>(SiteKey::Hosts).into_keys().collect(),
            })),
            AppOperation::Stage { blob, chunk } => {
                site::SiteResponse::Staged(stage(batch, blob, chunk)?)
            }
            AppOperation::List => {
                let mut apps = registry::summarize_all(batch);
                apps.retain(|app| grant.as_ref().is_none_or(|grant| grant.may_deploy(&app.place)));
                list_response(batch, apps)
            }
            AppOperation::Change(place, change) => {
                match changes::apply(batch, at_level(&mut runtime, level), place, change)? {
                    Ok(summary) => list_response(batch, summary.into_iter().collect()),
                    Err(error) => return Ok(reply(AppResponse::Refused(error))),
                }
            }
        };
        view.check_quota()?;
        view.commit();
        Ok(Reply::new(encode(&response)))
    }
}

fn at_level(runtime: &mut Option<JsRuntime>, level: Level) -> &mut JsRuntime {
    let runtime = runtime.get_or_insert_default();
    runtime.set_level(level);
    runtime
}

fn reply(response: AppResponse) -> Reply {
    Reply::new(encode(&site::SiteResponse::App(response)))
}

fn defer(transaction: &mut Transaction) -> Reply {
    transaction.defer();
    reply(AppResponse::RetryLater)
}

/// A token may list, deploy and roll back its app. Returns `None` for the owner.
fn authorize(
    batch: &mut WriteBatch,
    caller: Caller,
    operation: &AppOperation,
) -> Result<Option<TokenGrant>, SiteError> {
    let Some(grant) = caller.grant(batch, Access::Read)? else { return Ok(None) };
    let is_allowed = match operation {
        AppOperation::Change(_, AppChange::Remove { .. } | AppChange::SetSecret { .. }) => false,
        AppOperation::Change(place, _) => grant.may_deploy(place),
        _ => grant.app.is_some(),
    };
    if is_allowed { Ok(Some(grant)) } else { Err(SiteError::Forbidden) }
}

fn list_response(batch: &WriteBatch, apps: Vec<AppSummary>) -> site::SiteResponse {
    site::SiteResponse::App(if batch.is_level_3() {
        level3::app_response(apps)
    } else {
        AppResponse::Apps(apps)
    })
}

fn read_payload(batch: &mut WriteBatch, payload: &Payload) -> Result<Bytes, SiteError> {
    let Some(blob) = payload.blob else { return Ok(payload.tail.clone()) };
    let indexes = 0..payload.chunks.min(STAGED_CHUNKS_MAX);
    let chunks = indexes.map(|index| batch.load_bytes(SiteKey::Chunk(blob, index)));
    let pieces: Option<Vec<Bytes>> = chunks.chain([Some(payload.tail.clone())]).collect();
    let mut bytes = pieces.ok_or(SiteError::Expired)?.concat();
    bytes.truncate(payload.length as usize);
    Ok(bytes.into())
}
