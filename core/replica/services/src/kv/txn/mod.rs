//! Interactive transactions. All that one has read, written and locked is part of the state, so it
//! outlasts restarts and goes on through any node. docs/transactions.md gives the argument.

mod commit;
mod contest;
mod desk;
mod endings;
mod footprint;
mod listing;
mod locks;
mod record;
mod session;
mod steps;
#[cfg(test)]
mod tests;

use troika_execution::Transaction;
use troika_operations::kv::{self, Keys};
use troika_operations::site::Access;
use troika_operations::txn::{
    Answer, Cause, Id, Limit, Mode, Operation, Outcome, Refusal, State, Step, Subject, Then, Work,
};
use troika_wire::codec::encode;
use troika_wire::envelope::Continuation;

pub use self::desk::{Desk, tend};
use self::endings::Ending;
use self::footprint::Txn;
use self::locks::Strength;
use self::record::Record;
use self::session::Session;
use super::rights::Rights;
use super::shelf::Shelf;
use super::space::Space;
use super::unstage;
use crate::kept;
use crate::site::{Caller, Key, Records};

/// All other requests wait for one.
const EFFORT_MAX: u64 = 256 << 20;
const SHORT_ANSWER_BYTES: usize = 1024;

/// Why work stops short. Nothing that it has done is kept.
enum Halt {
    Refused(Refusal),
    Blocked(Wish),
    Aborted(Cause),
}

/// A lock that cannot be had before the transaction numbered `behind` has ended.
struct Wish {
    keys: Keys,
    strength: Strength,
    behind: u64,
}

pub fn run(
    transaction: &mut Transaction,
    caller: Caller,
    operation: Operation,
    is_keyed: bool,
) -> (Answer, Option<Continuation>) {
    let mut next = None;
    let rights = Rights::of(&mut Records::new(transaction), caller).map_err(Refusal::Store);
    let answer = rights.and_then(|rights| match operation {
        Operation::Work(work) => {
            perform(transaction, caller, &rights, (&work, is_keyed), &mut next)
        }
        Operation::WorkStaged { blob, chunks, tail } => {
            let work = unstage(transaction, blob, chunks, &tail)?;
            perform(transaction, caller, &rights, (&work, is_keyed), &mut next)
        }
        Operation::Inspect(id) => {
            let found = find(&Shelf::new(transaction), caller, id)?;
            Ok(Outcome::Is(id, found.state(), Vec::new()))
        }
        Operation::Evict(_) | Operation::List if !caller.is_owner => {
            Err(kv::Refusal::Forbidden.into())
        }
        Operation::Abort(id) => abort(transaction, caller, id, Cause::Requested),
        Operation::Desert(id) => abort(transaction, caller, id, Cause::Idle),
        Operation::Evict(id) => abort(transaction, caller, id, Cause::Evicted),
        Operation::List => Ok(Outcome::Listing(listing::of_all(transaction))),
    });
    (answer, next)
}

fn perform(
    transaction: &mut Transaction,
    caller: Caller,
    rights: &Rights,
    (work, is_keyed): (&Work, bool),
    next: &mut Option<Continuation>,
) -> Answer {
    work.steps.iter().try_for_each(|step| authorize(rights, step))?;
    // Locks hold up writers, so they are for those who could do that by writing.
    if work.then == Then::Prepare
        || matches!(work.subject, Subject::New(begin) if begin.mode == Mode::Pessimistic)
    {
        rights.require_writer()?;
    }
    if let Subject::Known(id) = work.subject {
        match find(&Shelf::new(transaction), caller, id)? {
            Found::Ended(ending) => return Ok(Outcome::Is(id, ending.state, Vec::new())),
            Found::Open(record) if Some(record.owner) != caller.credential => {
                return Err(kv::Refusal::Forbidden.into());
            }
            Found::Open(record) if record.is_prepared && !work.steps.is_empty() => {
                return Ok(Outcome::Is(id, State::Prepared, Vec::new()));
            }
            Found::Open(_) => {}
        }
    }

    let (mut session, txn) = Session::take_up(transaction, caller, work.subject)?;
    let halt = match session.work(txn, work) {
        Ok(outcome) => {
            if is_keyed {
                keep_answer(session.space.shelf.transaction, rights, &outcome)?;
            }
            session.commit();
            return Ok(outcome);
        }
        Err(halt) => halt,
    };
    let (mut session, mut txn) = Session::take_up(transaction, caller, work.subject)?;
    let Record { id, idle_seconds, .. } = txn.record;
    match halt {
        Halt::Refused(refusal) => Err(refusal),
        Halt::Aborted(cause) => {
            session.desk.end(&mut session.space.shelf, txn, State::Aborted(cause));
            session.commit();
            Ok(Outcome::Is(id, State::Aborted(cause), Vec::new()))
        }
        Halt::Blocked(wish) => {
            let Session { space: Space { shelf, .. }, desk } = &mut session;
            desk.queue(shelf, &mut txn, &wish)?;
            desk.keep(shelf, txn)?;
            *next = Some(session.wait(work.subject, id, &wish));
            Ok(Outcome::Blocked { id, idle_seconds })
        }
    }
}

/// A writer's short answers are not counted, as those to its ordinary writes are not.
fn keep_answer(
    transaction: &mut Transaction,
    rights: &Rights,
    outcome: &Outcome,
) -> Result<(), Refusal> {
    let bytes = encode(outcome).len();
    if bytes > SHORT_ANSWER_BYTES || rights.require_writer().is_err() {
        kept::has_room(transaction, Key::TxnRepliesKept)
            .then_some(())
            .ok_or(Refusal::Over(Limit::KeptAnswers))?;
        kept::record(transaction, Key::TxnRepliesKept, bytes);
    }
    Ok(())
}

fn authorize(rights: &Rights, step: &Step) -> Result<(), kv::Refusal> {
    let (access, key) = match step {
        Step::Range { keys, .. } => return rights.require(Access::Read, keys),
        Step::Get { key, .. } => (Access::Read, key),
        Step::Put { key, .. } | Step::Delete { key } => (Access::Write, key),
    };
    if !(1..=kv::KEY_BYTES_MAX).contains(&key.len()) {
        return Err(kv::Refusal::Malformed);
    }
    rights.require(access, &Keys::One(key.clone()))
}

fn abort(transaction: &mut Transaction, caller: Caller, id: Id, cause: Cause) -> Answer {
    let mut shelf = Shelf::new(transaction);
    let state = match find(&shelf, caller, id)? {
        Found::Ended(ending) => ending.state,
        Found::Open(record) => {
            let is_own = Some(record.owner) == caller.credential;
            let state = State::Aborted(if is_own { cause } else { Cause::Evicted });
            let mut desk = Desk::open(&shelf);
            desk.end(&mut shelf, Txn::of(record), state);
            desk.flush(&mut shelf);
            shelf.commit();
            state
        }
    };
    Ok(Outcome::Is(id, state, Vec::new()))
}

enum Found {
    Open(Record),
    Ended(Ending),
}

impl Found {
    fn state(&self) -> State {
        match self {
            Self::Open(record) => record.state(),
            Self::Ended(ending) => ending.state,
        }
    }
}

/// The owner finds every token's.
fn find(shelf: &Shelf, caller: Caller, id: Id) -> Result<Found, Refusal> {
    let credential = caller.credential.unwrap_or_default();
    let found = match Record::load(shelf, id.number) {
        Some(record) => (record.id == id && (caller.is_owner || record.owner == credential))
            .then_some(Found::Open(record)),
        None => endings::find(shelf, id)
            .filter(|ending| caller.is_owner || ending.belongs_to(credential))
            .map(Found::Ended),
    };
    found.ok_or(Refusal::Unknown)
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

fn check_effort(shelf: &Shelf) -> Result<(), Refusal> {
    within(shelf.effort() as u64, EFFORT_MAX, Limit::Effort)
}

fn within(used: u64, limit: u64, which: Limit) -> Result<(), Refusal> {
    if used <= limit { Ok(()) } else { Err(Refusal::Over(which)) }
}
