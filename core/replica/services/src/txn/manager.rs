//! The transaction manager: begins, ends and expires transactions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::txn::{IDLE_SECONDS_MAX, TxnAge, TxnId, TxnLimit, TxnOptions, TxnState};
use troika_wire::envelope::Credential;

use super::locks::{LockTable, Priority};
use super::open_txn::{Txn, TxnRecord, TxnUsage};
use super::{Result, check_limit, outcomes};
use crate::auth::Requester;
use crate::storage::clock::ExpiryClock;
use crate::storage::{Key, WriteBatch};

const OPEN_MAX: u64 = 4096;
const OPEN_PER_TOKEN_MAX: u64 = 1024;
/// The total size of all transactions is counted in these units, so that a small transaction never
/// changes the count.
const SIZE_UNIT_BYTES: u64 = 64 << 10;
const SIZE_UNITS_MAX: u64 = 4096;
/// A transaction counts as its number of keys plus one.
const EXPIRED_KEYS_PER_PASS: u32 = 10_000;
const PAGES_PER_PASS: usize = 256;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Counters {
    begun: u64,
    open: BTreeMap<Credential, u64>,
    size_units: u64,
    /// The oldest page of outcomes that is still kept.
    first_page: u64,
    clock: ExpiryClock,
}

pub struct TxnManager {
    counters: Counters,
    stored: Counters,
    pub(super) locks: LockTable,
}

impl TxnManager {
    pub fn open(batch: &WriteBatch) -> Self {
        let counters: Counters = batch.peek(Key::TxnCounters).unwrap_or_default();
        Self { stored: counters.clone(), counters, locks: LockTable::new() }
    }

    pub fn flush(&self, batch: &mut WriteBatch) {
        self.locks.flush(batch);
        if self.counters != self.stored {
            batch.store(Key::TxnCounters, &self.counters);
        }
    }

    /// How many transactions have begun, which is the age of one that begins now.
    pub fn begun_count(&self) -> TxnAge {
        self.counters.begun
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counters.open.is_empty()
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.counters.clock.elapsed_ms
    }

    pub(super) fn begin(
        &mut self,
        batch: &mut WriteBatch,
        caller: Requester,
        TxnOptions { mode, idle_seconds, salt, .. }: TxnOptions,
        age: Option<TxnAge>,
    ) -> Result<TxnRecord> {
        if self.is_idle() {
            self.counters.clock.resume(batch.transaction.peek_time());
        }
        let owner = caller.credential.unwrap_or_default();
        let own = self.counters.open.entry(owner).or_default();
        *own += 1;
        let own_max = if caller.is_owner { OPEN_MAX } else { OPEN_PER_TOKEN_MAX };
        check_limit(*own, own_max, TxnLimit::Open)?;
        check_limit(self.counters.open.values().sum(), OPEN_MAX, TxnLimit::Open)?;
        self.counters.begun += 1;
        let number = self.counters.begun;
        let mut record = TxnRecord {
            id: TxnId { number, salt },
            owner,
            mode,
            priority: Priority { age: age.unwrap_or(number), number },
            is_prepared: false,
            idle_seconds: idle_seconds.min(IDLE_SECONDS_MAX),
            began_ms: self.now_ms(),
            active_ms: self.now_ms(),
            due_ms: 0,
            snapshot: None,
            is_outdated: false,
            usage: TxnUsage::default(),
            wait: None,
        };
        self.schedule(batch, &mut record);
        Ok(record)
    }

    pub(super) fn save(&mut self, batch: &mut WriteBatch, txn: &Txn) -> Result<()> {
        self.counters.size_units += txn.record.usage.bytes / SIZE_UNIT_BYTES;
        self.counters.size_units -= txn.stored_bytes / SIZE_UNIT_BYTES;
        txn.store(batch);
        check_limit(self.counters.size_units, SIZE_UNITS_MAX, TxnLimit::AllBytes)
    }

    pub(super) fn end(&mut self, batch: &mut WriteBatch, txn: &mut Txn, state: TxnState) {
        let TxnRecord { id, owner, priority, usage, .. } = txn.record;
        outcomes::add(batch, &txn.record, state, self.now_ms());
        batch.delete(deadline_key(&txn.record));
        self.counters.size_units -= txn.stored_bytes / SIZE_UNIT_BYTES;
        let others = self.counters.open.remove(&owner).filter(|open| *open > 1);
        self.counters.open.extend(others.map(|open| (owner, open - 1)));
        txn.erase(batch).into_iter().for_each(|key| self.locks.release_key(batch, priority, key));
        if usage.has_locked_ranges {
            self.locks.release_ranges(batch, priority);
        }
        batch.mark_written(Key::TxnEnd(id.number));
    }

    fn schedule(&mut self, batch: &mut WriteBatch, record: &mut TxnRecord) {
        record.due_ms = record.deadline().0;
        batch.store(deadline_key(record), &record.id.number);
    }

    /// Nothing is waiting to expire.
    fn is_idle(&self) -> bool {
        self.counters.open.is_empty()
            && self.counters.first_page == self.counters.begun / outcomes::OUTCOMES_PER_PAGE
    }

    /// Returns whether any transaction expired. Requests do not update the deadlines; this function
    /// does.
    fn expire(&mut self, batch: &mut WriteBatch) -> bool {
        let (mut budget, mut has_ended_one) = (EXPIRED_KEYS_PER_PASS, false);
        while budget > 0
            && let Some(number) = { open_numbers(batch).next() }
            && let Some(mut record) = TxnRecord::load(batch, number)
            && record.due_ms < self.now_ms()
        {
            let (deadline_ms, cause) = record.deadline();
            budget -= 1;
            if deadline_ms < self.now_ms() {
                (budget, has_ended_one) = (budget.saturating_sub(record.usage.keys), true);
                self.end(batch, &mut Txn::from_record(record), TxnState::Aborted(cause));
            } else {
                batch.delete(deadline_key(&record));
                self.schedule(batch, &mut record);
                batch.store(Key::Txn(number), &record);
            }
        }
        has_ended_one
    }
}

pub fn maintain(transaction: &mut Transaction) {
    let (now, mut batch) = (transaction.time(), WriteBatch::new(transaction));
    let mut manager = TxnManager::open(&batch);
    if manager.is_idle() {
        return;
    }
    manager.counters.clock.advance(now);
    let (has_ended_one, now_ms) = (manager.expire(&mut batch), manager.now_ms());
    let pages = (manager.counters.first_page..).take(PAGES_PER_PASS);
    let deleted = pages.take_while(|page| outcomes::delete_if_expired(&mut batch, *page, now_ms));
    manager.counters.first_page += deleted.count() as u64;
    manager.flush(&mut batch);
    // A clock update alone is not worth an fsync each second.
    if has_ended_one { batch.commit() } else { batch.commit_untracked() }
}

/// In the order of their next expiry check.
pub fn open_numbers<'b>(batch: &'b WriteBatch) -> impl Iterator<Item = u64> + use<'b> {
    batch.entries(&Key::TxnDeadline(0, 0).onwards(), 0).map(|(_, number)| number)
}

fn deadline_key(record: &TxnRecord) -> Key<'static> {
    Key::TxnDeadline(record.due_ms, record.id.number)
}
