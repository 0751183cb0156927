//! The app service: runs users' apps, and manages their mounts, versions, secrets and keys.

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

use troika_execution::Transaction;
use troika_js_runtime::JsRuntime;
use troika_operations::app::{AppChange, AppOperation, AppResponse, MountTable};
use troika_operations::auth::{Access, TokenGrant};
use troika_operations::settings::Hosts;
use troika_operations::{Response, ServiceError};
use troika_wire::envelope::Reply;
use troika_wire::level::Level;

use crate::Result;
use crate::auth::Requester;
use crate::storage::{Key, WriteBatch};

pub use self::data::sweep;
pub use self::registry::{covers, first_with_keys, remove_all_of};

/// Holds only caches of the state. The interpreter is created on first use.
#[derive(Default)]
pub struct Apps(RefCell<Option<JsRuntime>>);

impl Apps {
    pub fn execute(
        &self,
        transaction: &mut Transaction,
        caller: Requester,
        operation: AppOperation,
    ) -> Result<Reply> {
        let (mut runtime, level) = (self.0.borrow_mut(), transaction.level());
        let mut view = WriteBatch::new(transaction);
        let batch = &mut view;
        let grant = match &operation {
            AppOperation::List | AppOperation::Change(..) => authorize(batch, caller, &operation)?,
            _ => None,
        };
        if let AppOperation::Change(_, AppChange::Deploy(_)) = operation
            && !rate_limit::admit_deployment(batch.transaction)
        {
            return Ok(defer(transaction));
        }
        let response = match operation {
            AppOperation::Call(request, reserved_bytes) => {
                let has_idempotency_key = caller.has_idempotency_key;
                let call =
                    invoke::AppCall { request: &request, reserved_bytes, has_idempotency_key };
                return invoke::call(transaction, at_level(&mut runtime, level), call);
            }
            AppOperation::Mounts => AppResponse::Mounts(MountTable {
                mount_points: registry::mounts(batch).into_iter().map(|(place, _)| place).collect(),
                hosts: batch.load_or_default::<Hosts>(Key::Hosts).into_keys().collect(),
            }),
            AppOperation::List => {
                let mut apps = registry::summarize_all(batch);
                apps.retain(|app| grant.as_ref().is_none_or(|grant| grant.may_deploy(&app.place)));
                AppResponse::Apps(apps)
            }
            AppOperation::Change(place, change) => {
                match changes::apply(batch, at_level(&mut runtime, level), place, change)? {
                    Ok(summary) => AppResponse::Apps(summary.into_iter().collect()),
                    Err(error) => return Ok(reply(AppResponse::Refused(error))),
                }
            }
        };
        view.commit_within_quota()?;
        Ok(reply(response))
    }
}

fn at_level(runtime: &mut Option<JsRuntime>, level: Level) -> &mut JsRuntime {
    let runtime = runtime.get_or_insert_default();
    runtime.set_level(level);
    runtime
}

fn reply(response: AppResponse) -> Reply {
    Response::App(response).into_reply()
}

fn defer(transaction: &mut Transaction) -> Reply {
    transaction.defer();
    reply(AppResponse::RetryLater)
}

/// A token may list, deploy and roll back its app. Returns `None` for the owner.
fn authorize(
    batch: &mut WriteBatch,
    caller: Requester,
    operation: &AppOperation,
) -> Result<Option<TokenGrant>> {
    let Some(grant) = caller.grant(batch, Access::Read)? else { return Ok(None) };
    let is_allowed = match operation {
        AppOperation::Change(_, AppChange::Remove { .. } | AppChange::SetSecret { .. }) => false,
        AppOperation::Change(place, _) => grant.may_deploy(place),
        _ => grant.app.is_some(),
    };
    if is_allowed { Ok(Some(grant)) } else { Err(ServiceError::Forbidden) }
}
