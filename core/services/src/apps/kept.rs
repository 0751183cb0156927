//! The room for responses that execution keeps for a day, because their requests came with an
//! idempotency key. Anyone may send those, and no ledger counts them.

use std::collections::BTreeMap;

use troika_execution::Transaction;
use troika_wire::codec::{decode, encode};

use crate::site::Key;

pub const FULL: &str = "The last day's responses to requests with an Idempotency-Key take 1 GiB, so no more are kept. This request had no effect.";
const BYTES_MAX: u64 = 1 << 30;
const OVERHEAD_BYTES: u64 = 256;
const HOUR_MS: u64 = 60 * 60 * 1000;

pub fn has_room(transaction: &Transaction) -> bool {
    bytes_by_hour(transaction).values().sum::<u64>() < BYTES_MAX
}

pub fn record(transaction: &mut Transaction, reply_bytes: usize) {
    let mut hours = bytes_by_hour(transaction);
    *hours.entry(transaction.peek_time() / HOUR_MS).or_default() +=
        OVERHEAD_BYTES + reply_bytes as u64;
    transaction.put_aside(&encode(&Key::AppRepliesKept), encode(&hours).into());
}

fn bytes_by_hour(transaction: &Transaction) -> BTreeMap<u64, u64> {
    let stored = transaction.peek(&encode(&Key::AppRepliesKept));
    let mut hours: BTreeMap<u64, u64> = stored.and_then(|it| decode(&it).ok()).unwrap_or_default();
    let now = transaction.peek_time() / HOUR_MS;
    hours.retain(|hour, _| (now.saturating_sub(24)..=now).contains(hour));
    hours
}
