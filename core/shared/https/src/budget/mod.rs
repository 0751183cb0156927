//! The memory budget that a server's clients share.
//!
//! All of a connection's tasks run under its account, to which the allocator charges whatever they
//! allocate, including in TLS and HTTP/2. Code that needs much memory reserves it first through the
//! functions here. They apply to the running task's connection, and always succeed in a task
//! without one. Unreserved growth is detected after each poll, and connections are then closed.

mod account;
mod client;
mod fair_semaphore;
mod memory_budget;
mod read_scheduler;
mod task;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use tokio::task::{JoinHandle, spawn_local};
pub use troika_allocator::unmetered;

pub(crate) use self::account::Account;
pub use self::client::ClientId;
pub use self::fair_semaphore::{FairPermit, FairSemaphore};
pub use self::memory_budget::MemoryBudget;
pub(crate) use self::task::Task;

/// The client's share of the budget is used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} MiB of memory for its clients, and no more for this one", budget_bytes >> 20)]
pub struct OutOfMemoryError {
    budget_bytes: usize,
}

/// Reserved bytes, which are released on drop.
#[derive(Default)]
pub struct Permit(Option<(Rc<Account>, usize)>);

/// While this guard exists, the connection does not count as stalled.
pub struct ServerWaitGuard(Option<Rc<Account>>);

/// Whether the client may use `bytes` more. Other connections may be closed to free memory.
pub fn can_allocate(bytes: usize) -> bool {
    task::current().is_none_or(|account| account.budget.ensure_available(&account, bytes))
}

/// Like [`can_allocate`], for memory that only saves time. It closes no connection.
pub fn has_spare(bytes: usize) -> bool {
    task::current().is_none_or(|account| account.budget.admits(&account, bytes))
}

/// Like [`can_allocate`], but a failure is counted as a refused request.
pub fn check(bytes: usize) -> Result<(), OutOfMemoryError> {
    match task::current() {
        Some(account) if !account.budget.ensure_available(&account, bytes) => {
            Err(account.budget.refuse())
        }
        _ => Ok(()),
    }
}

pub fn reserve(bytes: usize) -> Result<Permit, OutOfMemoryError> {
    check(bytes)?;
    let account = task::current().inspect(|account| account.reserve(bytes.cast_signed()));
    Ok(Permit(account.map(|account| (account, bytes))))
}

/// Reserves capacity in `list` for `more` items, if the client's budget allows it.
pub fn grow<T>(list: &mut Vec<T>, more: usize) -> Result<(), OutOfMemoryError> {
    if list.capacity() - list.len() < more {
        let capacity = (list.len() + more).max(list.capacity() / 2 * 3);
        check(capacity * size_of::<T>())?;
        // A long list needs contiguous memory, which the heap may not have.
        if list.try_reserve_exact(capacity - list.len()).is_err() {
            return check(usize::MAX);
        }
    }
    Ok(())
}

/// Assigns the connection to an authenticated client.
pub fn identify(client: ClientId) {
    task::current().into_iter().for_each(|account| account.identify(client));
}

/// A number that distinguishes this client from most others. It is 0 for the server's own tasks.
pub fn client_number() -> u16 {
    task::current().and_then(|account| account.client_number()).unwrap_or(0)
}

pub fn wait_for_server() -> ServerWaitGuard {
    ServerWaitGuard::new(task::current())
}

/// Spawns a task under the same connection. It yields `None` if the connection closes first.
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

impl ServerWaitGuard {
    pub(crate) fn new(account: Option<Rc<Account>>) -> Self {
        Self(account.inspect(|account| account.waits.update(|count| count + 1)))
    }
}

impl Drop for ServerWaitGuard {
    fn drop(&mut self) {
        if let Some(account) = &self.0 {
            account.waits.update(|count| count - 1);
            account.record_activity();
        }
    }
}
