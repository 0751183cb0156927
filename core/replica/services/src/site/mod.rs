//! The site service: for each host name, a tree of pages that anyone may read and tokens may change.

mod content_type;
mod copying;
mod documents;
pub mod drafts;
pub mod garbage;
mod hosts;
mod locks;
mod reading;
pub mod releases;
mod renaming;
mod rules;
mod scope;
pub mod summary;
#[cfg(test)]
pub mod tests;
pub mod tree;
pub mod walk;
mod writing;

use troika_execution::Transaction;
use troika_operations::site::SiteOperation;
use troika_operations::{Operation, Response, ServiceError};
use troika_wire::envelope::{Continuation, Reply};

use crate::Result;
use crate::auth::Requester;
use crate::storage::{Key, WriteBatch};

pub use self::scope::{Releases, Scope};

pub fn execute(
    transaction: &mut Transaction,
    caller: Requester,
    operation: SiteOperation,
) -> Result<Reply> {
    let mut view = WriteBatch::new(transaction);
    let batch = &mut view;
    let response = match operation {
        SiteOperation::Get(target) => {
            let scope = Scope::resolve(batch, caller, &target)?;
            scope.reject_if_mounted(batch, &target.path)?;
            reading::get(batch, &scope, &target.path)?
        }
        SiteOperation::Describe(target) => {
            let scope = Scope::resolve(batch, caller, &target)?;
            let (resource, locks) = reading::describe(batch, &scope, &target.path)?;
            Response::Described(resource, locks)
        }
        SiteOperation::List { target, below } => {
            let scope = Scope::resolve(batch, caller, &target)?;
            let (listing, below) = reading::list(batch, &scope, &target.path, below)?;
            let next =
                below.map(|_| Operation::Site(SiteOperation::List { target, below }).encode());
            let continuation = next.map(Continuation::AtOnce);
            return Ok(Reply { continuation, ..listing.into_reply() });
        }
        SiteOperation::Write(write) => writing::write(batch, caller, *write)?,
        SiteOperation::DryRun(write, more_bytes) => {
            writing::write(batch, caller, *write)?;
            let usage = batch.space_usage();
            usage.used_bytes = usage.used_bytes.saturating_add(more_bytes);
            return batch.check_quota().map(|()| Response::Done.into_reply());
        }
        SiteOperation::Render(request) => {
            let reply = documents::render(batch, caller, *request)?;
            return view.commit_within_quota().map(|()| reply);
        }
        SiteOperation::Release(target, step) => {
            releases::execute_step(batch, caller, &target, step)?
        }
        SiteOperation::HasSite(host) => {
            Response::HasSite(!host.is_empty() && batch.load_bytes(Key::Site(&host)).is_some())
        }
        SiteOperation::AddHost(name, certificate) => {
            caller.require_owner(batch)?;
            hosts::add(batch, &name, certificate)?
        }
        SiteOperation::RemoveHost(name) => {
            caller.require_owner(batch)?;
            hosts::remove(batch, &name)?
        }
        SiteOperation::Certificate(host) => Response::Chunk(
            batch.load_bytes(Key::Certificate(&host)).ok_or(ServiceError::NoSuchName)?,
        ),
    };
    view.commit_within_quota()?;
    Ok(response.into_reply())
}
