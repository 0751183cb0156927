//! How many steps a request may take just now.
//!
//! Nothing else is executed while an app runs, and other clients must get their turn. So a batch
//! has a budget, and long requests share an allowance by agreed time.

use troika_execution::Transaction;
use troika_js_runtime::STEPS_MAX;
use troika_wire::codec::{decode, encode};

use crate::site::Key;

/// Once a batch has had so many, its other requests to apps go into a later one.
const BATCH_STEPS: u64 = 10_000_000;
/// A request up to this long is never told to wait.
const SHORT_STEPS: u64 = 5_000_000;
const LONG_STEPS_PER_MS: u64 = 150_000;

/// Nothing if this batch has no room.
pub fn allowance(transaction: &Transaction) -> Option<u64> {
    let steps = if debt(transaction) < STEPS_MAX { STEPS_MAX } else { SHORT_STEPS };
    (transaction.effort() < BATCH_STEPS).then_some(steps)
}

/// One that is admitted is the last in its batch to run the interpreter.
pub fn admit_deployment(transaction: &mut Transaction) -> bool {
    let has_room = transaction.effort() < BATCH_STEPS;
    transaction.add_effort(BATCH_STEPS);
    has_room
}

pub fn record(transaction: &mut Transaction, steps: u64, allowance: u64) {
    transaction.add_effort(steps);
    if steps > SHORT_STEPS && allowance == STEPS_MAX {
        let paid_at = earned(transaction).saturating_add(debt(transaction) + steps);
        transaction.put_aside(&encode(&Key::AppPace), encode(&paid_at).into());
    }
}

/// The steps that all time so far has allowed.
fn earned(transaction: &Transaction) -> u64 {
    transaction.peek_time().saturating_mul(LONG_STEPS_PER_MS)
}

fn debt(transaction: &Transaction) -> u64 {
    let paid_at = transaction.peek(&encode(&Key::AppPace)).and_then(|bytes| decode(&bytes).ok());
    let debt = paid_at.unwrap_or(0u64).saturating_sub(earned(transaction));
    // No request leaves so much. It is from a backup of a cluster whose time was ahead.
    if debt > 4 * STEPS_MAX { 0 } else { debt }
}
