//! A commit's two steps. Preparing can wait and can fail. Deciding can do neither.

use bytes::Bytes;
use troika_operations::kv::{Keys, Refusal, Revision};
use troika_operations::txn::{self, Cause, Mode, State};

use super::footprint::{Touch, Txn, Write};
use super::locks::{Strength, Use};
use super::{Halt, Session};
use crate::kv::scan::Walk;
use crate::kv::{compaction, limit_bytes};

impl Session<'_, '_> {
    /// Afterwards what it read is current, and stays so.
    pub(super) fn prepare(&mut self, txn: &mut Txn) -> Result<(), Halt> {
        // Its snapshot's moment lies within its life, so it can be ordered there.
        if txn.is_ending && txn.record.usage.writes == 0 {
            return Ok(());
        }
        let touches = txn.all_touches(&self.space.shelf);
        let put_bytes = |(key, touch): &(Bytes, Touch)| match touch.write {
            Some(Write::Put { bytes }) => key.len() as u64 + bytes,
            _ => 0,
        };
        let growth: u64 = touches.iter().map(put_bytes).sum();
        if growth > 0 && self.space.head.bytes + growth > limit_bytes(&mut self.space) {
            return Err(txn::Refusal::Store(Refusal::Full).into());
        }
        let ranges = txn.ranges_read(&self.space.shelf);
        if let Some(snapshot) = txn.record.snapshot.take() {
            self.validate(snapshot, &touches, &ranges).map_err(Halt::Aborted)?;
        }
        if txn.is_ending || txn.record.mode == Mode::Pessimistic {
            // Even a key that it has locked may be held by an older one that has passed it.
            let written: Vec<_> =
                touches.into_iter().filter_map(|(key, touch)| touch.write.map(|_| key)).collect();
            self.desk
                .clear(&mut self.space.shelf, txn.record.rank, &written)
                .map_err(Halt::Blocked)?;
        } else {
            self.lock_all(txn, touches, ranges)?;
        }
        txn.record.is_prepared = true;
        Ok(())
    }

    /// Its writes share one revision.
    pub(super) fn decide(&mut self, mut txn: Txn) -> State {
        let space = &mut self.space;
        for (key, touch) in txn.all_touches(&space.shelf) {
            match txn.written(&space.shelf, touch) {
                Some(Some(value)) => space.put(key, value, 0),
                Some(None) if space.current(&key).is_some() => space.delete(key),
                _ => {}
            }
        }
        compaction::sweep(space, compaction::SWEEP_BUDGET_PER_WRITE * space.written.len() as u64);
        let state = State::Committed(txn.record.snapshot.unwrap_or(space.head.revision));
        self.desk.end(&mut space.shelf, txn, state);
        state
    }

    pub(super) fn validate(
        &mut self,
        snapshot: Revision,
        touches: &[(Bytes, Touch)],
        ranges: &[Keys],
    ) -> Result<(), Cause> {
        // From the floor on, the index still has every deletion.
        if snapshot < self.space.head.floor {
            return Err(Cause::Compacted);
        }
        if snapshot == self.space.head.revision {
            return Ok(());
        }
        let mut keys = touches.iter().filter(|(_, touch)| touch.is_read);
        let is_outdated = keys.any(|(key, _)| self.has_changed(&Keys::One(key.clone()), snapshot))
            || ranges.iter().any(|range| self.has_changed(range, snapshot));
        if is_outdated { Err(Cause::Outdated) } else { Ok(()) }
    }

    fn has_changed(&mut self, keys: &Keys, since: Revision) -> bool {
        let mut walk = Walk::new(keys, &Bytes::new());
        std::iter::from_fn(|| walk.next(&mut self.space))
            .any(|(_, latest)| latest.position.revision > since)
    }

    fn lock_all(
        &mut self,
        txn: &mut Txn,
        touches: Vec<(Bytes, Touch)>,
        ranges: Vec<Keys>,
    ) -> Result<(), Halt> {
        let read = Use::Read(Strength::Shared);
        let keys = touches.into_iter().filter_map(|(key, touch)| match touch {
            Touch { write: Some(_), .. } => Some((Keys::One(key), Use::Write)),
            Touch { is_read, .. } => is_read.then_some((Keys::One(key), read)),
        });
        for (keys, purpose) in keys.chain(ranges.into_iter().map(|keys| (keys, read))) {
            self.desk.lock(&mut self.space.shelf, txn, &keys, purpose)?;
        }
        Ok(())
    }
}
