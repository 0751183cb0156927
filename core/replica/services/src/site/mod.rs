//! The site service: for each host name, a tree of pages that anyone may read and tokens may change.

pub mod certificates;
mod content_type;
pub mod copying;
mod documents;
pub mod drafts;
pub mod garbage;
mod hosts;
mod locks;
mod reading;
pub mod releases;
mod renaming;
pub mod rules;
mod scope;
pub mod summary;
#[cfg(test)]
pub mod tests;
pub mod tree;
mod writing;

use troika_operations::site::SiteOperation;
use troika_operations::{Operation, Response, ServiceError};
use troika_wire::envelope::{Continuation, Reply};

use crate::Result;
use crate::auth::Requester;
use crate::storage::{Key, WriteBatch};

pub use self::scope::{Releases, Scope};

pub fn execute(
    batch: &mut WriteBatch,
    caller: Requester,
    operation: SiteOperation,
) -> Result<Reply> {
    let response = match operation {
        SiteOperation::Get(target) => Scope::resolve(batch, caller, &target)?.get(batch)?,
        SiteOperation::Describe(target) => {
            let (resource, locks) = Scope::resolve(batch, caller, &target)?.describe(batch)?;
            Response::Described(resource, locks)
        }
        SiteOperation::List { target, after } => {
            let (listing, after) =
                Scope::resolve(batch, caller, &target)?.list(batch, after.as_deref())?;
            return Ok(continued(
                listing,
                after.is_some().then_some(SiteOperation::List { target, after }),
            ));
        }
        SiteOperation::Write(write) => writing::write(batch, caller, *write)?,
        SiteOperation::DryRun(write, more_bytes) => {
            let discarded = &mut WriteBatch::new(batch.transaction);
            writing::write(discarded, caller, *write)?;
            let usage = discarded.space_usage();
            usage.used_bytes = usage.used_bytes.saturating_add(more_bytes);
            discarded.check_quota().map(|()| Response::Done)?
        }
        SiteOperation::Render(request) => return documents::render(batch, caller, *request),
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
    Ok(response.into_reply())
}

/// A reply that holds one part of a listing. `next` asks for the following part.
fn continued(response: Response, next: Option<SiteOperation>) -> Reply {
    let continuation = next.map(|next| Continuation::AtOnce(Operation::Site(next).encode()));
    Reply { continuation, ..response.into_reply() }
}
