//! The sites: for each host name a tree of pages, which anyone may read and tokens may change.

mod administration;
mod audit;
mod blobs;
mod content_type;
mod copying;
mod deadline;
pub(crate) mod drafts;
pub(crate) mod garbage;
mod governance;
mod locks;
mod reading;
mod records;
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
mod writing;

use troika_execution::{Service, Transaction};
use troika_operations::site::{Access, Answer, Configuration, Operation, Refusal};
use troika_operations::txn::{Age, TXN_LEVEL};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Reply, Request};

pub(crate) use self::blobs::stage;
pub(crate) use self::records::{Key, Records};
pub(crate) use self::scope::{Caller, Releases, Scope};
use crate::apps::{self, Apps};
use crate::{kv, level3};

/// Requests wait while housekeeping runs.
const CHORES_PER_TENDING_MAX: usize = 256;
const CHUNKS_PER_TENDING: usize = 1024;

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
        let is_keyed = request.once.is_some();
        let operation = decode(&request.operation).map_err(|_| Refusal::Malformed);
        operation
            .and_then(|operation| run(&self.apps, transaction, caller, operation, is_keyed))
            .unwrap_or_else(refuse)
    }

    fn tend(&self, transaction: &mut Transaction) {
        let mut records = Records::new(transaction);
        if governance::is_restoring(&mut records) {
            return;
        }
        blobs::drop_idlest_upload(&mut records);
        drafts::drop_old(&mut records);
        for _ in 0..CHORES_PER_TENDING_MAX {
            let (folders, blobs) =
                (garbage::collect_one(&mut records), blobs::free_oldest_retired(&mut records));
            if !(folders || blobs) || records.freed_chunks() > CHUNKS_PER_TENDING {
                break;
            }
        }
        records.commit();
        kv::tend(transaction);
        apps::sweep(transaction);
    }
}

fn reply(answer: &Answer, continuation: Option<Continuation>) -> Reply {
    Reply { continuation, ..Reply::new(encode(answer)) }
}

fn refuse(refusal: Refusal) -> Reply {
    reply(&Answer::Refused(refusal), None)
}

fn run_kv(
    transaction: &mut Transaction,
    caller: Caller,
    operation: troika_operations::kv::Operation,
    age: Option<Age>,
) -> Reply {
    let (answer, next) = kv::run(transaction, caller, operation, age);
    reply(&Answer::Kv(answer), next)
}

fn run(
    apps: &Apps,
    transaction: &mut Transaction,
    caller: Caller,
    operation: Operation,
    is_keyed: bool,
) -> Result<Reply, Refusal> {
    let level = transaction.level();
    let mut view = Records::new(transaction);
    let records = &mut view;
    let answer = match operation {
        Operation::Ping => Answer::Done,
        Operation::Get(target) => {
            let scope = Scope::of(records, caller, &target)?;
            scope.refuse_mounted(records, &target.path)?;
            reading::get(records, &scope, &target.path)?
        }
        Operation::GetChunk { blob, index } => {
            if caller.credential.is_some() {
                caller.grant(records, Access::Read)?;
            }
            Answer::Chunk(records.load_bytes(Key::Chunk(blob, index)).ok_or(Refusal::Expired)?)
        }
        Operation::Describe(target) => {
            let scope = Scope::of(records, caller, &target)?;
            reading::describe(records, &scope, &target.path)?
        }
        Operation::List { target, below } => {
            let scope = Scope::of(records, caller, &target)?;
            let (listing, below) = reading::list(records, &scope, &target.path, below)?;
            let next = below.map(|_| encode(&Operation::List { target, below }).into());
            return Ok(reply(&listing, next.map(Continuation::AtOnce)));
        }
        Operation::Authorize => caller.grant(records, Access::Write).map(|_| Answer::Done)?,
        Operation::Stage { blob, chunk } => {
            caller.grant(records, Access::Write)?;
            Answer::Staged(blobs::stage(records, blob, chunk)?)
        }
        // Only the Troxy that staged the chunks names them, and its client's token may be revoked.
        Operation::Abandon { blob } => blobs::abandon(records, blob).map(|()| Answer::Done)?,
        Operation::Write(write) => writing::write(records, caller, *write)?,
        Operation::Rehearse(write, more_bytes) => {
            writing::write(records, caller, *write)?;
            let ledger = records.ledger();
            ledger.used_bytes = ledger.used_bytes.saturating_add(more_bytes);
            return records.check_room().map(|()| reply(&Answer::Done, None));
        }
        Operation::Release(target, step) => releases::take_step(records, caller, &target, step)?,
        Operation::Level3Release(target, step) => {
            level3::take_step(records, caller, &target, step)?
        }
        Operation::Audited(audited) => {
            return audit::run(transaction, caller, *audited, |transaction, operation| {
                run(apps, transaction, caller, operation, is_keyed).unwrap_or_else(refuse)
            });
        }
        Operation::HasSite(host) => {
            Answer::HasSite(!host.is_empty() && records.load_bytes(Key::Site(&host)).is_some())
        }
        Operation::Configuration => Answer::Configuration(Configuration {
            settings: records.load_or_default(Key::Settings),
            hosts: records.load_or_default(Key::Hosts),
        }),
        Operation::Certificate(host) => {
            Answer::Chunk(records.load_bytes(Key::Certificate(&host)).ok_or(Refusal::NoSuchName)?)
        }
        Operation::Govern(operation) => {
            return Ok(reply(&Answer::Governed(governance::govern(transaction, operation)), None));
        }
        Operation::Kv(operation) => return Ok(run_kv(transaction, caller, *operation, None)),
        Operation::Txn(_) | Operation::KvAgain(..) if level < TXN_LEVEL => {
            return Err(Refusal::Malformed);
        }
        Operation::KvAgain(age, operation) => {
            return Ok(run_kv(transaction, caller, *operation, Some(age)));
        }
        Operation::Txn(operation) => {
            let (answer, next) = kv::txn::run(transaction, caller, *operation, is_keyed);
            return Ok(reply(&Answer::Txn(answer), next));
        }
        Operation::App(operation) => return apps.run(transaction, caller, operation, is_keyed),
        Operation::Administer(order) => administration::administer(records, caller, order)?,
    };
    view.check_room()?;
    view.commit();
    Ok(reply(&answer, None))
}
