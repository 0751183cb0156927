//! The room for responses that execution keeps for a day, because their requests came with an
//! idempotency key. No ledger counts them, so apps and transactions each keep a count under a key.

use std::collections::BTreeMap;

use troika_execution::Transaction;
use troika_wire::codec::{decode, encode};

use crate::site::Key;

const BYTES_MAX: u64 = 1 << 30;
const OVERHEAD_BYTES: u64 = 256;
const HOUR_MS: u64 = 60 * 60 * 1000;

pub fn has_room(transaction: &Transaction, count: Key) -> bool {
    bytes_by_hour(transaction, count).values().sum::<u64>() < BYTES_MAX
}

pub fn record(transaction: &mut Transaction, count: Key, reply_bytes: usize) {
    let mut hours = bytes_by_hour(transaction, count);
    *hours.entry(transaction.peek_time() / HOUR_MS).or_default() +=
        OVERHEAD_BYTES + reply_bytes as u64;
    transaction.put_aside(&encode(&count), encode(&hours).into());
}

fn bytes_by_hour(transaction: &Transaction, count: Key) -> BTreeMap<u64, u64> {
    let stored = transaction.peek(&encode(&count));
    let mut hours: BTreeMap<u64, u64> = stored.and_then(|it| decode(&it).ok()).unwrap_or_default();
    let now = transaction.peek_time() / HOUR_MS;
    hours.retain(|hour, _| (now.saturating_sub(24)..=now).contains(hour));
    hours
}
