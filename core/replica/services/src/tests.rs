//! What the services' tests share.

use troika_execution::Side;
use troika_store::{State, Table};

/// How many keys the services have in the state.
pub fn slots(state: &State) -> usize {
    let mut slots = 0;
    for table in [0, Side::Brief as u8, Side::Lasting as u8] {
        state.scan(Table(table), None, |_, _| {
            slots += 1;
            true
        });
    }
    slots
}
