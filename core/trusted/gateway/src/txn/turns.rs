//! Retries take turns while a token's transactions keep losing conflicts.
//!
//! All at once they would mostly abort each other again. In a queue here they hold no locks and
//! cost the cluster nothing. Only speed rests on this, so each node goes by what it sees.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use troika_operations::txn::{Cause, Id, State};
use troika_wire::envelope::Credential;

/// A commit earns 1, so the number of turns settles where one attempt in four is lost.
const CONFLICT_COST: usize = 3;
/// For each turn but the first.
const CREDIT_PER_TURN: usize = 8;
const FIRST_CREDIT: usize = 16 * CREDIT_PER_TURN;
/// With so much there is no queue any more.
const CREDIT_MAX: usize = 2 * FIRST_CREDIT;
/// A client may be slow, or go on through another node.
const TURN_MAX: Duration = Duration::from_millis(100);
const WAIT_MAX: Duration = Duration::from_secs(1);
/// Conflicts are forgotten after so long without one.
const MEMORY: Duration = Duration::from_secs(2);

/// It knows a transaction by the salt of its id, which is drawn before it begins.
#[derive(Default)]
pub struct Turns(RefCell<HashMap<Credential, Queue>>);

struct Queue {
    credit: usize,
    last_conflict: Instant,
    /// Each with the start of its turn.
    running: Vec<(u64, Instant)>,
    waiting: VecDeque<(u64, oneshot::Sender<()>)>,
}

impl Turns {
    pub async fn wait(&self, token: Credential, salt: u64) {
        let mut now = Instant::now();
        let (mut call, limit) = (self.join(now, token, salt), now + WAIT_MAX);
        while now < limit && timeout_at(limit.min(now + TURN_MAX), &mut call).await.is_err() {
            now = Instant::now();
            // Nothing else may come to notice that a turn has run out.
            self.change(now, token, |_| ());
        }
    }

    /// What a request has been told about its transaction.
    pub fn hear(&self, now: Instant, token: Credential, id: Id, state: State) {
        if matches!(state, State::Aborted(Cause::Outdated | Cause::Preempted)) {
            let mut queues = self.0.borrow_mut();
            queues.retain(|_, queue| queue.is_needed(now));
            let queue = queues.entry(token).or_insert_with(|| Queue::new(now));
            (queue.credit, queue.last_conflict) = (queue.credit.saturating_sub(CONFLICT_COST), now);
        }
        if matches!(state, State::Committed(_) | State::Aborted(_)) {
            self.change(now, token, |queue| {
                queue.credit += usize::from(matches!(state, State::Committed(_)));
                queue.running.retain(|(salt, _)| *salt != id.salt);
            });
        }
    }

    /// Without a queue the sender is dropped, which ends the wait too.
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
            true => queue.call_next(now),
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
        self.credit < CREDIT_MAX && now < self.last_conflict + MEMORY
    }

    fn call_next(&mut self, now: Instant) {
        self.running.retain(|(_, start)| now < *start + TURN_MAX);
        while self.running.len() <= self.credit / CREDIT_PER_TURN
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

    fn id(salt: u64) -> Id {
        Id { number: 1, salt }
    }

    fn crowded(now: Instant) -> Turns {
        let turns = Turns::default();
        (0..FIRST_CREDIT)
            .for_each(|_| turns.hear(now, TOKEN, id(0), State::Aborted(Cause::Outdated)));
        turns
    }

    fn waits(call: &mut oneshot::Receiver<()>) -> bool {
        call.try_recv() == Err(oneshot::error::TryRecvError::Empty)
    }

    #[test]
    fn a_turn_passes_on_with_an_end_or_with_time_and_skips_those_who_have_gone() {
        let now = Instant::now();
        let turns = crowded(now);
        let [mut first, gone, mut second, mut third] =
            [1, 2, 3, 4].map(|salt| turns.join(now, TOKEN, salt));
        drop(gone);
        turns.hear(now, TOKEN, id(1), State::Open);
        assert_eq!([&mut first, &mut second, &mut third].map(waits), [false, true, true]);
        assert!(!waits(&mut turns.join(now, Tag([2; 32]), 5)), "another token has waited");

        turns.hear(now, TOKEN, id(1), State::Committed(1));
        assert_eq!([&mut second, &mut third].map(waits), [false, true]);
        turns.change(now + TURN_MAX, TOKEN, |_| ());
        assert!(!waits(&mut third));
    }

    #[test]
    fn commits_or_a_quiet_time_end_the_queue() {
        let now = Instant::now();
        for (commits, quiet) in [(CREDIT_MAX, Duration::ZERO), (1, MEMORY)] {
            let turns = crowded(now);
            let mut calls: Vec<_> = (1..100).map(|salt| turns.join(now, TOKEN, salt)).collect();
            (0..commits).for_each(|_| turns.hear(now + quiet, TOKEN, id(0), State::Committed(1)));
            assert!(!calls.iter_mut().any(waits) && turns.0.borrow().is_empty());
        }
    }

    #[tokio::test]
    async fn nobody_waits_out_a_long_queue() {
        // Conflicts that are never forgotten, and hours of turns ahead.
        let turns = crowded(Instant::now() + Duration::from_secs(86_400));
        let mut ahead: Vec<_> =
            (1..100_000).map(|salt| turns.join(Instant::now(), TOKEN, salt)).collect();
        turns.wait(TOKEN, 0).await;
        assert!(ahead.last_mut().is_some_and(waits));
        assert!(!waits(&mut ahead[1]), "no turn has run out");
    }
}
