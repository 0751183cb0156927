//! Replies that continue when a key that they depend on is written. They wait on voted receipts, so
//! waiting costs nothing and no replica can hide a write.

use std::collections::BTreeMap;

use troika_wire::envelope::KeyRange;
use troika_wire::receipt::WrittenKeys;

use crate::dependents::Dependents;
use crate::messages::{Out, Output, Ticket};

/// Every clock reading is ordered. After this many of them without a voted receipt, all waiters are
/// woken, so that they retry and find out that this node is cut off.
const READINGS_WITHOUT_RECEIPT_MAX: u32 = 3;

#[derive(Default)]
pub struct Waiters {
    by_ticket: BTreeMap<Ticket, Vec<KeyRange>>,
    dependents: Dependents<Ticket>,
    revision: u64,
    readings_without_receipt: u32,
}

impl Waiters {
    /// The caller must know that no batch since the reply has written to `keys`.
    pub fn add(&mut self, ticket: Ticket, keys: Vec<KeyRange>) {
        self.dependents.add(ticket, &keys);
        self.by_ticket.insert(ticket, keys);
    }

    pub fn on_written(&mut self, written: &WrittenKeys, out: &mut Out) {
        self.readings_without_receipt = 0;
        let Some(keys) = written.keys() else { return self.reset(out) };
        if !self.dependents.is_empty() {
            for key in keys {
                self.dependents.find(key).into_iter().for_each(|ticket| self.wake(ticket, out));
            }
        }
        if let WrittenKeys::Revised(_, revision) = *written {
            self.revision = revision;
            out.output(Output::Revision(revision));
        }
    }

    /// Whether no receipt has reached a quorum since the last clock reading.
    pub fn is_stalled(&self) -> bool {
        self.readings_without_receipt > 0
    }

    pub fn count_clock_reading(&mut self, out: &mut Out) {
        self.readings_without_receipt = self.readings_without_receipt.saturating_add(1);
        if self.readings_without_receipt > READINGS_WITHOUT_RECEIPT_MAX {
            self.wake_all(out);
        }
    }

    pub fn wake(&mut self, ticket: Ticket, out: &mut Out) {
        if let Some(keys) = self.by_ticket.remove(&ticket) {
            self.dependents.remove(ticket, &keys);
            out.output(Output::Woken(ticket, self.revision));
        }
    }

    /// For writes that are not known. They may have lowered the revision, as an aborted import does.
    pub fn reset(&mut self, out: &mut Out) {
        self.wake_all(out);
        self.revision = 0;
        out.output(Output::Revision(0));
    }

    fn wake_all(&mut self, out: &mut Out) {
        while let Some((&ticket, _)) = self.by_ticket.first_key_value() {
            self.wake(ticket, out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watcher_skips_no_revision_after_the_revision_may_have_fallen() {
        let (mut waiters, out) = (Waiters::default(), &mut Out::default());
        waiters.on_written(&WrittenKeys::Revised(Vec::new(), 900), out);
        waiters.on_written(&WrittenKeys::Any, out);
        waiters.add(1, vec![KeyRange::Key("a".into())]);
        out.outputs.clear();
        waiters.on_written(&WrittenKeys::Revised(vec!["a".into()], 2), out);
        assert!(matches!(out.outputs[..], [Output::Woken(1, 0), Output::Revision(2)]));
    }
}
