//! Reads and writes inside a transaction. Its writes are visible only to itself.

use bytes::Bytes;
use troika_operations::kv::{HistoryPosition, KeySelector, key_after};
use troika_operations::txn::{AbortReason, TxnLimit, TxnMode, TxnStep, TxnStepResult};

use super::locks::{LockMode, LockPurpose};
use super::read_write_set::Txn;
use super::record::TxnMetadata;
use super::{Interruption, TxnContext, check_cost, check_limit};
use crate::ensure;
use crate::kv::mvcc::KeyVersion;
use crate::kv::scan::{IndexIter, REPLY_BUDGET};
use crate::storage::tree::TreeCursor;

/// Bounded because validation visits these entries again, and blocks all other requests.
const VISITS_MAX: u64 = 1_000_000;
const VISIT_BYTES: usize = 32;
const REFRESH_KEYS_MAX: u32 = 64;

type StepResult = Result<TxnStepResult, Interruption>;

impl TxnContext<'_, '_> {
    pub(super) fn execute_steps(
        &mut self,
        txn: &mut Txn,
        steps: &[TxnStep],
        bytes_max: u64,
    ) -> Result<Vec<TxnStepResult>, Interruption> {
        let mut response_bytes = 0;
        let take = |step: &TxnStep| {
            let result = match step {
                TxnStep::Get { key, for_update } => self.get(txn, key, lock_mode(*for_update))?,
                TxnStep::Range { keys, limit, for_update } => {
                    self.range(txn, keys, *limit, lock_mode(*for_update))?
                }
                TxnStep::Put { key, value } => self.write(txn, key, Some(value))?,
                TxnStep::Delete { key } => self.write(txn, key, None)?,
            };
            if txn.record.is_outdated && txn.record.usage.writes > 0 {
                return Err(Interruption::Aborted(AbortReason::Outdated));
            }
            check_cost(&self.mvcc.batch)?;
            response_bytes += result.size_bytes();
            check_limit(response_bytes, bytes_max, TxnLimit::ResponseBytes)?;
            Ok(result)
        };
        steps.iter().map(take).collect()
    }

    fn write(&mut self, txn: &mut Txn, key: &Bytes, value: Option<&Bytes>) -> StepResult {
        let batch = &mut self.mvcc.batch;
        if txn.record.mode == TxnMode::Pessimistic {
            self.manager.lock(batch, txn, &KeySelector::One(key.clone()), LockPurpose::Write)?;
        }
        txn.write(batch, key, value)?;
        Ok(TxnStepResult::Written)
    }

    fn get(&mut self, txn: &mut Txn, key: &Bytes, mode: LockMode) -> StepResult {
        let access = txn.accesses.get(&self.mvcc.batch, key);
        if let Some(own) = access.and_then(|access| txn.written(&self.mvcc.batch, access)) {
            return Ok(TxnStepResult::Value(own));
        }
        let latest = self.mvcc.index.get(&self.mvcc.batch, key);
        if txn.record.snapshot.zip(latest).is_some_and(|(at, it)| it.position.revision > at) {
            self.refresh_snapshot(txn);
        }
        let (at, batch) = (self.read_position(txn)?, &mut self.mvcc.batch);
        match txn.record.mode {
            TxnMode::Pessimistic => {
                let keys = KeySelector::One(key.clone());
                self.manager.lock(batch, txn, &keys, LockPurpose::Read(mode))?
            }
            TxnMode::Optimistic => {
                _ = txn.record_access(batch, key, |access| access.is_read = true)?
            }
        }
        Ok(TxnStepResult::Value(latest.and_then(|latest| self.value_at(latest, at))))
    }

    /// Only the part of the range that the page covers is locked or validated.
    fn range(
        &mut self,
        txn: &mut Txn,
        keys: &KeySelector,
        limit: u32,
        mode: LockMode,
    ) -> StepResult {
        if limit == 0 || !keys.contains(keys.start()) {
            return Ok(TxnStepResult::Page { entries: Vec::new(), after: None });
        }
        let at = self.read_position(txn)?;
        let mut walk = IndexIter::new(keys, &Bytes::new());
        let mut cursor = TreeCursor::at(keys.start());
        let mut next_own = |context: &Self, txn: &mut Txn| {
            let next = cursor.next(&mut txn.accesses, &context.mvcc.batch);
            next.filter(|(key, _)| keys.contains(key))
        };
        let (mut stored, mut own) = (walk.next(&mut self.mvcc), next_own(self, txn));
        let (mut entries, mut spent, mut after) = (Vec::new(), 0, None);
        while after.is_none()
            && let Some(key) =
                stored.iter().map(|it| &it.0).chain(own.iter().map(|it| &it.0)).min().cloned()
        {
            let (latest, access) =
                (stored.take_if(|it| it.0 == key), own.take_if(|it| it.0 == key));
            stored = if latest.is_some() { walk.next(&mut self.mvcc) } else { stored };
            own = if access.is_some() { next_own(self, txn) } else { own };
            let written = access.and_then(|(_, access)| txn.written(&self.mvcc.batch, access));
            let value = written.unwrap_or_else(|| self.value_at(latest?.1, at));
            check_cost(&self.mvcc.batch)?;
            txn.record.usage.visits += 1;
            spent += VISIT_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
            entries.extend(value.map(|value| (key.clone(), value)));
            after = (entries.len() == limit as usize || spent >= REPLY_BUDGET).then_some(key);
        }
        check_limit(txn.record.usage.visits, VISITS_MAX, TxnLimit::Visits)?;

        let end = after.as_deref().map(key_after).or(keys.end());
        let (shown, batch) = (KeySelector::span(keys.start().clone(), end), &mut self.mvcc.batch);
        match txn.record.mode {
            TxnMode::Pessimistic => {
                self.manager.lock(batch, txn, &shown, LockPurpose::Read(mode))?
            }
            TxnMode::Optimistic => txn.record_range_read(batch, shown)?,
        }
        Ok(TxnStepResult::Page { entries, after })
    }

    /// Reading a key that was written after the snapshot would make the commit fail. If all earlier
    /// reads are still valid, the snapshot moves to the current revision instead.
    fn refresh_snapshot(&mut self, txn: &mut Txn) {
        let TxnMetadata { snapshot: Some(snapshot), usage, is_outdated, .. } = txn.record else {
            return;
        };
        let is_cheap = !is_outdated && usage.keys <= REFRESH_KEYS_MAX && !usage.has_read_ranges;
        let accesses = is_cheap.then(|| txn.all_accesses(&self.mvcc.batch));
        match accesses.is_some_and(|accesses| self.validate(snapshot, &accesses, &[]).is_ok()) {
            true => txn.record.snapshot = Some(self.mvcc.head.revision),
            false => txn.record.is_outdated = true,
        }
    }

    fn read_position(&self, txn: &mut Txn) -> Result<HistoryPosition, Interruption> {
        let head = &self.mvcc.head;
        let revision = match txn.record.mode {
            TxnMode::Pessimistic => head.revision,
            TxnMode::Optimistic => *txn.record.snapshot.get_or_insert(head.revision),
        };
        ensure(revision >= head.oldest_revision, Interruption::Aborted(AbortReason::Compacted))?;
        Ok(HistoryPosition::end_of(revision))
    }

    fn value_at(&self, latest: KeyVersion, at: HistoryPosition) -> Option<Bytes> {
        self.mvcc.version_at(latest, at).map(|version| self.mvcc.value(&version))
    }
}

fn lock_mode(for_update: bool) -> LockMode {
    if for_update { LockMode::Exclusive } else { LockMode::Shared }
}
