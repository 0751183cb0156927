//! A semaphore whose waiters go by start-time fair queueing: each client gets an equal share,
//! however many of its requests wait.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::timeout;

use super::{ClientId, task, unmetered, wait_for_server};

/// A virtual start time, and an arrival number that breaks ties.
type QueuePosition = (u64, u64);

pub struct FairSemaphore {
    capacity: usize,
    state: Rc<RefCell<State>>,
}

/// Releases its permits when dropped.
pub struct FairPermit {
    state: Rc<RefCell<State>>,
    permits: usize,
    /// Set if the request had to wait.
    position: Option<QueuePosition>,
}

#[derive(Default)]
struct State {
    free: usize,
    waiting: BTreeMap<QueuePosition, (usize, Waker)>,
    /// The start time of the last waiter that was served.
    virtual_time: u64,
    /// When each client's next waiter starts. The node's own tasks are one more client.
    finish_times: HashMap<Option<ClientId>, u64>,
    arrivals: u64,
}

impl FairSemaphore {
    pub fn new(capacity: usize) -> Self {
        let state = State { free: capacity, ..State::default() };
        Self { capacity, state: Rc::new(RefCell::new(state)) }
    }

    pub async fn acquire(&self, permits: usize) -> FairPermit {
        let permit = self.enqueue(permits);
        permit.granted().await;
        permit
    }

    /// A request that times out is counted as refused.
    pub async fn acquire_within(&self, permits: usize, wait_max: Duration) -> Option<FairPermit> {
        let permit = self.enqueue(permits);
        // Boxed, because a timer is large and seldom needed.
        if permit.position.is_some() && Box::pin(timeout(wait_max, permit.granted())).await.is_err()
        {
            task::current()?.budget.counts.borrow_mut().refused.queue += 1;
            return None;
        }
        Some(permit)
    }

    fn enqueue(&self, permits: usize) -> FairPermit {
        let (permits, mut state) = (permits.min(self.capacity), self.state.borrow_mut());
        let position = if state.waiting.is_empty() && permits <= state.free {
            state.free -= permits;
            None
        } else {
            Some(unmetered(|| state.add_waiter(permits)))
        };
        FairPermit { state: self.state.clone(), permits, position }
    }
}

impl State {
    fn add_waiter(&mut self, permits: usize) -> QueuePosition {
        if self.finish_times.len() > 2 * self.waiting.len() + 1024 {
            self.finish_times.clear();
        }
        let client = task::current().and_then(|account| account.client_id());
        let finish = self.finish_times.entry(client).or_default();
        let position = (self.virtual_time.max(*finish), self.arrivals);
        (*finish, self.arrivals) = (position.0 + permits as u64, self.arrivals + 1);
        self.waiting.insert(position, (permits, Waker::noop().clone()));
        self.grant_waiters();
        position
    }

    fn grant_waiters(&mut self) {
        while let Some(first) = self.waiting.first_entry().filter(|it| it.get().0 <= self.free) {
            let ((start, _), (permits, waiter)) = first.remove_entry();
            (self.free, self.virtual_time) = (self.free - permits, start);
            waiter.wake();
        }
        if self.waiting.is_empty() && !self.finish_times.is_empty() {
            self.finish_times.clear();
        }
    }
}

impl FairPermit {
    async fn granted(&self) {
        let _waiting = self.position.map(|_| wait_for_server());
        poll_fn(|context| {
            let mut state = self.state.borrow_mut();
            let waiting = self.position.and_then(|position| state.waiting.get_mut(&position));
            let Some((_, waiter)) = waiting else { return Poll::Ready(()) };
            waiter.clone_from(context.waker());
            Poll::Pending
        })
        .await
    }
}

impl Drop for FairPermit {
    fn drop(&mut self) {
        let mut state = self.state.borrow_mut();
        if self.position.and_then(|position| state.waiting.remove(&position)).is_none() {
            state.free += self.permits;
        }
        state.grant_waiters();
    }
}
