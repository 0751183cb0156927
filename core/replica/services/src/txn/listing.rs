//! Lists the open transactions for an administrator.

use troika_execution::Transaction;
use troika_operations::txn::{LockWait, TxnListing, TxnSummary};

use super::TxnManager;
use super::open_txn::TxnRecord;
use crate::auth::tokens;
use crate::storage::WriteBatch;

const LISTED_MAX: usize = 500;

pub fn list(transaction: &mut Transaction) -> TxnListing {
    let batch = WriteBatch::new(transaction);
    let mut manager = TxnManager::open(&batch);
    let mut numbers = Vec::from_iter(super::manager::open_numbers(&batch));
    let has_locks = !manager.locks.is_empty(&batch);
    numbers.sort_unstable();
    let oldest = numbers.iter().take(LISTED_MAX);
    let transactions =
        oldest.filter_map(|number| summarize(&batch, *number, manager.now_ms())).collect();
    TxnListing { transactions, open: numbers.len() as u32, has_locks }
}

fn summarize(batch: &WriteBatch, number: u64, now_ms: u64) -> Option<TxnSummary> {
    let record = TxnRecord::load(batch, number)?;
    let grant = tokens::peek(batch, record.owner);
    let blocked = record.wait.and_then(|(behind, key)| {
        let key = String::from_utf8_lossy(&key).into_owned();
        Some(LockWait { behind: TxnRecord::load(batch, behind)?.id, key })
    });
    Some(TxnSummary {
        id: record.id,
        mode: record.mode,
        token: grant.map(|grant| grant.name),
        is_prepared: record.is_prepared,
        age_seconds: (now_ms - record.began_ms) / 1000,
        idle_seconds: (now_ms - record.active_ms) / 1000,
        keys: record.usage.keys,
        writes: record.usage.writes,
        blocked,
    })
}
