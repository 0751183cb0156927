//! Exports a consistent snapshot of the service's keys while writes continue.
//!
//! Once an export has begun, the first write to a key copies its old value to the export's table.
//! This is all replicated state, so each chunk is voted on like any reply, and an export survives
//! the loss of a replica.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{State, Table};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::export::{EXPORT_SLOTS, ExportCursor, ExportEntry, ExportStage};

use crate::service::SERVICE;

const FIRST_TABLE: u8 = 8;
const CHUNK_BYTES: usize = 256 * 1024;
/// The cost of visiting a key, besides its bytes.
const KEY_BYTES: usize = 64;
const IDLE_MS_MAX: UnixMs = 5 * 60 * 1000;
const AGE_MS_MAX: UnixMs = 24 * 60 * 60 * 1000;
const SWEEP_BYTES_MAX: usize = 16 * 1024 * 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct Exports {
    last_id: u64,
    slots: Vec<Export>,
}

#[derive(Serialize, Deserialize)]
struct Export {
    slot: u8,
    id: u64,
    began: UnixMs,
    last_used: UnixMs,
    /// Once this is false, the table only awaits deletion.
    is_open: bool,
}

/// The value that a key had when the export began.
type Preserved = Option<Bytes>;

impl Export {
    fn table(&self) -> Table {
        Table(FIRST_TABLE + self.slot)
    }

    fn has_preserved(&self, key: &[u8], state: &State) -> bool {
        state.get(self.table(), key).is_some()
    }
}

impl Exports {
    /// Closes the slot's previous export, and returns `None` until its table has been deleted.
    pub fn begin(&mut self, slot: u8, time: UnixMs, state: &mut State) -> Option<ExportCursor> {
        self.slots.iter_mut().filter(|it| it.slot == slot).for_each(|it| it.is_open = false);
        self.maintain(time, state);
        if slot >= EXPORT_SLOTS || self.slots.iter().any(|export| export.slot == slot) {
            return None;
        }
        self.last_id += 1;
        let id = self.last_id;
        self.slots.push(Export { slot, id, began: time, last_used: time, is_open: true });
        Some(ExportCursor { slot, id, stage: ExportStage::Untouched, after: None })
    }

    pub fn end(&mut self, cursor: ExportCursor) {
        self.find_open(cursor).into_iter().for_each(|export| export.is_open = false);
    }

    pub fn preserve(&self, key: &[u8], state: &mut State) {
        for export in self.slots.iter().filter(|export| export.is_open) {
            if !export.has_preserved(key, state) {
                let preserved: Preserved = state.get(SERVICE, key);
                state.put(export.table(), key, encode(&preserved).into());
            }
        }
    }

    /// A key that is written between the two stages is returned twice, with the same value.
    pub fn next(
        &mut self,
        cursor: ExportCursor,
        time: UnixMs,
        state: &State,
    ) -> Option<(Vec<ExportEntry>, Option<ExportCursor>)> {
        let export = self.find_open(cursor)?;
        export.last_used = time;
        let is_first_stage = cursor.stage == ExportStage::Untouched;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let table = if is_first_stage { SERVICE } else { export.table() };
        let after = state.scan(table, cursor.after, |key, row| {
            bytes += KEY_BYTES + key.len() + row.len();
            let value = match is_first_stage {
                true => Some(row).filter(|_| !export.has_preserved(&key, state)),
                false => decode::<Preserved>(&row).ok().flatten(),
            };
            entries.extend(value.map(|value| ExportEntry { key, value, continues: false }));
            bytes < CHUNK_BYTES
        });
        let stage = if after.is_some() { cursor.stage } else { ExportStage::Overwritten };
        let has_more = after.is_some() || is_first_stage;
        Some((entries, has_more.then_some(ExportCursor { stage, after, ..cursor })))
    }

    /// Closes abandoned exports, and deletes part of the tables of closed ones.
    pub fn maintain(&mut self, time: UnixMs, state: &mut State) {
        self.slots.retain_mut(|export| {
            export.is_open &=
                time - export.last_used < IDLE_MS_MAX && time - export.began < AGE_MS_MAX;
            if export.is_open {
                return true;
            }
            let (mut keys, mut bytes) = (Vec::new(), 0);
            let rest = state.scan(export.table(), None, |key, row| {
                bytes += 16 * KEY_BYTES + row.len();
                keys.push(key);
                bytes < SWEEP_BYTES_MAX
            });
            keys.iter().for_each(|key| state.delete_present(export.table(), key));
            rest.is_some()
        });
    }

    fn find_open(&mut self, cursor: ExportCursor) -> Option<&mut Export> {
        self.slots.iter_mut().find(|export| export.id == cursor.id && export.is_open)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::{SystemState, Transaction};

    type Model = BTreeMap<Bytes, Bytes>;

    fn write(transaction: &mut Transaction, model: &mut Model, (key, value): (u8, Option<u8>)) {
        let key = Bytes::from(vec![key]);
        match value.map(|byte| Bytes::from(vec![byte; 40_000])) {
            Some(value) => {
                model.insert(key.clone(), value.clone());
                transaction.put(key, value);
            }
            None => {
                model.remove(&key);
                transaction.delete(key);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn an_export_is_a_consistent_snapshot_and_is_cleaned_up(
            writes in proptest::collection::vec((0u8..50, any::<Option<u8>>()), 150),
        ) {
            let (mut state, mut system_state) = (State::in_memory().unwrap(), SystemState::default());
            let (mut writes, mut model) = (writes.into_iter(), Model::new());
            let mut transaction = Transaction::new(&mut state, &mut system_state, 1, 0);
            let replaced = transaction.begin_export(3).unwrap();
            writes.by_ref().take(60).for_each(|one| write(&mut transaction, &mut model, one));

            let (expected, mut exported) = (model.clone(), Model::new());
            let mut next = transaction.begin_export(3);
            prop_assert!(transaction.export(replaced).is_none());
            while let Some(cursor) = next {
                writes.by_ref().take(9).for_each(|one| write(&mut transaction, &mut model, one));
                let entries;
                (entries, next) = transaction.export(cursor).unwrap();
                exported.extend(entries.into_iter().map(|entry| (entry.key, entry.value)));
            }
            prop_assert!(exported == expected);

            system_state.exports.maintain(IDLE_MS_MAX, &mut state);
            let mut plain = State::in_memory().unwrap();
            model.into_iter().for_each(|(key, value)| plain.put(SERVICE, &key, value));
            prop_assert_eq!((state.digest(), system_state.exports.slots.len()), (plain.digest(), 0));
        }
    }
}
