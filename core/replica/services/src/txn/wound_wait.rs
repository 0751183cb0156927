//! Resolves lock conflicts by wound-wait: overtake or abort younger holders, and wait for older
//! ones.

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_operations::kv::KeySelector;
use troika_operations::txn::{AbortReason, Age, TxnError, TxnState};

use super::locks::{self, LockDecision, LockMode, LockPurpose, LockRequest, Priority};
use super::read_write_set::Txn;
use super::record::TxnMetadata;
use super::{Interruption, LockWait, check_cost};
use crate::storage::WriteBatch;
use crate::txn::TxnManager;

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
            .map_err(|lock_wait| lock_wait.behind)
    }

    /// Resolves conflicts so that these sorted keys can be written now. The write leaves no lock
    /// behind, so it may overtake waiters.
    pub(super) fn resolve_write(
        &mut self,
        batch: &mut WriteBatch,
        priority: Priority,
        sorted: &[Bytes],
    ) -> Result<(), LockWait> {
        let ((requests, keys), lock_mode) =
            (self.locks.held_among(batch, sorted), LockMode::Exclusive);
        self.wound_or_wait(batch, priority, lock_mode, &requests).map_err(|at| LockWait {
            keys: KeySelector::One(keys[at].clone()),
            lock_mode,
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
        let (lock_mode, has_read) = match purpose {
            LockPurpose::Read(lock_mode) => (lock_mode, true),
            LockPurpose::Write => (LockMode::Exclusive, false),
        };
        let (priority, requests) = (txn.record.priority, self.locks.requests_on(batch, keys));
        check_cost(batch)?;
        let suffices =
            |request: &LockRequest| request.priority == priority && request.held >= Some(lock_mode);
        if matches!(keys, KeySelector::One(_)) && requests.iter().any(suffices) {
            return Ok(());
        }
        self.wound_or_wait(batch, priority, lock_mode, &requests).map_err(|at| {
            Interruption::Blocked(LockWait {
                keys: keys.clone(),
                lock_mode,
                behind: requests[at].priority.number,
            })
        })?;
        let request = LockRequest { priority, wanted: lock_mode, held: Some(lock_mode), has_read };
        Ok(self.add_request(batch, txn, keys, request)?)
    }

    pub(super) fn queue(
        &mut self,
        batch: &mut WriteBatch,
        txn: &mut Txn,
        lock_wait: &LockWait,
    ) -> Result<(), TxnError> {
        let start = lock_wait.keys.start();
        txn.record.wait =
            Some((lock_wait.behind, start.slice(..start.len().min(SHOWN_KEY_BYTES_MAX))));
        let request = LockRequest {
            priority: txn.record.priority,
            wanted: lock_wait.lock_mode,
            held: None,
            has_read: false,
        };
        self.add_request(batch, txn, &lock_wait.keys, request)
    }

    /// Aborts the younger holders whose reads would be overwritten. The error is the index of the
    /// request to wait behind, and then no transaction is aborted.
    fn wound_or_wait(
        &mut self,
        batch: &mut WriteBatch,
        priority: Priority,
        lock_mode: LockMode,
        requests: &[LockRequest],
    ) -> Result<(), usize> {
        let younger = match locks::decide(priority, lock_mode, requests) {
            LockDecision::Behind(older) => return Err(older),
            LockDecision::Free(younger) => younger,
        };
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
                    victims.extend(record.filter(|_| has_read && lock_mode == LockMode::Exclusive))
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
    ) -> Result<(), TxnError> {
        match keys {
            KeySelector::One(key) => {
                _ =
                    txn.record_access(batch, key, |key_access| key_access.has_lock_request = true)?
            }
            _ => txn.record.usage.has_locked_ranges = true,
        }
        self.locks.add(batch, keys, request)
    }
}
