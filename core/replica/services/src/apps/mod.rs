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

use std::cell::{LazyCell, RefCell};

use troika_execution::Transaction;
use troika_js_runtime::JsRuntime;
use troika_operations::app::{AppOperation, AppResponse, MountTable};
use troika_operations::auth::Access;
use troika_operations::settings::Hosts;
use troika_operations::{Response, ServiceError};
use troika_wire::envelope::Reply;

use crate::auth::Requester;
use crate::storage::{Key, WriteBatch};
use crate::{Result, ensure};

pub use self::registry::{covers, first_with_keys, remove_all_of};

/// Holds only caches of the state. The interpreter is created on first use.
pub type LazyRuntime = LazyCell<RefCell<JsRuntime>>;

pub fn execute(
    transaction: &mut Transaction,
    runtime: &LazyRuntime,
    caller: Requester,
    operation: AppOperation,
) -> Result<Reply> {
    let response = match operation {
        AppOperation::Call(request, reserved_bytes) => {
            invoke::call(transaction, &mut runtime.borrow_mut(), caller, &request, reserved_bytes)?
        }
        AppOperation::Mounts => {
            let mut batch = WriteBatch::new(transaction);
            AppResponse::Mounts(MountTable {
                mount_points: registry::mounts(&mut batch)
                    .into_iter()
                    .map(|(one, _)| one)
                    .collect(),
                hosts: batch.load_or_default::<Hosts>(Key::Hosts).into_keys().collect(),
            })
        }
        // A token sees only the app that it may deploy.
        AppOperation::List => {
            let mut batch = WriteBatch::new(transaction);
            let grant = caller.grant(&mut batch, Access::Read)?;
            ensure(grant.as_ref().is_none_or(|it| it.app.is_some()), ServiceError::Forbidden)?;
            let mut apps = registry::summarize_all(&mut batch);
            apps.retain(|app| grant.as_ref().is_none_or(|grant| grant.may_deploy(&app.place)));
            AppResponse::Apps(apps)
        }
        AppOperation::Change(place, change) => {
            changes::apply(WriteBatch::new(transaction), runtime, caller, place, change)?
        }
    };
    let varies_by = match &response {
        AppResponse::Ran(ran) if invoke::is_success(&ran.response) => ran.headers_read.0.clone(),
        _ => Vec::new(),
    };
    Ok(Reply { varies_by, ..Response::App(response).into_reply() })
}
