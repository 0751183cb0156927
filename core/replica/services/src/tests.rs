//! Helpers for the services' tests.

use troika_execution::ScratchTable;
use troika_store::{State, Table};

/// How many keys the services have in the state.
pub fn key_count(state: &State) -> usize {
    let mut key_count = 0;
    for table in [0, ScratchTable::ShortLived as u8, ScratchTable::LongLived as u8] {
        state.scan(Table(table), None, |_, _| {
            key_count += 1;
            true
        });
    }
    key_count
}
