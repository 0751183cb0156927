//! The memory that a server's clients hold, and how they share it.
//!
//! All of a connection's tasks run under its account, to which the allocator charges whatever they
//! allocate, inside TLS and HTTP/2 too. Code that is about to hold much asks first, through the
//! functions here. They apply to the running task's connection, and always succeed in a task that
//! has none. What grows without asking is noticed after each poll, and connections are closed.

mod account;
mod client;
mod fair_semaphore;
mod memory_budget;
mod read_scheduler;
mod task;
#[cfg(test)]
mod tests;

use std::fmt;
use std::rc::Rc;

use tokio::task::{JoinHandle, spawn_local};
pub use troika_allocator::unmetered;

pub(crate) use self::account::Account;
pub use self::client::ClientId;
pub use self::fair_semaphore::{FairSemaphore, Turn};
pub use self::memory_budget::MemoryBudget;
pub(crate) use self::task::Task;

/// The client's share of the budget is used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exhausted {
    budget_bytes: usize,
}

/// Bytes that are set aside for later. Dropping it gives them back.
#[derive(Default)]
pub struct Permit(Option<(Rc<Account>, usize)>);

/// While it lives, the connection does not count as stalled.
pub struct Waiting(Option<Rc<Account>>);

/// Whether the client may hold `bytes` more. It may close other connections to that end.
pub fn has_room(bytes: usize) -> bool {
    task::current().is_none_or(|account| account.budget.make_room(&account, bytes))
}

/// Like [`has_room`], for a request that is refused otherwise.
pub fn check(bytes: usize) -> Result<(), Exhausted> {
    match task::current() {
        Some(account) if !account.budget.make_room(&account, bytes) => Err(account.budget.refuse()),
        _ => Ok(()),
    }
}

pub fn reserve(bytes: usize) -> Result<Permit, Exhausted> {
    check(bytes)?;
    let account = task::current().inspect(|account| account.reserve(bytes.cast_signed()));
    Ok(Permit(account.map(|account| (account, bytes))))
}

/// Makes room in `list` for `more` items, if the client may have that.
pub fn grow<T>(list: &mut Vec<T>, more: usize) -> Result<(), Exhausted> {
    if list.capacity() - list.len() < more {
        let capacity = (list.len() + more).max(list.capacity() / 2 * 3);
        check(capacity * size_of::<T>())?;
        // A long list needs its memory in one piece, which the heap may not have.
        if list.try_reserve_exact(capacity - list.len()).is_err() {
            return check(usize::MAX);
        }
    }
    Ok(())
}

/// Says whose the connection is, once that has been verified.
pub fn identify(client: ClientId) {
    task::current().into_iter().for_each(|account| account.identify(client));
}

/// Tells the connection's client from most others. It is 0 for the server's own tasks.
pub fn client_number() -> u16 {
    task::current().and_then(|account| account.client_number()).unwrap_or(0)
}

pub fn wait_for_server() -> Waiting {
    Waiting::of(task::current())
}

/// Spawns a task of the same connection. It gives nothing if that is closed first.
pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<Option<F::Output>> {
    match task::current() {
        Some(account) => spawn_local(Task::new(account, future)),
        None => spawn_local(async { Some(future.await) }),
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.iter().for_each(|(account, bytes)| account.reserve(-bytes.cast_signed()));
    }
}

impl Waiting {
    pub(crate) fn of(account: Option<Rc<Account>>) -> Self {
        Self(account.inspect(|account| account.waits.update(|count| count + 1)))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(account) = &self.0 {
            account.waits.update(|count| count - 1);
            account.note_activity();
        }
    }
}

impl fmt::Display for Exhausted {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mib = self.budget_bytes >> 20;
        write!(formatter, "{mib} MiB of memory for its clients, and no more for this one")
    }
}
