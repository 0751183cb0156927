//! Resolves lock conflicts by wound-wait: overtake or abort younger holders, and wait for older
//! ones.

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_operations::kv::KeySelector;
use troika_operations::txn::{AbortReason, TxnAge, TxnState};

use super::locks::{self, LockMode, LockPurpose, LockRequest, Priority};
use super::open_txn::{Txn, TxnRecord};
use super::{BlockedLock, Interruption, Result, TxnContext, TxnManager, check_cost};
use crate::storage::WriteBatch;

const SHOWN_KEY_BYTES_MAX: usize = 200;

impl TxnManager {
    pub const OLDEST: TxnAge = 0;

    /// The locked keys in a range, and all locked ranges.
    pub fn locked_in(&mut self, batch: &WriteBatch, keys: &KeySelector) -> Vec<KeySelector> {
        if self.is_empty() { Vec::new() } else { self.locks.locked_in(batch, keys) }
    }

    /// For a write outside any transaction. The error is the number of the transaction to wait for.
    pub fn resolve_plain_write(
        &mut self,
        batch: &mut WriteBatch,
        age: TxnAge,
        keys: &[Bytes],
    ) -> Result<(), u64> {
        if self.is_empty() {
            return Ok(());
        }
        let mut sorted = keys.to_vec();
        sorted.sort_unstable();
        self.resolve_write(batch, Priority { age, number: u64::MAX }, &sorted)
            .map_err(|wait| wait.behind)
    }

    /// Resolves conflicts so that these sorted keys can be written now. The write leaves no lock
    /// behind, so it may overtake waiters.
    pub(super) fn resolve_write(
        &mut self,
        batch: &mut WriteBatch,
        priority: Priority,
        sorted: &[Bytes],
    ) -> Result<(), BlockedLock> {
        let (requests, keys) = self.locks.held_among(batch, sorted);
        let mode = LockMode::Exclusive;
        self.wound_or_wait(batch, priority, mode, &requests).map_err(|at| BlockedLock {
            keys: KeySelector::One(keys[at].clone()),
            mode,
            behind: requests[at].priority.number,
        })
    }

    /// Aborts the younger holders whose reads would be overwritten. The error is the index of the
    /// request to wait behind, and then no transaction is aborted.
    fn wound_or_wait(
        &mut self,
        batch: &mut WriteBatch,
        priority: Priority,
        mode: LockMode,
        requests: &[LockRequest],
    ) -> Result<(), usize> {
        let younger = locks::decide(priority, mode, requests)?;
        let mut holders: BTreeMap<u64, (usize, bool)> = BTreeMap::new();
        for at in younger {
            holders.entry(requests[at].priority.number).or_insert((at, false)).1 |=
                requests[at].has_read;
        }
        let mut victims = Vec::new();
        for (number, (at, has_read)) in holders {
            match TxnRecord::load(batch, number) {
                Some(record) if record.is_prepared => return Err(at),
                record => {
                    victims.extend(record.filter(|_| has_read && mode == LockMode::Exclusive))
                }
            }
        }
        for mut victim in victims.into_iter().map(Txn::from_record) {
            self.end(batch, &mut victim, TxnState::Aborted(AbortReason::Preempted));
        }
        Ok(())
    }
}

impl TxnContext<'_, '_> {
    pub fn lock(&mut self, keys: &KeySelector, purpose: LockPurpose) -> Result<(), Interruption> {
        if self.txn.is_committing {
            return Ok(());
        }
        let (mode, has_read) = match purpose {
            LockPurpose::Read(mode) => (mode, true),
            LockPurpose::Write => (LockMode::Exclusive, false),
        };
        let (batch, priority) = (&mut self.mvcc.batch, self.txn.record.priority);
        let requests = self.manager.locks.requests_on(batch, keys);
        check_cost(batch)?;
        let suffices =
            |request: &LockRequest| request.priority == priority && request.held >= Some(mode);
        if matches!(keys, KeySelector::One(_)) && requests.iter().any(suffices) {
            return Ok(());
        }
        let wait = |at: usize| BlockedLock {
            keys: keys.clone(),
            mode,
            behind: requests[at].priority.number,
        };
        self.manager.wound_or_wait(batch, priority, mode, &requests).map_err(wait)?;
        let request = LockRequest { priority, wanted: mode, held: Some(mode), has_read };
        Ok(self.add_request(keys, request)?)
    }

    pub fn queue(&mut self, wait: &BlockedLock) -> Result<()> {
        let start = wait.keys.start();
        self.txn.record.wait =
            Some((wait.behind, start.slice(..start.len().min(SHOWN_KEY_BYTES_MAX))));
        let priority = self.txn.record.priority;
        let request = LockRequest { priority, wanted: wait.mode, held: None, has_read: false };
        self.add_request(&wait.keys, request)
    }

    fn add_request(&mut self, keys: &KeySelector, request: LockRequest) -> Result<()> {
        if let KeySelector::One(key) = keys {
            self.txn.record_access(&mut self.mvcc.batch, key, |it| it.has_lock_request = true)?;
        } else {
            self.txn.record.usage.has_locked_ranges = true;
        }
        self.manager.locks.add(&mut self.mvcc.batch, keys, request)
    }
}
