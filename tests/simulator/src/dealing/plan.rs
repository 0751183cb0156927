//! What a client sets out to do. Every put stores a value of its own.

use std::collections::VecDeque;

use bytes::Bytes;
use rand::RngExt;
use troika_operations::kv::{self, Action, Keys, Wanted};
use troika_operations::txn::{Begin, Id, Mode, Step, Subject, Then, Work};

use crate::Rng;

const KEYS: [&str; 6] = ["a/1", "a/2", "a/3", "b/1", "b/2", "b/3"];

/// The requests after the first. Without a commit or an abort, the transaction is abandoned.
pub type Plan = VecDeque<Move>;

pub enum Move {
    Work(Vec<Step>, Then),
    Abort,
}

pub fn transaction(rng: &mut Rng, retry_of: Option<Id>, idle_seconds: u32) -> (Work, Plan) {
    let mode = if rng.random_bool(0.5) { Mode::Optimistic } else { Mode::Pessimistic };
    let subject = Subject::New(Begin { mode, idle_seconds, retry_of, salt: rng.random() });
    let writes = rng.random_bool(0.75);
    let steps = |rng: &mut Rng, least| -> Vec<Step> {
        (0..rng.random_range(least..=2)).map(|_| step(rng, writes)).collect()
    };
    let first = Work { subject, steps: steps(rng, 0), then: Then::GoOn };
    let mut plan: Plan =
        (0..rng.random_range(0..=2)).map(|_| Move::Work(steps(rng, 1), Then::GoOn)).collect();
    let mut last = Vec::from_iter(writes.then(|| put(rng)));
    if rng.random_bool(0.3) {
        plan.push_back(Move::Work(std::mem::take(&mut last), Then::Prepare));
    }
    plan.extend(match rng.random_range(0..40) {
        0 => None,
        1..4 => Some(Move::Abort),
        _ => Some(Move::Work(last, Then::Commit)),
    });
    (first, plan)
}

pub fn ordinary(rng: &mut Rng) -> Vec<Step> {
    match rng.random_range(0..3) {
        0 => read_all(),
        1 => vec![put(rng)],
        _ => vec![Step::Delete { key: key(rng) }, put(rng)],
    }
}

pub fn read_all() -> Vec<Step> {
    vec![Step::Range { keys: Keys::From(Bytes::new()), limit: u32::MAX, for_update: false }]
}

/// As etcd's adapter would send it.
pub fn program(steps: &[Step]) -> kv::Operation {
    let action = |step: Step| match step {
        Step::Get { key, .. } => {
            Action::Read { keys: Keys::One(key), revision: None, wanted: Wanted::ALL }
        }
        Step::Range { keys, .. } => Action::Read { keys, revision: None, wanted: Wanted::ALL },
        Step::Put { key, value } => {
            Action::Put { key, value: Some(value), lease: Some(0), with_previous: false }
        }
        Step::Delete { key } => Action::Delete { keys: Keys::One(key), with_previous: false },
    };
    kv::Operation::Run(steps.iter().cloned().map(action).map(Into::into).collect())
}

fn step(rng: &mut Rng, may_write: bool) -> Step {
    let for_update = rng.random_bool(0.2);
    match rng.random_range(0..if may_write { 8 } else { 5 }) {
        0..3 => Step::Get { key: key(rng), for_update },
        3..5 => {
            let keys = match rng.random_bool(0.7) {
                true => Keys::with_prefix(key(rng).slice(..2)),
                false => Keys::From(key(rng)),
            };
            Step::Range { keys, limit: rng.random_range(1..6), for_update }
        }
        5 => put(rng),
        _ => Step::Delete { key: key(rng) },
    }
}

fn put(rng: &mut Rng) -> Step {
    Step::Put { key: key(rng), value: format!("{:x}", rng.random::<u64>()).into() }
}

fn key(rng: &mut Rng) -> Bytes {
    KEYS[rng.random_range(0..KEYS.len())].into()
}
