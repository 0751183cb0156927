//! Replies that go on when something that they depend on is written. They wait on voted receipts,
//! so they cost nothing meanwhile, and no replica can hide a write from them.

use std::collections::BTreeMap;

use troika_wire::envelope::KeyRange;
use troika_wire::receipt::Written;

use crate::dependents::Dependents;
use crate::messages::{Out, Output, Ticket};

/// Each reading of a clock is ordered. Where none is for so long, those who wait must ask again,
/// and so learn that this node is cut off.
const SILENT_TICKS_MAX: u32 = 3;

#[derive(Default)]
pub struct Waiters {
    by_ticket: BTreeMap<Ticket, Vec<KeyRange>>,
    dependents: Dependents<Ticket>,
    revision: u64,
    silent_ticks: u32,
}

impl Waiters {
    /// Every batch since the reply must be known to have spared `keys`.
    pub fn begin(&mut self, ticket: Ticket, keys: Vec<KeyRange>) {
        self.dependents.add(ticket, &keys);
        self.by_ticket.insert(ticket, keys);
    }

    pub fn hear(&mut self, written: &Written, out: &mut Out) {
        self.silent_ticks = 0;
        let Some(keys) = written.keys() else { return self.wake_all(out) };
        if !self.dependents.is_empty() {
            for key in keys {
                self.dependents.of(key).into_iter().for_each(|ticket| self.wake(ticket, out));
            }
        }
        if let Written::Revised(_, revision) = *written {
            self.revision = revision;
            out.output(Output::Revision(revision));
        }
    }

    /// No receipt has won a vote since the last tick.
    pub fn is_silent(&self) -> bool {
        self.silent_ticks > 0
    }

    pub fn tick(&mut self, out: &mut Out) {
        self.silent_ticks = self.silent_ticks.saturating_add(1);
        if self.silent_ticks > SILENT_TICKS_MAX {
            self.wake_all(out);
        }
    }

    pub fn wake(&mut self, ticket: Ticket, out: &mut Out) {
        if let Some(keys) = self.by_ticket.remove(&ticket) {
            self.dependents.remove(ticket, &keys);
            out.output(Output::Woken(ticket, self.revision));
        }
    }

    pub fn wake_all(&mut self, out: &mut Out) {
        while let Some((&ticket, _)) = self.by_ticket.first_key_value() {
            self.wake(ticket, out);
        }
    }
}
