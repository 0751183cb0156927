//! The key-value service: keys with a history of revisions, transactions, watches and leases.

mod clock;
mod compaction;
mod leases;
mod program;
mod rights;
mod scan;
mod shelf;
mod space;
#[cfg(test)]
mod tests;
mod tree;
pub mod txn;
mod watch;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use troika_execution::Transaction;
use troika_operations::kv::{Action, Answer, Operation, Outcome, Program, Refusal, Scan, Summary};
use troika_operations::site::{Access, BlobId, SiteSettings};
use troika_operations::txn::Age;
use troika_wire::codec::decode_start;
use troika_wire::envelope::Continuation;

use self::compaction::Retention;
use self::rights::Rights;
pub(crate) use self::shelf::{Forest, Shelf, Slot};
use self::space::Space;
pub(crate) use self::tree::{Cursor, Tree};
use self::txn::Desk;
use crate::site::{Caller, Key, Records};

/// More than the longest request can fill.
const STAGED_CHUNKS_MAX: u32 = 8;

/// `age` is what it was told when it last met a lock.
pub fn run(
    transaction: &mut Transaction,
    caller: Caller,
    operation: Operation,
    age: Option<Age>,
) -> (Answer, Option<Continuation>) {
    let rights = Rights::of(&mut Records::new(transaction), caller);
    let (mut space, mut next) = (Space::open(transaction), None);
    let outcome = rights.and_then(|rights| perform(&mut space, &rights, operation, &mut next));
    let outcome = outcome.and_then(|done| respect_locks(&mut space, age, &mut next).map(|()| done));
    // A stranger is not told how busy the store is.
    let revision = if outcome.is_ok() { space.head.revision } else { 0 };
    if outcome.is_ok() {
        space.commit();
    }
    (Answer { revision, outcome }, next)
}

pub fn tend(transaction: &mut Transaction) {
    let mut space = Space::open(transaction);
    leases::tend(&mut space);
    compaction::tend(&mut space);
    space.commit();
    txn::tend(transaction);
}

pub fn skip_revisions(transaction: &mut Transaction) {
    let mut space = Space::open(transaction);
    compaction::skip_revisions(&mut space);
    space.commit();
}

/// A write counts as a transaction that began when it first asked.
fn respect_locks(
    space: &mut Space,
    age: Option<Age>,
    next: &mut Option<Continuation>,
) -> Result<(), Refusal> {
    if space.written.is_empty() {
        return Ok(());
    }
    let mut desk = Desk::open(&space.shelf);
    let age = age.unwrap_or(desk.begun());
    if let Err(behind) = desk.make_way(&mut space.shelf, age, &space.written) {
        space.shelf.depend_on_end(behind);
        *next = Some(Continuation::WhenWritten(Bytes::new()));
        return Err(Refusal::Locked(age));
    }
    desk.flush(&mut space.shelf);
    Ok(())
}

fn perform(
    space: &mut Space,
    rights: &Rights,
    operation: Operation,
    next: &mut Option<Continuation>,
) -> Result<Outcome, Refusal> {
    Ok(match operation {
        Operation::Summarize => Outcome::Summary(summarize(space)),
        Operation::Run(program) => run_program(space, rights, program)?,
        Operation::RunStaged { blob, chunks, tail } => {
            let program = unstage(space.shelf.transaction, blob, chunks, &tail)?;
            run_program(space, rights, program)?
        }
        Operation::Scan(Scan { keys, rest }) => {
            rights.require(Access::Read, &keys)?;
            if rest.at.revision < space.head.floor {
                return Err(Refusal::Compacted(space.head.floor));
            }
            Outcome::Scanned(scan::scan(space, &keys, rest, &mut { scan::REPLY_BUDGET }))
        }
        Operation::Watch(watch) => {
            rights.require(Access::Read, &watch.keys)?;
            let (events, continuation) = watch::next_events(space, watch)?;
            *next = Some(continuation);
            Outcome::Events(events)
        }
        Operation::Compact(revision) => {
            rights.require_all(Access::Write)?;
            compaction::compact(space, revision).map(|()| Outcome::Done)?
        }
        Operation::KeepHistory(seconds) => {
            rights.require_all(Access::Write)?;
            compaction::keep_history(space, seconds);
            Outcome::Summary(summarize(space))
        }
        Operation::Grant { id, ttl_seconds } => {
            rights.require_writer()?;
            let lease = leases::grant(space, id, ttl_seconds)?;
            check_room(space).map(|()| Outcome::Lease(lease))?
        }
        Operation::Renew(id) => {
            rights.require_writer()?;
            space.leases.require(&space.shelf, rights, Access::Write, id)?;
            Outcome::Lease(space.leases.renew(&mut space.shelf, id)?)
        }
        Operation::Revoke(id) => {
            rights.require_writer()?;
            space.leases.require(&space.shelf, rights, Access::Write, id)?;
            leases::revoke(space, id).map(|()| Outcome::Done)?
        }
        Operation::Inspect { id, keys_after } => {
            if keys_after.is_some() {
                space.leases.require(&space.shelf, rights, Access::Read, id)?;
            }
            Outcome::Lease(space.leases.inspect(&space.shelf, id, keys_after)?)
        }
        Operation::ListLeases { after } => {
            rights.require_all(Access::Read)?;
            let (ids, has_more) = space.leases.list(&space.shelf, after);
            Outcome::Leases(ids, has_more)
        }
    })
}

/// A full store still takes deletions, or it could never be emptied.
fn run_program(space: &mut Space, rights: &Rights, program: Program) -> Result<Outcome, Refusal> {
    let may_put = program.iter().any(|step| matches!(step.action, Action::Put { .. }));
    let effects = program::run(space, rights, program)?;
    if space.head != space.stored_head {
        if may_put {
            check_room(space)?;
        }
        compaction::sweep(space, compaction::SWEEP_BUDGET_PER_WRITE);
    }
    Ok(Outcome::Ran(effects))
}

fn unstage<T: DeserializeOwned>(
    transaction: &mut Transaction,
    blob: BlobId,
    chunks: u32,
    tail: &[u8],
) -> Result<T, Refusal> {
    let mut records = Records::new(transaction);
    let chunks =
        (0..chunks.min(STAGED_CHUNKS_MAX)).map(|index| records.load_bytes(Key::Chunk(blob, index)));
    let chunks: Vec<Bytes> = chunks.collect::<Option<_>>().ok_or(Refusal::Expired)?;
    // The last chunk may be filled up.
    decode_start(&[&chunks.concat(), tail].concat()).map(|(it, _)| it).or(Err(Refusal::Malformed))
}

fn summarize(space: &mut Space) -> Summary {
    Summary {
        revision: space.head.revision,
        compacted: space.head.compacted.unwrap_or(0),
        history_seconds: Retention::of(space).history_seconds,
        used_bytes: space.head.bytes,
        limit_bytes: limit_bytes(space),
    }
}

fn check_room(space: &mut Space) -> Result<(), Refusal> {
    if space.head.bytes > limit_bytes(space) { Err(Refusal::Full) } else { Ok(()) }
}

fn limit_bytes(space: &mut Space) -> u64 {
    Records::new(space.shelf.transaction)
        .load_or_default::<SiteSettings>(Key::Settings)
        .storage_bytes
}
