//! Reading and writing inside a transaction. It sees its own writes, and nobody else does.

use bytes::Bytes;
use troika_operations::kv::{Keys, Position, key_after};
use troika_operations::txn::{Cause, Finding, Limit, Mode, Step};

use super::footprint::{Touch, Txn};
use super::locks::{Strength, Use};
use super::record::Record;
use super::{Halt, Session, check_effort, within};
use crate::kv::scan::{REPLY_BUDGET, Walk};
use crate::kv::space::Version;
use crate::kv::tree::Cursor;

/// Validating passes over them again, and all other requests wait for that.
const VISITS_MAX: u64 = 1_000_000;
const VISIT_BYTES: usize = 32;
const CATCH_UP_KEYS_MAX: u32 = 64;

impl Session<'_, '_> {
    pub(super) fn take_steps(
        &mut self,
        txn: &mut Txn,
        steps: &[Step],
        bytes_max: u64,
    ) -> Result<Vec<Finding>, Halt> {
        let mut answer_bytes = 0;
        let take = |step: &Step| {
            let finding = match step {
                Step::Get { key, for_update } => self.get(txn, key, strength(*for_update))?,
                Step::Range { keys, limit, for_update } => {
                    self.range(txn, keys, *limit, strength(*for_update))?
                }
                Step::Put { key, value } => self.write(txn, key, Some(value))?,
                Step::Delete { key } => self.write(txn, key, None)?,
            };
            if txn.record.is_outdated && txn.record.usage.writes > 0 {
                return Err(Halt::Aborted(Cause::Outdated));
            }
            check_effort(&self.space.shelf)?;
            answer_bytes += finding.size_bytes();
            within(answer_bytes, bytes_max, Limit::AnswerBytes)?;
            Ok(finding)
        };
        steps.iter().map(take).collect()
    }

    fn write(
        &mut self,
        txn: &mut Txn,
        key: &Bytes,
        value: Option<&Bytes>,
    ) -> Result<Finding, Halt> {
        let shelf = &mut self.space.shelf;
        if txn.record.mode == Mode::Pessimistic {
            self.desk.lock(shelf, txn, &Keys::One(key.clone()), Use::Write)?;
        }
        txn.write(shelf, key, value)?;
        Ok(Finding::Written)
    }

    fn get(&mut self, txn: &mut Txn, key: &Bytes, strength: Strength) -> Result<Finding, Halt> {
        let touch = txn.touches.get(&self.space.shelf, key);
        if let Some(own) = touch.and_then(|touch| txn.written(&self.space.shelf, touch)) {
            return Ok(Finding::Value(own));
        }
        let latest = self.space.index.get(&self.space.shelf, key);
        if txn
            .record
            .snapshot
            .is_some_and(|snapshot| latest.is_some_and(|it| it.position.revision > snapshot))
        {
            self.catch_up(txn);
        }
        let (at, shelf) = (self.moment_of(txn)?, &mut self.space.shelf);
        match txn.record.mode {
            Mode::Pessimistic => {
                self.desk.lock(shelf, txn, &Keys::One(key.clone()), Use::Read(strength))?
            }
            Mode::Optimistic => _ = txn.touch(shelf, key, |touch| touch.is_read = true)?,
        }
        Ok(Finding::Value(latest.and_then(|latest| self.value_at(latest, at))))
    }

    /// Only as much of the range is locked or validated as the page has shown.
    fn range(
        &mut self,
        txn: &mut Txn,
        keys: &Keys,
        limit: u32,
        strength: Strength,
    ) -> Result<Finding, Halt> {
        if limit == 0 || !keys.contains(keys.start()) {
            return Ok(Finding::Page { entries: Vec::new(), after: None });
        }
        let at = self.moment_of(txn)?;
        let (mut walk, mut cursor) = (Walk::new(keys, &Bytes::new()), Cursor::at(keys.start()));
        let mut next_own = |session: &Self, txn: &mut Txn| -> Option<(Bytes, Touch)> {
            cursor
                .next(&mut txn.touches, &session.space.shelf)
                .filter(|(key, _)| keys.contains(key))
        };
        let (mut stored, mut own) = (walk.next(&mut self.space), next_own(self, txn));
        let (mut entries, mut spent, mut after) = (Vec::new(), 0, None);
        while after.is_none()
            && let Some(key) = [stored.as_ref().map(|it| &it.0), own.as_ref().map(|it| &it.0)]
                .into_iter()
                .flatten()
                .min()
                .cloned()
        {
            let (latest, touch) = (stored.take_if(|it| it.0 == key), own.take_if(|it| it.0 == key));
            stored = if latest.is_some() { walk.next(&mut self.space) } else { stored };
            own = if touch.is_some() { next_own(self, txn) } else { own };
            let written = touch.and_then(|(_, touch)| txn.written(&self.space.shelf, touch));
            let value = written.unwrap_or_else(|| self.value_at(latest?.1, at));
            check_effort(&self.space.shelf)?;
            txn.record.usage.visits += 1;
            spent += VISIT_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
            entries.extend(value.map(|value| (key.clone(), value)));
            after = (entries.len() == limit as usize || spent >= REPLY_BUDGET).then_some(key);
        }
        within(txn.record.usage.visits, VISITS_MAX, Limit::Visits)?;

        let shown =
            Keys::span(keys.start().clone(), after.as_deref().map(key_after).or(keys.end()));
        match txn.record.mode {
            Mode::Pessimistic => {
                self.desk.lock(&mut self.space.shelf, txn, &shown, Use::Read(strength))?
            }
            Mode::Optimistic => txn.note_range_read(&mut self.space.shelf, shown)?,
        }
        Ok(Finding::Page { entries, after })
    }

    /// Reading what has been written since the snapshot dooms a commit. If all earlier reads are
    /// still true, the snapshot can just as well be the present.
    fn catch_up(&mut self, txn: &mut Txn) {
        let Record { snapshot: Some(snapshot), usage, is_outdated, .. } = txn.record else {
            return;
        };
        let is_cheap = !is_outdated && usage.keys <= CATCH_UP_KEYS_MAX && !usage.has_read_ranges;
        let touches = is_cheap.then(|| txn.all_touches(&self.space.shelf));
        match touches.is_some_and(|touches| self.validate(snapshot, &touches, &[]).is_ok()) {
            true => txn.record.snapshot = Some(self.space.head.revision),
            false => txn.record.is_outdated = true,
        }
    }

    fn moment_of(&self, txn: &mut Txn) -> Result<Position, Halt> {
        let head = &self.space.head;
        let revision = match txn.record.mode {
            Mode::Pessimistic => head.revision,
            Mode::Optimistic => *txn.record.snapshot.get_or_insert(head.revision),
        };
        match revision < head.floor {
            true => Err(Halt::Aborted(Cause::Compacted)),
            false => Ok(Position::end_of(revision)),
        }
    }

    fn value_at(&self, latest: Version, at: Position) -> Option<Bytes> {
        self.space.version_at(latest, at).map(|version| self.space.value(&version))
    }
}

fn strength(for_update: bool) -> Strength {
    if for_update { Strength::Exclusive } else { Strength::Shared }
}
