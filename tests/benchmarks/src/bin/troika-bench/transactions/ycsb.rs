//! YCSB as Treaty runs it, ten reads or blind writes in a transaction, but with zipfian keys.

use anyhow::anyhow;
use rand::RngExt;
use troika_api::txn::{Step, StepResult, Value};

use super::session::{AttemptError, BenchSession, get, put};
use super::{Rng, Workload};

pub const OPERATIONS: usize = 10;
const KEYS: usize = 10_000;
const VALUE_BYTES: usize = 1000;
const SKEW: f64 = 0.99;
/// Shares no factor with `KEYS`, so it scatters the popular keys.
const STRIDE: usize = 7919;

pub struct Ycsb {
    read_percent: u32,
    /// If set, each operation is its own request. Otherwise the reads are sent with the begin
    /// request, and the writes with the commit.
    is_stepwise: bool,
    weight_through_rank: Vec<f64>,
}

fn key(number: usize) -> String {
    format!("user{number:06}")
}

fn value(seed: u64) -> String {
    format!("{seed:.<VALUE_BYTES$}")
}

pub fn contents() -> Vec<Step> {
    (0..KEYS).map(|number| put(key(number), value(0))).collect()
}

impl Ycsb {
    pub fn new(read_percent: u32, is_stepwise: bool) -> Self {
        let weights = (1..=KEYS).scan(0.0, |sum, rank| {
            *sum += (rank as f64).powf(-SKEW);
            Some(*sum)
        });
        Self { read_percent, is_stepwise, weight_through_rank: weights.collect() }
    }
}

impl Workload for Ycsb {
    type Input = Vec<Step>;

    fn generate(&self, rng: &mut Rng, _: usize) -> Vec<Step> {
        let mut operation = || {
            let drawn = rng.random::<f64>() * self.weight_through_rank[KEYS - 1];
            let key = key(self.weight_through_rank.partition_point(|weight| *weight < drawn)
                * STRIDE
                % KEYS);
            if rng.random_ratio(self.read_percent, 100) {
                get(key, false)
            } else {
                put(key, value(rng.random()))
            }
        };
        (0..OPERATIONS).map(|_| operation()).collect()
    }

    async fn attempt(
        &self,
        session: &mut BenchSession,
        steps: &Vec<Step>,
    ) -> Result<(), AttemptError> {
        let (reads, writes) = match self.is_stepwise {
            true => Default::default(),
            false => steps.iter().cloned().partition(|step| matches!(step, Step::Get(_))),
        };
        let mut results = session.execute(reads).await?;
        for step in steps.iter().filter(|_| self.is_stepwise) {
            match step {
                Step::Get(get) => {
                    results.push(StepResult::Value(session.request("get", get).await?))
                }
                Step::Put(put) => _ = session.request::<StepResult>("put", put).await?,
                _ => {}
            }
        }
        let is_whole = |result: &StepResult| matches!(result, StepResult::Value(Value { value: Some(value) }) if value.0.len() == VALUE_BYTES);
        if !results.iter().all(is_whole) {
            return Err(anyhow!("a value is missing").into());
        }
        session.commit(writes).await
    }
}
