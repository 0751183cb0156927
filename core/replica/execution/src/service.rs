//! The interface between the execution stage and the service that it runs.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{State, Table};
use troika_wire::OrderNumber;
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::{KeyRange, Reply, Request};
use troika_wire::export::{ExportCursor, ExportEntry};
use troika_wire::level::{LEVEL, Level};
use troika_wire::term::Term;

use crate::export::Exports;

pub(crate) const SERVICE: Table = Table(0);

/// A table for the service's temporary data. Its keys appear in no receipt and no export.
#[derive(Clone, Copy)]
pub enum ScratchTable {
    /// Stays small, so that lookups are cheap.
    ShortLived = 5,
    LongLived = 6,
}

/// A deterministic function of a request and the state. It keeps nothing between requests.
///
/// A request that wrote nothing may be run again, so its reply need not be saved.
pub trait Service {
    /// The highest level that the service supports.
    fn level(&self) -> Level {
        LEVEL
    }

    /// `depends_on` is filled in from the transaction's reads. A slice of the operation keeps its
    /// whole bundle in memory, so store a copy.
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply;

    /// Does a bounded amount of background work. Called after each batch with a clock reading, so a
    /// few times per second.
    fn maintain(&self, _transaction: &mut Transaction) {}
}

/// The replicated state that a request can change besides the service's keys.
#[derive(Default, Serialize, Deserialize)]
pub struct SystemState {
    /// A change takes effect with the next batch. It is 0 until the first config update.
    pub(crate) level: Level,
    pub(crate) exports: Exports,
}

/// One request's access to the state. It records the keys that are read and written.
pub struct Transaction<'a> {
    state: &'a mut State,
    system_state: &'a mut SystemState,
    order: OrderNumber,
    time: UnixMs,
    pub(crate) level: Level,
    pub(crate) successor: Option<Term>,
    /// Whether the request changed the [`SystemState`], which counts as a write.
    pub(crate) changed_system_state: bool,
    pub(crate) time_was_read: bool,
    pub(crate) revision: Option<u64>,
    /// The cost of the whole batch so far.
    pub(crate) cost: u64,
    pub(crate) is_deferred: bool,
    pub(crate) read: Vec<KeyRange>,
    pub(crate) written: Vec<Bytes>,
}

impl<'a> Transaction<'a> {
    pub fn new(
        state: &'a mut State,
        system_state: &'a mut SystemState,
        order: OrderNumber,
        time: UnixMs,
    ) -> Self {
        Self {
            level: system_state.level,
            state,
            system_state,
            order,
            time,
            successor: None,
            changed_system_state: false,
            time_was_read: false,
            revision: None,
            cost: 0,
            is_deferred: false,
            read: Vec::new(),
            written: Vec::new(),
        }
    }

    /// The cluster's level. A service must behave byte for byte as the release of this level did.
    pub fn level(&self) -> Level {
        self.level
    }

    pub fn raise_level(&mut self, level: Level) {
        self.system_state.level = self.system_state.level.max(level);
        self.changed_system_state = true;
    }

    /// No batch after this one is executed in this term.
    pub fn end_term(&mut self, successor: Term) {
        (self.successor, self.changed_system_state) = (Some(successor), true);
    }

    pub fn begin_export(&mut self, slot: u8) -> Option<ExportCursor> {
        self.changed_system_state = true;
        self.system_state.exports.begin(slot, self.time, self.state)
    }

    /// Returns `None` if the export has been closed.
    pub fn export(
        &mut self,
        cursor: ExportCursor,
    ) -> Option<(Vec<ExportEntry>, Option<ExportCursor>)> {
        let time = self.time();
        self.system_state.exports.next(cursor, time, self.state)
    }

    pub fn end_export(&mut self, cursor: ExportCursor) {
        self.changed_system_state = true;
        self.system_state.exports.end(cursor);
    }

    /// The order number of the batch that holds the request.
    pub fn order(&self) -> OrderNumber {
        self.order
    }

    /// The agreed time. At least f+1 clocks have reached it, and it never decreases.
    pub fn time(&mut self) -> UnixMs {
        self.time_was_read = true;
        self.time
    }

    /// The agreed time, for uses that the reply does not depend on.
    pub fn peek_time(&self) -> UnixMs {
        self.time
    }

    /// For a reply whose dependencies cannot be listed as keys.
    pub fn forbid_caching(&mut self) {
        self.time_was_read = true;
    }

    /// What this batch has spent so far, in the service's own unit.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    pub fn add_cost(&mut self, cost: u64) {
        self.cost = self.cost.saturating_add(cost);
    }

    /// Makes Troxy resend the request in a later batch. The request must have written nothing.
    pub fn defer(&mut self) {
        self.is_deferred = true;
    }

    /// Writes bookkeeping data that no reply depends on. This does not make the request a write.
    pub fn put_untracked(&mut self, key: &[u8], value: Bytes) {
        self.system_state.exports.preserve(key, self.state);
        self.state.put(SERVICE, key, value);
    }

    pub fn delete_untracked(&mut self, key: &[u8]) {
        self.system_state.exports.preserve(key, self.state);
        self.state.delete(SERVICE, key);
    }

    pub fn get_scratch(&self, table: ScratchTable, key: &[u8]) -> Option<Bytes> {
        self.state.get(Table(table as u8), key)
    }

    /// `None` deletes the key. The request counts as a write only if it calls
    /// [`Self::mark_written`].
    pub fn set_scratch(&mut self, table: ScratchTable, key: &[u8], value: Option<Bytes>) {
        match value {
            Some(value) => self.state.put(Table(table as u8), key, value),
            None => _ = self.state.delete(Table(table as u8), key),
        }
    }

    pub fn get(&mut self, key: Bytes) -> Option<Bytes> {
        let value = self.state.get(SERVICE, &key);
        self.read.push(KeyRange::Key(key));
        value
    }

    /// Reads a key without recording a dependency. A service with its own data structure declares
    /// its reads and writes through [`Self::depend_on`] and [`Self::mark_written`].
    pub fn peek(&self, key: &[u8]) -> Option<Bytes> {
        self.state.get(SERVICE, key)
    }

    pub fn depend_on(&mut self, names: KeyRange) {
        self.read.push(names);
    }

    pub fn mark_written(&mut self, name: Bytes) {
        self.written.push(name);
    }

    /// Troxies learn the revision from the receipt, so that no cached reply has to depend on it.
    pub fn report_revision(&mut self, revision: u64) {
        self.revision = Some(revision);
    }

    pub fn put(&mut self, key: Bytes, value: Bytes) {
        self.system_state.exports.preserve(&key, self.state);
        self.state.put(SERVICE, &key, value);
        self.written.push(key);
    }

    /// Deletes a key that must exist, without reading its value.
    pub fn delete_present(&mut self, key: Bytes) {
        self.system_state.exports.preserve(&key, self.state);
        self.state.delete_present(SERVICE, &key);
        self.written.push(key);
    }

    pub fn delete(&mut self, key: Bytes) {
        self.system_state.exports.preserve(&key, self.state);
        if self.state.delete(SERVICE, &key) {
            self.written.push(key);
        }
    }
}
