//! The two phases of a commit. Preparing can block or fail; applying can do neither.

use bytes::Bytes;
use troika_operations::kv::{HistoryPosition, KeySelector, KvError, Revision};
use troika_operations::txn::{self, AbortReason, TxnMode, TxnState};

use super::locks::{LockMode, LockPurpose};
use super::open_txn::{KeyAccess, PendingWrite};
use super::{Interruption, TxnContext};
use crate::ensure;
use crate::kv::versions::Versions;

impl TxnContext<'_, '_> {
    /// Afterwards the transaction's reads are current, and stay so until it ends.
    pub fn prepare(&mut self) -> Result<(), Interruption> {
        // A read-only transaction is serialized at its snapshot, which was taken during its
        // lifetime.
        if self.txn.is_committing && self.txn.record.usage.writes == 0 {
            return Ok(());
        }
        let accesses = self.txn.accesses(&self.mvcc.batch);
        let put_bytes = |(key, access): &(Bytes, KeyAccess)| match access.write {
            Some(PendingWrite::Put { bytes }) => key.len() as u64 + bytes,
            _ => 0,
        };
        let growth: u64 = accesses.iter().map(put_bytes).sum();
        if growth > 0 && !self.mvcc.has_room_for(growth) {
            return Err(txn::TxnError::Store(KvError::Full).into());
        }
        let ranges = self.txn.ranges_read(&self.mvcc.batch);
        if let Some(snapshot) = self.txn.record.snapshot.take() {
            self.validate(snapshot, &accesses, &ranges).map_err(Interruption::Aborted)?;
        }
        if self.txn.is_committing || self.txn.record.mode == TxnMode::Pessimistic {
            // Even a key that it has locked may also be held by an older transaction that overtook
            // it.
            let written =
                Vec::from_iter(accesses.into_iter().filter_map(|(key, it)| it.write.map(|_| key)));
            self.manager.resolve_write(&mut self.mvcc.batch, self.txn.record.priority, &written)?;
        } else {
            self.lock_all(accesses, ranges)?;
        }
        self.txn.record.is_prepared = true;
        Ok(())
    }

    /// All of the transaction's writes share one revision.
    pub fn apply_commit(&mut self) -> TxnState {
        let mvcc = &mut self.mvcc;
        for (key, access) in self.txn.accesses(&mvcc.batch) {
            match self.txn.written(&mvcc.batch, access) {
                Some(Some(value)) => mvcc.put(key, value, 0),
                Some(None) => _ = mvcc.delete(key),
                None => {}
            }
        }
        let state = TxnState::Committed(self.txn.record.snapshot.unwrap_or(mvcc.head.revision));
        self.end(state);
        state
    }

    pub fn validate(
        &mut self,
        snapshot: Revision,
        accesses: &[(Bytes, KeyAccess)],
        ranges: &[KeySelector],
    ) -> Result<(), AbortReason> {
        // Every change is known only from `oldest_revision` on.
        ensure(snapshot >= self.mvcc.head.oldest_revision, AbortReason::Compacted)?;
        if snapshot == self.mvcc.head.revision {
            return Ok(());
        }
        let mut keys = accesses.iter().filter(|(_, access)| access.is_read);
        let is_outdated = keys
            .any(|(key, _)| self.has_changed(&KeySelector::One(key.clone()), snapshot))
            || ranges.iter().any(|range| self.has_changed(range, snapshot));
        ensure(!is_outdated, AbortReason::Outdated)
    }

    /// Also true if finding out takes too long, as in a range with very many deleted keys.
    fn has_changed(&self, keys: &KeySelector, since: Revision) -> bool {
        let batch = &self.mvcc.batch;
        let is_too_costly = || !batch.is_level_3() && !batch.transaction.has_budget();
        let mut versions = Versions::new(&self.mvcc, keys, HistoryPosition::end_of(since));
        is_too_costly() || versions.any(|key| key.has_changed || is_too_costly())
    }

    fn lock_all(
        &mut self,
        accesses: Vec<(Bytes, KeyAccess)>,
        ranges: Vec<KeySelector>,
    ) -> Result<(), Interruption> {
        let read = LockPurpose::Read(LockMode::Shared);
        let keys = accesses.into_iter().filter_map(|(key, access)| match access {
            KeyAccess { write: Some(_), .. } => Some((KeySelector::One(key), LockPurpose::Write)),
            KeyAccess { is_read, .. } => is_read.then_some((KeySelector::One(key), read)),
        });
        for (keys, purpose) in keys.chain(ranges.into_iter().map(|keys| (keys, read))) {
            self.lock(&keys, purpose)?;
        }
        Ok(())
    }
}
