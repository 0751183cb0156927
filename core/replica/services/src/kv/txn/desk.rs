//! All open transactions: their beginning, their end and their expiry.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::txn::{Age, Begin, IDLE_SECONDS_MAX, Id, Limit, Refusal, State};
use troika_wire::envelope::Credential;

use super::footprint::Txn;
use super::locks::{Locks, Rank};
use super::record::{Record, Usage};
use super::{endings, within};
use crate::kv::clock::Clock;
use crate::kv::shelf::{Forest, Shelf, Slot};
use crate::kv::tree::{Cursor, Tree};
use crate::site::Caller;

const OPEN_MAX: u64 = 4096;
const OPEN_PER_TOKEN_MAX: u64 = 1024;
/// What they hold together is counted in these, so that a small one never changes the count.
const GRANULE_BYTES: u64 = 64 << 10;
const GRANULES_MAX: u64 = 4096;
/// A transaction counts as one more than its keys.
const KEYS_PER_TENDING: u32 = 10_000;
const PAGES_PER_TENDING: usize = 256;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    begun: u64,
    open: BTreeMap<Credential, u64>,
    granules: u64,
    /// Of the endings that are kept.
    first_page: u64,
    clock: Clock,
}

pub struct Desk {
    tally: Tally,
    stored: Tally,
    /// The number of each, behind the time when it is due.
    deadlines: Tree<u64>,
    pub(super) locks: Locks,
}

impl Desk {
    pub fn open(shelf: &Shelf) -> Self {
        let tally: Tally = shelf.load(Slot::TxnTally).unwrap_or_default();
        let deadlines = Tree::new(Forest::TxnDeadlines);
        Self { stored: tally.clone(), tally, deadlines, locks: Locks::new() }
    }

    pub fn flush(&self, shelf: &mut Shelf) {
        self.deadlines.flush(shelf);
        self.locks.flush(shelf);
        if self.tally != self.stored {
            shelf.store(Slot::TxnTally, &self.tally);
        }
    }

    pub fn begun(&self) -> Age {
        self.tally.begun
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tally.open.is_empty()
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.tally.clock.elapsed_ms
    }

    pub(super) fn numbers(&mut self, shelf: &Shelf) -> Vec<u64> {
        let mut cursor = Cursor::at(&Bytes::new());
        std::iter::from_fn(|| Some(cursor.next(&mut self.deadlines, shelf)?.1)).collect()
    }

    pub(super) fn begin(
        &mut self,
        shelf: &mut Shelf,
        caller: Caller,
        Begin { mode, idle_seconds, salt, .. }: Begin,
        age: Option<Age>,
    ) -> Result<Record, Refusal> {
        if self.is_resting() {
            self.tally.clock.resume(shelf.transaction.peek_time());
        }
        let owner = caller.credential.unwrap_or_default();
        let own = self.tally.open.entry(owner).or_default();
        *own += 1;
        within(*own, if caller.is_owner { OPEN_MAX } else { OPEN_PER_TOKEN_MAX }, Limit::Open)?;
        within(self.tally.open.values().sum(), OPEN_MAX, Limit::Open)?;
        self.tally.begun += 1;
        let number = self.tally.begun;
        let mut record = Record {
            id: Id { number, salt },
            owner,
            mode,
            rank: Rank { age: age.unwrap_or(number), number },
            is_prepared: false,
            idle_seconds: idle_seconds.min(IDLE_SECONDS_MAX),
            began_ms: self.now_ms(),
            active_ms: self.now_ms(),
            due_ms: 0,
            snapshot: None,
            is_outdated: false,
            usage: Usage::default(),
            wait: None,
        };
        self.schedule(shelf, &mut record);
        Ok(record)
    }

    pub(super) fn keep(&mut self, shelf: &mut Shelf, txn: Txn) -> Result<(), Refusal> {
        self.tally.granules += txn.record.usage.bytes / GRANULE_BYTES;
        self.tally.granules -= txn.stored_bytes / GRANULE_BYTES;
        txn.store(shelf);
        within(self.tally.granules, GRANULES_MAX, Limit::AllBytes)
    }

    pub(super) fn end(&mut self, shelf: &mut Shelf, txn: Txn, state: State) {
        let Record { id, owner, rank, usage, .. } = txn.record;
        endings::add(shelf, &txn.record, state, self.now_ms());
        self.deadlines.remove(shelf, &place_of(&txn.record));
        self.tally.granules -= txn.stored_bytes / GRANULE_BYTES;
        let others = self.tally.open.remove(&owner).filter(|open| *open > 1);
        self.tally.open.extend(others.map(|open| (owner, open - 1)));
        txn.erase(shelf).into_iter().for_each(|key| self.locks.release_key(shelf, rank, key));
        if usage.has_locked_ranges {
            self.locks.release_ranges(shelf, rank);
        }
        shelf.announce_end(id.number);
    }

    fn schedule(&mut self, shelf: &mut Shelf, record: &mut Record) {
        record.due_ms = record.deadline().0;
        self.deadlines.insert(shelf, place_of(record), record.id.number);
    }

    /// Nothing is waiting to expire.
    fn is_resting(&self) -> bool {
        self.tally.open.is_empty()
            && self.tally.first_page == self.tally.begun / endings::PAGE_ENDINGS
    }

    /// Returns whether any has ended. A request moves no deadline: that is left for here.
    fn expire(&mut self, shelf: &mut Shelf) -> bool {
        let (mut budget, mut has_ended_one) = (KEYS_PER_TENDING, false);
        while budget > 0
            && let Some((_, number)) = Cursor::at(&Bytes::new()).next(&mut self.deadlines, shelf)
            && let Some(mut record) =
                Record::load(shelf, number).filter(|it| it.due_ms < self.now_ms())
        {
            let (deadline_ms, cause) = record.deadline();
            budget -= 1;
            if deadline_ms < self.now_ms() {
                (budget, has_ended_one) = (budget.saturating_sub(record.usage.keys), true);
                self.end(shelf, Txn::of(record), State::Aborted(cause));
            } else {
                self.deadlines.remove(shelf, &place_of(&record));
                self.schedule(shelf, &mut record);
                shelf.store(Slot::Txn(number), &record);
            }
        }
        has_ended_one
    }
}

pub fn tend(transaction: &mut Transaction) {
    let (now, mut shelf) = (transaction.time(), Shelf::new(transaction));
    let mut desk = Desk::open(&shelf);
    if desk.is_resting() {
        return;
    }
    desk.tally.clock.follow(now);
    let (has_ended_one, now_ms) = (desk.expire(&mut shelf), desk.now_ms());
    let pages = (desk.tally.first_page..).take(PAGES_PER_TENDING);
    desk.tally.first_page +=
        pages.take_while(|page| endings::forget_if_old(&mut shelf, *page, now_ms)).count() as u64;
    desk.flush(&mut shelf);
    // The clock alone is not worth an fsync each second.
    if has_ended_one { shelf.commit() } else { shelf.commit_aside() }
}

fn place_of(record: &Record) -> Bytes {
    [record.due_ms.to_be_bytes(), record.id.number.to_be_bytes()].concat().into()
}
