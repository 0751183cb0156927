//! Limits the steps that app requests may take.
//!
//! Nothing else is executed while an app runs, and other clients must not starve. So each batch has
//! a budget, and long requests share a rate limit in agreed time.

use troika_execution::Transaction;
use troika_js_runtime::STEPS_MAX;
use troika_wire::codec::{decode, encode};

use crate::storage::Key;

/// Once a batch has used this many steps, its remaining app requests are deferred.
const BATCH_STEPS: u64 = 10_000_000;
/// A request with at most this many steps is not rate-limited.
const SHORT_STEPS: u64 = 5_000_000;
const LONG_STEPS_PER_MS: u64 = 150_000;

pub fn has_batch_budget(transaction: &Transaction) -> bool {
    transaction.cost() < BATCH_STEPS
}

pub fn step_limit(transaction: &Transaction) -> u64 {
    if debt(transaction) < STEPS_MAX { STEPS_MAX } else { SHORT_STEPS }
}

/// An admitted deployment uses up the batch's budget.
pub fn admit_deployment(transaction: &mut Transaction) -> bool {
    let has_capacity = has_batch_budget(transaction);
    transaction.add_cost(BATCH_STEPS);
    has_capacity
}

pub fn record(transaction: &mut Transaction, steps: u64, step_limit: u64) {
    transaction.add_cost(steps);
    if steps > SHORT_STEPS && step_limit == STEPS_MAX {
        let paid_at = earned(transaction).saturating_add(debt(transaction) + steps);
        transaction.set(&Key::AppRateLimit.encode(), Some(encode(&paid_at).into()));
    }
}

/// The total steps that the rate limit has allowed up to now.
fn earned(transaction: &Transaction) -> u64 {
    transaction.peek_time().saturating_mul(LONG_STEPS_PER_MS)
}

fn debt(transaction: &Transaction) -> u64 {
    let paid_at =
        transaction.get(&Key::AppRateLimit.encode()).and_then(|bytes| decode(&bytes).ok());
    let debt = paid_at.unwrap_or(0u64).saturating_sub(earned(transaction));
    // No request leaves this much debt. It comes from a backup of a cluster whose time was ahead.
    if debt > 4 * STEPS_MAX { 0 } else { debt }
}
