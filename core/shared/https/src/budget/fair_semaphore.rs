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

/// A virtual start time, and a number that tells equal ones apart.
type Place = (u64, u64);

pub struct FairSemaphore {
    capacity: usize,
    state: Rc<RefCell<State>>,
}

/// Dropping it gives its permits back.
pub struct Turn {
    state: Rc<RefCell<State>>,
    permits: usize,
    /// If it had to wait.
    place: Option<Place>,
}

#[derive(Default)]
struct State {
    free: usize,
    waiting: BTreeMap<Place, (usize, Waker)>,
    /// The start time of the last waiter that was served.
    virtual_time: u64,
    /// When each client's next waiter starts. The node's own tasks are one more client.
    finish_times: HashMap<Option<ClientId>, u64>,
    arrivals: u64,
}

impl FairSemaphore {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            state: Rc::new(RefCell::new(State { free: capacity, ..State::default() })),
        }
    }

    pub async fn acquire(&self, permits: usize) -> Turn {
        let turn = self.enqueue(permits);
        turn.granted().await;
        turn
    }

    /// A request that gets nothing is counted as refused.
    pub async fn acquire_within(&self, permits: usize, patience: Duration) -> Option<Turn> {
        let turn = self.enqueue(permits);
        // Boxed, because a timer is large and seldom needed.
        if turn.place.is_some() && Box::pin(timeout(patience, turn.granted())).await.is_err() {
            task::current()?.budget.counts.borrow_mut().refused.queue += 1;
            return None;
        }
        Some(turn)
    }

    fn enqueue(&self, permits: usize) -> Turn {
        let (permits, mut state) = (permits.min(self.capacity), self.state.borrow_mut());
        let place = if state.waiting.is_empty() && permits <= state.free {
            state.free -= permits;
            None
        } else {
            Some(unmetered(|| state.add_waiter(permits)))
        };
        Turn { state: self.state.clone(), permits, place }
    }
}

impl State {
    fn add_waiter(&mut self, permits: usize) -> Place {
        if self.finish_times.len() > 2 * self.waiting.len() + 1024 {
            self.finish_times.clear();
        }
        let client = task::current().and_then(|account| account.client_id());
        let finish = self.finish_times.entry(client).or_default();
        let place = (self.virtual_time.max(*finish), self.arrivals);
        (*finish, self.arrivals) = (place.0 + permits as u64, self.arrivals + 1);
        self.waiting.insert(place, (permits, Waker::noop().clone()));
        self.serve();
        place
    }

    fn serve(&mut self) {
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

impl Turn {
    async fn granted(&self) {
        let _waiting = self.place.map(|_| wait_for_server());
        poll_fn(|context| {
            let mut state = self.state.borrow_mut();
            let Some((_, waiter)) = self.place.and_then(|place| state.waiting.get_mut(&place))
            else {
                return Poll::Ready(());
            };
            waiter.clone_from(context.waker());
            Poll::Pending
        })
        .await
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.state.borrow_mut();
        if self.place.and_then(|place| state.waiting.remove(&place)).is_none() {
            state.free += self.permits;
        }
        state.serve();
    }
}
