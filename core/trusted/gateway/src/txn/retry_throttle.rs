//! Throttles retries while a token's transactions keep losing conflicts.
//!
//! Retried all at once, they would mostly abort each other again. Queued here, they hold no locks
//! and cost the cluster nothing. This affects only speed, so each node decides by what it sees.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use troika_operations::txn::{AbortReason, TxnId, TxnState};
use troika_wire::envelope::Credential;

/// A commit earns 1 credit, so the number of slots settles where one attempt in four conflicts.
const CONFLICT_COST: usize = 3;
/// The credit needed for each slot after the first.
const CREDIT_PER_SLOT: usize = 8;
const FIRST_CREDIT: usize = 16 * CREDIT_PER_SLOT;
/// At this much credit, throttling ends.
const CREDIT_MAX: usize = 2 * FIRST_CREDIT;
/// A slot expires, because a client may be slow or may continue through another node.
const SLOT_HOLD_MAX: Duration = Duration::from_millis(100);
const WAIT_MAX: Duration = Duration::from_secs(1);
/// Throttling also ends after this long without a conflict.
const CONFLICT_TTL: Duration = Duration::from_secs(2);

/// Identifies a transaction by the salt of its id, which is generated before the transaction
/// begins.
#[derive(Default)]
pub struct RetryThrottle(RefCell<HashMap<Credential, Queue>>);

struct Queue {
    credit: usize,
    last_conflict: Instant,
    /// Each transaction's salt, and when it got its slot.
    running: Vec<(u64, Instant)>,
    waiting: VecDeque<(u64, oneshot::Sender<()>)>,
}

impl RetryThrottle {
    pub async fn wait(&self, token: Credential, salt: u64) {
        let mut now = Instant::now();
        let (mut call, limit) = (self.join(now, token, salt), now + WAIT_MAX);
        while now < limit && timeout_at(limit.min(now + SLOT_HOLD_MAX), &mut call).await.is_err() {
            now = Instant::now();
            // Expire slots here, because there may be no other request to do it.
            self.change(now, token, |_| ());
        }
    }

    /// Records the state that the service reported for a transaction.
    pub fn record_state(&self, now: Instant, token: Credential, id: TxnId, state: TxnState) {
        if matches!(state, TxnState::Aborted(AbortReason::Outdated | AbortReason::Preempted)) {
            let mut queues = self.0.borrow_mut();
            queues.retain(|_, queue| queue.is_needed(now));
            let queue = queues.entry(token).or_insert_with(|| Queue::new(now));
            (queue.credit, queue.last_conflict) = (queue.credit.saturating_sub(CONFLICT_COST), now);
        }
        if matches!(state, TxnState::Committed(_) | TxnState::Aborted(_)) {
            self.change(now, token, |queue| {
                queue.credit += usize::from(matches!(state, TxnState::Committed(_)));
                queue.running.retain(|(salt, _)| *salt != id.salt);
            });
        }
    }

    /// If the token is not throttled, the sender is dropped, which also ends the wait.
    fn join(&self, now: Instant, token: Credential, salt: u64) -> oneshot::Receiver<()> {
        let (caller, call) = oneshot::channel();
        self.change(now, token, |queue| queue.waiting.push_back((salt, caller)));
        call
    }

    fn change(&self, now: Instant, token: Credential, change: impl FnOnce(&mut Queue)) {
        let mut queues = self.0.borrow_mut();
        let Some(queue) = queues.get_mut(&token) else { return };
        change(queue);
        match queue.is_needed(now) {
            true => queue.admit_next(now),
            false => _ = queues.remove(&token),
        }
    }
}

impl Queue {
    fn new(now: Instant) -> Self {
        let (running, waiting) = Default::default();
        Self { credit: FIRST_CREDIT, last_conflict: now, running, waiting }
    }

    fn is_needed(&self, now: Instant) -> bool {
        self.credit < CREDIT_MAX && now < self.last_conflict + CONFLICT_TTL
    }

    fn admit_next(&mut self, now: Instant) {
        self.running.retain(|(_, start)| now < *start + SLOT_HOLD_MAX);
        while self.running.len() <= self.credit / CREDIT_PER_SLOT
            && let Some((salt, caller)) = self.waiting.pop_front()
        {
            self.running.extend(caller.send(()).ok().map(|()| (salt, now)));
        }
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::Tag;

    use super::*;

    const TOKEN: Credential = Tag([1; 32]);

    fn id(salt: u64) -> TxnId {
        TxnId { number: 1, salt }
    }

    fn congested(now: Instant) -> RetryThrottle {
        let retry_throttle = RetryThrottle::default();
        (0..FIRST_CREDIT).for_each(|_| {
            retry_throttle.record_state(now, TOKEN, id(0), TxnState::Aborted(AbortReason::Outdated))
        });
        retry_throttle
    }

    fn waits(call: &mut oneshot::Receiver<()>) -> bool {
        call.try_recv() == Err(oneshot::error::TryRecvError::Empty)
    }

    #[test]
    fn a_slot_is_freed_by_completion_or_timeout_and_skips_cancelled_waiters() {
        let now = Instant::now();
        let retry_throttle = congested(now);
        let [mut first, gone, mut second, mut third] =
            [1, 2, 3, 4].map(|salt| retry_throttle.join(now, TOKEN, salt));
        drop(gone);
        retry_throttle.record_state(now, TOKEN, id(1), TxnState::Open);
        assert_eq!([&mut first, &mut second, &mut third].map(waits), [false, true, true]);
        assert!(!waits(&mut retry_throttle.join(now, Tag([2; 32]), 5)), "another token has waited");

        retry_throttle.record_state(now, TOKEN, id(1), TxnState::Committed(1));
        assert_eq!([&mut second, &mut third].map(waits), [false, true]);
        retry_throttle.change(now + SLOT_HOLD_MAX, TOKEN, |_| ());
        assert!(!waits(&mut third));
    }

    #[test]
    fn commits_or_a_quiet_time_end_the_queue() {
        let now = Instant::now();
        for (commits, quiet) in [(CREDIT_MAX, Duration::ZERO), (1, CONFLICT_TTL)] {
            let retry_throttle = congested(now);
            let mut calls: Vec<_> =
                (1..100).map(|salt| retry_throttle.join(now, TOKEN, salt)).collect();
            (0..commits).for_each(|_| {
                retry_throttle.record_state(now + quiet, TOKEN, id(0), TxnState::Committed(1))
            });
            assert!(!calls.iter_mut().any(waits) && retry_throttle.0.borrow().is_empty());
        }
    }

    #[tokio::test]
    async fn the_wait_in_a_long_queue_is_bounded() {
        // The conflicts never expire, and the queue ahead would take hours.
        let retry_throttle = congested(Instant::now() + Duration::from_secs(86_400));
        let mut ahead: Vec<_> =
            (1..100_000).map(|salt| retry_throttle.join(Instant::now(), TOKEN, salt)).collect();
        retry_throttle.wait(TOKEN, 0).await;
        assert!(ahead.last_mut().is_some_and(waits));
        assert!(!waits(&mut ahead[1]), "no turn has run out");
    }
}
