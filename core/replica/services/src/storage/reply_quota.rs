//! A quota for the responses that execution saves for a day because their requests had an
//! idempotency key. The storage limit does not cover them, so apps and transactions each keep a
//! counter.

use std::collections::BTreeMap;

use troika_execution::Transaction;
use troika_wire::codec::{decode, encode};

use crate::storage::Key;

const BYTES_MAX: u64 = 1 << 30;
const OVERHEAD_BYTES: u64 = 256;
const HOUR_MS: u64 = 60 * 60 * 1000;

pub fn has_capacity(transaction: &Transaction, counter: Key) -> bool {
    bytes_by_hour(transaction, counter).values().sum::<u64>() < BYTES_MAX
}

pub fn record(transaction: &mut Transaction, counter: Key, reply_bytes: usize) {
    let mut hours = bytes_by_hour(transaction, counter);
    let hour = transaction.peek_time() / HOUR_MS;
    *hours.entry(hour).or_default() += OVERHEAD_BYTES + reply_bytes as u64;
    transaction.set(&counter.encode(), Some(encode(&hours).into()));
}

fn bytes_by_hour(transaction: &Transaction, counter: Key) -> BTreeMap<u64, u64> {
    let stored = transaction.get(&counter.encode());
    let mut hours: BTreeMap<u64, u64> = stored.and_then(|it| decode(&it).ok()).unwrap_or_default();
    let now = transaction.peek_time() / HOUR_MS;
    hours.retain(|hour, _| (now.saturating_sub(24)..=now).contains(hour));
    hours
}
