//! Reads and writes inside a transaction. Its writes are visible only to itself.

use bytes::Bytes;
use troika_operations::kv::{HistoryPosition, KeySelector, key_after};
use troika_operations::txn::{AbortReason, TxnLimit, TxnMode, TxnStep, TxnStepResult};

use super::locks::{LockMode, LockPurpose};
use super::open_txn::TxnRecord;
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
    pub fn execute_steps(
        &mut self,
        steps: &[TxnStep],
        bytes_max: u64,
    ) -> Result<Vec<TxnStepResult>, Interruption> {
        let mut response_bytes = 0;
        let take = |step: &TxnStep| {
            let result = match step {
                TxnStep::Get { key, for_update } => self.get(key, lock_mode(*for_update))?,
                TxnStep::Range { keys, limit, for_update } => {
                    self.range(keys, *limit, lock_mode(*for_update))?
                }
                TxnStep::Put { key, value } => self.write(key, Some(value))?,
                TxnStep::Delete { key } => self.write(key, None)?,
            };
            if self.txn.record.is_outdated && self.txn.record.usage.writes > 0 {
                return Err(Interruption::Aborted(AbortReason::Outdated));
            }
            check_cost(&self.mvcc.batch)?;
            response_bytes += result.size_bytes();
            check_limit(response_bytes, bytes_max, TxnLimit::ResponseBytes)?;
            Ok(result)
        };
        steps.iter().map(take).collect()
    }

    fn write(&mut self, key: &Bytes, value: Option<&Bytes>) -> StepResult {
        if self.txn.record.mode == TxnMode::Pessimistic {
            self.lock(&KeySelector::One(key.clone()), LockPurpose::Write)?;
        }
        self.txn.write(&mut self.mvcc.batch, key, value)?;
        Ok(TxnStepResult::Written)
    }

    fn get(&mut self, key: &Bytes, mode: LockMode) -> StepResult {
        let access = self.txn.accesses.get(&self.mvcc.batch, key);
        if let Some(own) = access.and_then(|access| self.txn.written(&self.mvcc.batch, access)) {
            return Ok(TxnStepResult::Value(own));
        }
        let snapshot = self.txn.record.snapshot;
        let latest = self.mvcc.index.get(&self.mvcc.batch, key);
        if snapshot.zip(latest).is_some_and(|(at, it)| it.position.revision > at) {
            self.refresh_snapshot();
        }
        let at = self.read_position()?;
        if self.txn.record.mode == TxnMode::Pessimistic {
            self.lock(&KeySelector::One(key.clone()), LockPurpose::Read(mode))?;
        } else {
            self.txn.record_access(&mut self.mvcc.batch, key, |access| access.is_read = true)?;
        }
        Ok(TxnStepResult::Value(latest.and_then(|latest| self.value_at(latest, at))))
    }

    /// Only the part of the range that the page covers is locked or validated.
    fn range(&mut self, keys: &KeySelector, limit: u32, mode: LockMode) -> StepResult {
        if limit == 0 || !keys.contains(keys.start()) {
            return Ok(TxnStepResult::Page { entries: Vec::new(), after: None });
        }
        let at = self.read_position()?;
        let mut walk = IndexIter::new(keys, &Bytes::new());
        let mut cursor = TreeCursor::at(keys.start());
        let mut next_own = |context: &mut Self| {
            let next = cursor.next(&mut context.txn.accesses, &context.mvcc.batch);
            next.filter(|(key, _)| keys.contains(key))
        };
        let (mut stored, mut own) = (walk.next(&mut self.mvcc), next_own(self));
        let (mut entries, mut spent, mut after) = (Vec::new(), 0, None);
        while after.is_none()
            && let Some(key) =
                stored.iter().map(|it| &it.0).chain(own.iter().map(|it| &it.0)).min().cloned()
        {
            let (latest, access) =
                (stored.take_if(|it| it.0 == key), own.take_if(|it| it.0 == key));
            stored = if latest.is_some() { walk.next(&mut self.mvcc) } else { stored };
            own = if access.is_some() { next_own(self) } else { own };
            let written = access.and_then(|(_, access)| self.txn.written(&self.mvcc.batch, access));
            let value = written.unwrap_or_else(|| self.value_at(latest?.1, at));
            check_cost(&self.mvcc.batch)?;
            self.txn.record.usage.visits += 1;
            spent += VISIT_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
            entries.extend(value.map(|value| (key.clone(), value)));
            after = (entries.len() == limit as usize || spent >= REPLY_BUDGET).then_some(key);
        }
        check_limit(self.txn.record.usage.visits, VISITS_MAX, TxnLimit::Visits)?;

        let end = after.as_deref().map(key_after).or(keys.end());
        let shown = KeySelector::span(keys.start().clone(), end);
        match self.txn.record.mode {
            TxnMode::Pessimistic => self.lock(&shown, LockPurpose::Read(mode))?,
            TxnMode::Optimistic => self.txn.record_range_read(&mut self.mvcc.batch, shown)?,
        }
        Ok(TxnStepResult::Page { entries, after })
    }

    /// Reading a key that was written after the snapshot would make the commit fail. If all earlier
    /// reads are still valid, the snapshot moves to the current revision instead.
    fn refresh_snapshot(&mut self) {
        let TxnRecord { snapshot: Some(snapshot), usage, is_outdated, .. } = self.txn.record else {
            return;
        };
        let is_cheap = !is_outdated && usage.keys <= REFRESH_KEYS_MAX && !usage.has_read_ranges;
        let accesses = is_cheap.then(|| self.txn.accesses.entries(&self.mvcc.batch));
        match accesses.is_some_and(|accesses| self.validate(snapshot, &accesses, &[]).is_ok()) {
            true => self.txn.record.snapshot = Some(self.mvcc.head.revision),
            false => self.txn.record.is_outdated = true,
        }
    }

    fn read_position(&mut self) -> Result<HistoryPosition, Interruption> {
        let head = &self.mvcc.head;
        let revision = match self.txn.record.mode {
            TxnMode::Pessimistic => head.revision,
            TxnMode::Optimistic => *self.txn.record.snapshot.get_or_insert(head.revision),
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
