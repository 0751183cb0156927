//! Shares the thread fairly among clients, however many connections each has.
//!
//! A client that has used its quantum of work reads nothing until all other tasks have run once.
//! Its new and its older connections go first in alternate rounds, so that a new connection can
//! authenticate soon and a flood of new connections does not block the others.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

use tokio::sync::Notify;
use tokio::task::yield_now;

use super::client::ClientUsage;
use super::unmetered;

/// A few milliseconds of work.
const QUANTUM_BYTES: usize = 256 * 1024;
/// If more connections were woken, most would only wait again.
const WAKES_PER_ROUND_MAX: usize = 256;

/// Enough for a handshake and a first request.
const NEW_WORK_BYTES_MAX: u64 = 128 * 1024;

/// Whether the connection is no longer new, and its arrival number.
type QueuePosition = (bool, u64);

/// The read scheduling state of one connection.
#[derive(Default)]
pub struct ConnectionReads {
    work_bytes: Cell<u64>,
    /// Kept until the connection gets a turn.
    position: Cell<Option<QueuePosition>>,
}

/// The read scheduling state of one client.
#[derive(Default)]
pub struct ClientReads {
    work_bytes: Cell<usize>,
    waiting: RefCell<BTreeMap<QueuePosition, Waker>>,
    old_go_first: Cell<bool>,
}

#[derive(Default)]
pub struct ReadScheduler {
    /// The clients that have a waiting connection.
    throttled: RefCell<Vec<Weak<ClientUsage>>>,
    arrivals: Cell<u64>,
    has_throttled: Notify,
}

impl ConnectionReads {
    pub fn is_waiting(&self) -> bool {
        self.position.get().is_some()
    }
}

impl ClientReads {
    pub fn add_work(&self, reader: &ConnectionReads, bytes: usize) {
        self.work_bytes.update(|work| work + bytes);
        reader.work_bytes.update(|work| work + bytes as u64);
    }

    /// Returns whether any connection still waits.
    fn begin_round(&self) -> bool {
        self.work_bytes.update(|work| work.saturating_sub(QUANTUM_BYTES));
        let mut waiting = self.waiting.borrow_mut();
        if self.work_bytes.get() < QUANTUM_BYTES {
            let start = (self.old_go_first.replace(!self.old_go_first.get()), 0);
            for _ in 0..WAKES_PER_ROUND_MAX {
                let Some((&next, _)) = waiting.range(start..).chain(&*waiting).next() else {
                    break;
                };
                waiting.remove(&next).into_iter().for_each(Waker::wake);
            }
        }
        !waiting.is_empty()
    }
}

/// A client is dropped when its last connection is identified as the owner's, so wake its waiters.
impl Drop for ClientReads {
    fn drop(&mut self) {
        self.waiting.take().into_values().for_each(Waker::wake);
    }
}

impl ReadScheduler {
    pub fn poll_turn(
        &self,
        client: &Rc<ClientUsage>,
        reader: &ConnectionReads,
        connection: &Waker,
    ) -> Poll<()> {
        if client.reads.work_bytes.get() < QUANTUM_BYTES {
            reader.position.set(None);
            return Poll::Ready(());
        }
        let own = reader.position.get().unwrap_or_else(|| {
            let is_old = reader.work_bytes.get() > NEW_WORK_BYTES_MAX;
            (is_old, self.arrivals.replace(self.arrivals.get() + 1))
        });
        reader.position.set(Some(own));
        unmetered(|| {
            let mut waiting = client.reads.waiting.borrow_mut();
            if waiting.is_empty() {
                self.throttled.borrow_mut().push(Rc::downgrade(client));
                self.has_throttled.notify_one();
            }
            waiting.insert(own, connection.clone());
        });
        Poll::Pending
    }

    pub async fn run(&self) -> Infallible {
        loop {
            self.has_throttled.notified().await;
            while !self.throttled.borrow().is_empty() {
                after_all_other_tasks().await;
                let mut throttled = self.throttled.borrow_mut();
                throttled
                    .retain(|client| client.upgrade().is_some_and(|it| it.reads.begin_round()));
            }
        }
    }
}

/// Yielding polls the sockets, but may resume this task ahead of other ready tasks. Waking itself
/// puts it behind them.
async fn after_all_other_tasks() {
    yield_now().await;
    let mut has_waited = false;
    poll_fn(|context| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}
