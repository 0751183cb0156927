//! What the services' tests share.

use troika_store::{State, Table};

/// How many keys the services have in the state.
pub fn slots(state: &State) -> usize {
    let mut slots = 0;
    state.scan(Table(0), None, |_, _| {
        slots += 1;
        true
    });
    slots
}
