//! Exports a consistent snapshot of the service's keys while writes continue.
//!
//! The snapshot is part of the replicated state, so each chunk is voted on like any reply, and an
//! export survives the loss of a replica.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{Keyspace, State};
use troika_wire::bundle::UnixMs;
use troika_wire::export::{EXPORT_SLOTS, ExportCursor, ExportEntry};

use crate::transaction::{FIRST_EXPORTED_KEYSPACE, split};

const CHUNK_BYTES: usize = 256 * 1024;
/// The size of an entry, besides its key and value.
const ENTRY_BYTES: usize = 8;
const IDLE_MS_MAX: UnixMs = 5 * 60 * 1000;
const AGE_MS_MAX: UnixMs = 24 * 60 * 60 * 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct Exports {
    last_id: u64,
    by_slot: BTreeMap<u8, Export>,
}

#[derive(Serialize, Deserialize)]
struct Export {
    id: u64,
    began: UnixMs,
    last_used: UnixMs,
}

impl Exports {
    /// Replaces the slot's previous export.
    pub fn begin(&mut self, slot: u8, time: UnixMs, state: &mut State) -> Option<ExportCursor> {
        (slot < EXPORT_SLOTS).then_some(())?;
        self.last_id += 1;
        self.by_slot.insert(slot, Export { id: self.last_id, began: time, last_used: time });
        state.retain(slot, Keyspace(FIRST_EXPORTED_KEYSPACE));
        Some(ExportCursor { slot, id: self.last_id, next_key: Bytes::new() })
    }

    pub fn end(&mut self, cursor: &ExportCursor, state: &mut State) {
        if self.find(cursor).is_some() {
            self.by_slot.remove(&cursor.slot);
            state.release_retained(cursor.slot);
        }
    }

    pub fn next(
        &mut self,
        cursor: &ExportCursor,
        time: UnixMs,
        state: &State,
    ) -> Option<(Vec<ExportEntry>, Option<ExportCursor>)> {
        self.find(cursor)?.last_used = time;
        let (first, start) = split(&cursor.next_key);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for (Keyspace(keyspace), rows) in state.retained(cursor.slot, first, start) {
            for row in rows {
                let key = Bytes::from([&[keyspace], &row.key[..]].concat());
                if bytes >= CHUNK_BYTES {
                    return Some((entries, Some(ExportCursor { next_key: key, ..*cursor })));
                }
                bytes += ENTRY_BYTES + key.len() + row.value_bytes();
                entries.push(ExportEntry { key, value: row.value(), continues: false });
            }
        }
        Some((entries, None))
    }

    pub fn end_abandoned(&mut self, time: UnixMs, state: &mut State) {
        let is_abandoned = |_: &u8, it: &mut Export| {
            time - it.last_used >= IDLE_MS_MAX || time - it.began >= AGE_MS_MAX
        };
        self.by_slot
            .extract_if(.., is_abandoned)
            .for_each(|(slot, _)| state.release_retained(slot));
    }

    fn find(&mut self, cursor: &ExportCursor) -> Option<&mut Export> {
        self.by_slot.get_mut(&cursor.slot).filter(|export| export.id == cursor.id)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use troika_store::Thresholds;

    use super::*;
    use crate::{SystemState, Transaction};

    type Model = BTreeMap<Bytes, Bytes>;

    fn write(transaction: &mut Transaction, model: &mut Model, (key, value): (u8, Option<u8>)) {
        let key = Bytes::from(vec![FIRST_EXPORTED_KEYSPACE - 1 + key % 4, key]);
        let value = value.map(|byte| Bytes::from(vec![byte; 40_000]));
        transaction.set(&key, value.clone());
        match value.filter(|_| key[0] >= FIRST_EXPORTED_KEYSPACE) {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn an_export_is_a_consistent_snapshot_and_is_cleaned_up(
            writes in proptest::collection::vec((0u8..50, any::<Option<u8>>()), 150),
        ) {
            let (mut state, mut system_state) = (State::in_memory(Thresholds::TINY).unwrap(), SystemState::default());
            let (mut writes, mut model) = (writes.into_iter(), Model::new());
            let mut transaction = Transaction::new(&mut state, &mut system_state, 1, 0);
            let replaced = transaction.begin_export(3).unwrap();
            writes.by_ref().take(60).for_each(|one| write(&mut transaction, &mut model, one));

            let (expected, mut exported) = (Vec::from_iter(model.clone()), Vec::new());
            let mut next = transaction.begin_export(3);
            prop_assert!(transaction.export(&replaced).is_none());
            while let Some(cursor) = next {
                writes.by_ref().take(9).for_each(|one| write(&mut transaction, &mut model, one));
                let entries;
                (entries, next) = transaction.export(&cursor).unwrap();
                exported.extend(entries.into_iter().map(|entry| (entry.key, entry.value)));
            }
            prop_assert!(exported == expected);

            system_state.exports.end_abandoned(IDLE_MS_MAX, &mut state);
            prop_assert_eq!((state.retained(3, Keyspace(0), &[]).count(), system_state.exports.by_slot.len()), (0, 0));
        }
    }
}
