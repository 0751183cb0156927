//! Reads and writes inside a transaction. Its writes are visible only to itself.

use bytes::Bytes;
use troika_operations::kv::{HistoryPosition, KeySelector, key_after};
use troika_operations::txn::{AbortReason, TxnLimit, TxnMode, TxnStep, TxnStepResult};

use super::locks::{LockMode, LockPurpose};
use super::open_txn::TxnRecord;
use super::{Interruption, TxnContext, check_cost, check_limit};
use crate::ensure;
use crate::kv::scan::REPLY_BUDGET;
use crate::kv::versions::Versions;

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
        let access = self.txn.access(&self.mvcc.batch, key);
        if let Some(own) = access.and_then(|access| self.txn.written(&self.mvcc.batch, access)) {
            return Ok(TxnStepResult::Value(own));
        }
        let mut found = self.read_position().map(|at| self.mvcc.key_at(key, at));
        if !found.as_ref().is_ok_and(|found| !found.has_changed) {
            self.refresh_snapshot();
            found = self.read_position().map(|at| self.mvcc.key_at(key, at));
        }
        let value = found?.value(&self.mvcc);
        if self.txn.record.mode == TxnMode::Pessimistic {
            self.lock(&KeySelector::One(key.clone()), LockPurpose::Read(mode))?;
        } else {
            self.txn.record_access(&mut self.mvcc.batch, key, |access| access.is_read = true)?;
        }
        Ok(TxnStepResult::Value(value))
    }

    /// Only the part of the range that the page covers is locked or validated.
    fn range(&mut self, keys: &KeySelector, limit: u32, mode: LockMode) -> StepResult {
        if limit == 0 || !keys.contains(keys.start()) {
            return Ok(TxnStepResult::Page { entries: Vec::new(), after: None });
        }
        let at = self.read_position()?;
        let mut stored = Versions::new(&self.mvcc, keys, at).peekable();
        let mut own = self.txn.accesses_in(&self.mvcc.batch, keys).peekable();
        let (mut entries, mut spent, mut after) = (Vec::new(), 0, None);
        while after.is_none()
            && let Some(key) = stored
                .peek()
                .map(|it| &it.key)
                .into_iter()
                .chain(own.peek().map(|it| &it.0))
                .min()
                .cloned()
        {
            let (found, access) =
                (stored.next_if(|it| it.key == key), own.next_if(|it| it.0 == key));
            let written = access.and_then(|(_, access)| self.txn.written(&self.mvcc.batch, access));
            let value = written.unwrap_or_else(|| found?.value(&self.mvcc));
            check_cost(&self.mvcc.batch)?;
            self.txn.record.usage.visits += 1;
            spent += VISIT_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
            entries.extend(value.map(|value| (key.clone(), value)));
            after = (entries.len() == limit as usize || spent >= REPLY_BUDGET).then_some(key);
        }
        drop((stored, own));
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
        let accesses = is_cheap.then(|| self.txn.accesses(&self.mvcc.batch));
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
}

fn lock_mode(for_update: bool) -> LockMode {
    if for_update { LockMode::Exclusive } else { LockMode::Shared }
}
