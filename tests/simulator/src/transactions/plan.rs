//! Generates random transactions. Every put stores a unique value.

use std::collections::VecDeque;

use bytes::Bytes;
use rand::RngExt;
use troika_operations::kv::{self, KeySelector, KvAction, ReadOptions};
use troika_operations::txn::{
    AfterSteps, TxnId, TxnMode, TxnOptions, TxnRequest, TxnStep, TxnTarget,
};

use crate::Rng;

const KEYS: [&str; 6] = ["a/1", "a/2", "a/3", "b/1", "b/2", "b/3"];

/// The requests after the first. Without a commit or an abort, the transaction is abandoned.
pub type TxnPlan = VecDeque<PlannedRequest>;

pub enum PlannedRequest {
    Work(Vec<TxnStep>, AfterSteps),
    Abort,
}

pub fn transaction(
    rng: &mut Rng,
    retry_of: Option<TxnId>,
    idle_seconds: u32,
) -> (TxnRequest, TxnPlan) {
    let mode = if rng.random_bool(0.5) { TxnMode::Optimistic } else { TxnMode::Pessimistic };
    let target = TxnTarget::New(TxnOptions { mode, idle_seconds, retry_of, salt: rng.random() });
    let writes = rng.random_bool(0.75);
    let steps = |rng: &mut Rng, least| -> Vec<TxnStep> {
        (0..rng.random_range(least..=2)).map(|_| step(rng, writes)).collect()
    };
    let first = TxnRequest { target, steps: steps(rng, 0), then: AfterSteps::KeepOpen };
    let mut plan: TxnPlan = (0..rng.random_range(0..=2))
        .map(|_| PlannedRequest::Work(steps(rng, 1), AfterSteps::KeepOpen))
        .collect();
    let mut last = Vec::from_iter(writes.then(|| put(rng)));
    if rng.random_bool(0.3) {
        plan.push_back(PlannedRequest::Work(std::mem::take(&mut last), AfterSteps::Prepare));
    }
    plan.extend(match rng.random_range(0..40) {
        0 => None,
        1..4 => Some(PlannedRequest::Abort),
        _ => Some(PlannedRequest::Work(last, AfterSteps::Commit)),
    });
    (first, plan)
}

pub fn ordinary(rng: &mut Rng) -> Vec<TxnStep> {
    match rng.random_range(0..3) {
        0 => read_all(),
        1 => vec![put(rng)],
        _ => vec![TxnStep::Delete { key: key(rng) }, put(rng)],
    }
}

pub fn read_all() -> Vec<TxnStep> {
    vec![TxnStep::Range {
        keys: KeySelector::From(Bytes::new()),
        limit: u32::MAX,
        for_update: false,
    }]
}

/// Converts steps into the operation that the etcd adapter would send.
pub fn program(steps: &[TxnStep]) -> kv::KvOperation {
    let action = |step: TxnStep| match step {
        TxnStep::Get { key, .. } => KvAction::Read {
            keys: KeySelector::One(key),
            revision: None,
            options: ReadOptions::ALL,
        },
        TxnStep::Range { keys, .. } => {
            KvAction::Read { keys, revision: None, options: ReadOptions::ALL }
        }
        TxnStep::Put { key, value } => {
            KvAction::Put { key, value: Some(value), lease: Some(0), with_previous: false }
        }
        TxnStep::Delete { key } => {
            KvAction::Delete { keys: KeySelector::One(key), with_previous: false }
        }
    };
    kv::KvOperation::Run(steps.iter().cloned().map(action).map(Into::into).collect())
}

fn step(rng: &mut Rng, may_write: bool) -> TxnStep {
    let for_update = rng.random_bool(0.2);
    match rng.random_range(0..if may_write { 8 } else { 5 }) {
        0..3 => TxnStep::Get { key: key(rng), for_update },
        3..5 => {
            let keys = match rng.random_bool(0.7) {
                true => KeySelector::with_prefix(key(rng).slice(..2)),
                false => KeySelector::From(key(rng)),
            };
            TxnStep::Range { keys, limit: rng.random_range(1..6), for_update }
        }
        5 => put(rng),
        _ => TxnStep::Delete { key: key(rng) },
    }
}

fn put(rng: &mut Rng) -> TxnStep {
    TxnStep::Put { key: key(rng), value: format!("{:x}", rng.random::<u64>()).into() }
}

fn key(rng: &mut Rng) -> Bytes {
    KEYS[rng.random_range(0..KEYS.len())].into()
}
