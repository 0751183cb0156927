//! Resolves lock conflicts by wound-wait: overtake or abort younger holders, and wait for older
//! ones.

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_operations::kv::KeySelector;
use troika_operations::txn::{AbortReason, Age, TxnState};

use super::locks::{self, LockMode, LockPurpose, LockRequest, Priority};
use super::read_write_set::Txn;
use super::record::TxnMetadata;
use super::{Interruption, LockWait, Result, TxnManager, check_cost};
use crate::storage::WriteBatch;

const SHOWN_KEY_BYTES_MAX: usize = 200;

impl TxnManager {
    pub const OLDEST: Age = 0;

    /// For a write outside any transaction. The error is the number of the transaction to wait for.
    pub fn resolve_plain_write(
        &mut self,
        batch: &mut WriteBatch,
        age: Age,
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
    ) -> Result<(), LockWait> {
        let (requests, keys) = self.locks.held_among(batch, sorted);
        let mode = LockMode::Exclusive;
        self.wound_or_wait(batch, priority, mode, &requests).map_err(|at| LockWait {
            keys: KeySelector::One(keys[at].clone()),
            mode,
            behind: requests[at].priority.number,
        })
    }

    pub(super) fn lock(
        &mut self,
        batch: &mut WriteBatch,
        txn: &mut Txn,
        keys: &KeySelector,
        purpose: LockPurpose,
    ) -> Result<(), Interruption> {
        if txn.is_committing {
            return Ok(());
        }
        let (mode, has_read) = match purpose {
            LockPurpose::Read(mode) => (mode, true),
            LockPurpose::Write => (LockMode::Exclusive, false),
        };
        let (priority, requests) = (txn.record.priority, self.locks.requests_on(batch, keys));
        check_cost(batch)?;
        let suffices =
            |request: &LockRequest| request.priority == priority && request.held >= Some(mode);
        if matches!(keys, KeySelector::One(_)) && requests.iter().any(suffices) {
            return Ok(());
        }
        let wait =
            |at: usize| LockWait { keys: keys.clone(), mode, behind: requests[at].priority.number };
        self.wound_or_wait(batch, priority, mode, &requests).map_err(wait)?;
        let request = LockRequest { priority, wanted: mode, held: Some(mode), has_read };
        Ok(self.add_request(batch, txn, keys, request)?)
    }

    pub(super) fn queue(
        &mut self,
        batch: &mut WriteBatch,
        txn: &mut Txn,
        wait: &LockWait,
    ) -> Result<()> {
        let start = wait.keys.start();
        txn.record.wait = Some((wait.behind, start.slice(..start.len().min(SHOWN_KEY_BYTES_MAX))));
        let priority = txn.record.priority;
        let request = LockRequest { priority, wanted: wait.mode, held: None, has_read: false };
        self.add_request(batch, txn, &wait.keys, request)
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
            match TxnMetadata::load(batch, number) {
                Some(record) if record.is_prepared => return Err(at),
                record => {
                    victims.extend(record.filter(|_| has_read && mode == LockMode::Exclusive))
                }
            }
        }
        for victim in victims {
            self.end(batch, Txn::from_record(victim), TxnState::Aborted(AbortReason::Preempted));
        }
        Ok(())
    }

    fn add_request(
        &mut self,
        batch: &mut WriteBatch,
        txn: &mut Txn,
        keys: &KeySelector,
        request: LockRequest,
    ) -> Result<()> {
        match keys {
            KeySelector::One(key) => {
                _ = txn.record_access(batch, key, |it| it.has_lock_request = true)?
            }
            _ => txn.record.usage.has_locked_ranges = true,
        }
        self.locks.add(batch, keys, request)
    }
}
