//! The open transactions, as an administrator sees them.

use troika_execution::Transaction;
use troika_operations::txn::{Blockage, Listing, Summary};

use super::Desk;
use super::record::Record;
use crate::kv::shelf::Shelf;
use crate::site::tokens;

const LISTED_MAX: usize = 500;

pub fn of_all(transaction: &mut Transaction) -> Listing {
    let mut shelf = Shelf::new(transaction);
    let mut desk = Desk::open(&shelf);
    let (mut numbers, has_locks) = (desk.numbers(&shelf), !desk.locks.is_empty(&shelf));
    numbers.sort_unstable();
    let oldest = numbers.iter().take(LISTED_MAX);
    let transactions =
        oldest.filter_map(|number| summarize(&mut shelf, *number, desk.now_ms())).collect();
    Listing { transactions, open: numbers.len() as u32, has_locks }
}

fn summarize(shelf: &mut Shelf, number: u64, now_ms: u64) -> Option<Summary> {
    let record = Record::load(shelf, number)?;
    let grant = tokens::peek(shelf.transaction, record.owner);
    let blocked = record.wait.and_then(|(behind, key)| {
        let key = String::from_utf8_lossy(&key).into_owned();
        Some(Blockage { behind: Record::load(shelf, behind)?.id, key })
    });
    Some(Summary {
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
