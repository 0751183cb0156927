//! Shares the thread among clients, however many connections each has.
//!
//! A client that has caused its quantum of work reads nothing until all other tasks have run once.
//! Its new connections and its older ones go first in alternate rounds, so that a new one soon gets
//! to say whose it is, and a flood of new ones stops no other.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

use tokio::sync::Notify;
use tokio::task::yield_now;

use super::client::Client;
use super::unmetered;

/// A few milliseconds.
const QUANTUM_BYTES: usize = 256 * 1024;
/// Waking more would mostly have them wait again.
const WAKES_PER_ROUND_MAX: usize = 256;

/// Enough for a handshake and a first request.
const NEW_WORK_BYTES_MAX: u64 = 128 * 1024;

/// Whether the connection is past being new, and when it began to wait.
type Place = (bool, u64);

/// One connection's.
#[derive(Default)]
pub struct Reader {
    work_bytes: Cell<u64>,
    /// It keeps that until it gets a turn.
    place: Cell<Option<Place>>,
}

/// One client's.
#[derive(Default)]
pub struct Reads {
    work_bytes: Cell<usize>,
    waiting: RefCell<BTreeMap<Place, Waker>>,
    old_go_first: Cell<bool>,
}

#[derive(Default)]
pub struct ReadScheduler {
    /// Those with a connection that waits.
    throttled: RefCell<Vec<Weak<Client>>>,
    arrivals: Cell<u64>,
    has_throttled: Notify,
}

impl Reader {
    pub fn is_waiting(&self) -> bool {
        self.place.get().is_some()
    }
}

impl Reads {
    pub fn add_work(&self, reader: &Reader, bytes: usize) {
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
                let next = waiting.range(start..).chain(&*waiting).next().map(|(place, _)| *place);
                let Some(connection) = next.and_then(|place| waiting.remove(&place)) else { break };
                connection.wake();
            }
        }
        !waiting.is_empty()
    }
}

/// A connection that turns out to be the owner's may have been its client's last.
impl Drop for Reads {
    fn drop(&mut self) {
        self.waiting.take().into_values().for_each(Waker::wake);
    }
}

impl ReadScheduler {
    pub fn poll_turn(&self, client: &Rc<Client>, reader: &Reader, connection: &Waker) -> Poll<()> {
        if client.reads.work_bytes.get() < QUANTUM_BYTES {
            reader.place.set(None);
            return Poll::Ready(());
        }
        let own = reader.place.get().unwrap_or_else(|| {
            let is_old = reader.work_bytes.get() > NEW_WORK_BYTES_MAX;
            (is_old, self.arrivals.replace(self.arrivals.get() + 1))
        });
        reader.place.set(Some(own));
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

/// Yielding has the sockets polled, but lets a task return ahead of those that are ready. Waking
/// itself puts it behind them.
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
