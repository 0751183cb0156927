//! One request's access to the state.
//!
//! A key's first byte is its keyspace. Reads and writes here are metered, but the service itself
//! says which keys a reply depends on, and which it has written.

use std::cell::Cell;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{Keyspace, Range, Savepoint, State, Thresholds};
use troika_wire::OrderNumber;
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::KeyRange;
use troika_wire::export::{ExportCursor, ExportEntry};
use troika_wire::level::Level;
use troika_wire::term::Term;

use crate::budget::{ACCESS_WORK, RANGE_WORK, REQUEST_WORK_MAX, VISIT_WORK, WRITTEN_BYTE_WORK};
use crate::export::Exports;

/// The service's keyspaces begin here. The lower ones are execution's own.
pub const FIRST_SERVICE_KEYSPACE: u8 = 16;
/// A backup has this keyspace and the later ones.
pub const FIRST_EXPORTED_KEYSPACE: u8 = 128;

/// The replicated state that a request can change besides the service's keys.
#[derive(Default, Serialize, Deserialize)]
pub struct SystemState {
    /// A change takes effect with the next batch. It is 0 until the first config update.
    pub(crate) level: Level,
    /// The snapshots that backups in progress are reading.
    pub(crate) exports: Exports,
}

pub struct Transaction<'a> {
    state: &'a mut State,
    system_state: &'a mut SystemState,
    order: OrderNumber,
    time: UnixMs,
    visits_before: u64,
    work: Cell<u64>,
    pub(crate) work_limit: u64,
    /// Whether the service has stopped because of the limit.
    pub(crate) ran_out: Cell<bool>,
    pub(crate) level: Level,
    pub(crate) successor: Option<Term>,
    /// Whether the request changed the [`SystemState`], which counts as a write.
    pub(crate) changed_system_state: bool,
    pub(crate) time_was_read: bool,
    pub(crate) revision: Option<u64>,
    /// The cost of the whole batch so far.
    pub(crate) cost: u64,
    pub(crate) is_deferred: bool,
    pub(crate) is_unfinished: bool,
    /// Background work remains.
    pub(crate) has_backlog: bool,
    pub(crate) reading_wanted_at: Option<UnixMs>,
    pub(crate) read: Vec<KeyRange>,
    pub(crate) written: Vec<Bytes>,
    wrote_unlisted_keys: bool,
}

pub fn split(key: &[u8]) -> (Keyspace, &[u8]) {
    key.split_first().map_or((Keyspace(0), key), |(first, rest)| (Keyspace(*first), rest))
}

fn split_owned(key: &Bytes) -> (Keyspace, Bytes) {
    (split(key).0, key.slice(key.len().min(1)..))
}

impl<'a> Transaction<'a> {
    pub fn new(
        state: &'a mut State,
        system_state: &'a mut SystemState,
        order: OrderNumber,
        time: UnixMs,
    ) -> Self {
        state.release_savepoints();
        Self {
            level: system_state.level,
            visits_before: state.visits(),
            state,
            system_state,
            order,
            time,
            work: Cell::new(0),
            work_limit: REQUEST_WORK_MAX,
            ran_out: Cell::new(false),
            successor: None,
            changed_system_state: false,
            time_was_read: false,
            revision: None,
            cost: 0,
            is_deferred: false,
            is_unfinished: false,
            has_backlog: false,
            reading_wanted_at: None,
            read: Vec::new(),
            written: Vec::new(),
            wrote_unlisted_keys: false,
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

    /// `slot` says whose backup this is: one node's scheduled one, or an administrator's.
    pub fn begin_export(&mut self, slot: u8) -> Option<ExportCursor> {
        self.changed_system_state = true;
        self.system_state.exports.begin(slot, self.time, self.state)
    }

    /// Returns `None` if the export has been closed.
    pub fn export(
        &mut self,
        cursor: &ExportCursor,
    ) -> Option<(Vec<ExportEntry>, Option<ExportCursor>)> {
        let time = self.time();
        self.system_state.exports.next(cursor, time, self.state)
    }

    pub fn end_export(&mut self, cursor: &ExportCursor) {
        self.changed_system_state = true;
        self.system_state.exports.end(cursor, self.state);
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

    /// The request will be sent again to continue, so its idempotency key stays unused.
    pub fn leave_unfinished(&mut self) {
        self.is_unfinished = true;
    }

    /// Asks for the next [`crate::Service::maintain`] to come soon.
    pub fn report_backlog(&mut self) {
        self.has_backlog = true;
    }

    /// Asks for a [`crate::Service::maintain`] as soon as the nodes' clocks reach this time.
    pub fn request_clock_reading(&mut self, time: UnixMs) {
        self.reading_wanted_at = Some(self.reading_wanted_at.map_or(time, |it| it.min(time)));
    }

    /// The work so far, in the unit of `budget.rs`.
    pub fn work(&self) -> u64 {
        self.work.get() + VISIT_WORK * (self.state.visits() - self.visits_before)
    }

    pub fn add_work(&self, more: u64) {
        self.work.update(|work| work + more);
    }

    /// If this is false, the service must fail the request. Where the limit was lowered for a busy
    /// batch, the request is then undone and runs in a later batch.
    pub fn has_budget(&self) -> bool {
        self.ran_out.set(self.ran_out.get() || self.work() > self.work_limit);
        !self.ran_out.get()
    }

    pub fn depend_on(&mut self, names: KeyRange) {
        self.read.push(names);
    }

    /// Makes the request a write, and invalidates the replies that depend on this name.
    pub fn mark_written(&mut self, name: Bytes) {
        self.written.push(name);
    }

    /// For a write of more keys than can be named.
    pub fn mark_unlisted_writes(&mut self) {
        self.wrote_unlisted_keys = true;
    }

    pub fn has_unlisted_writes(&self) -> bool {
        self.wrote_unlisted_keys
    }

    /// Troxies learn the revision from the receipt, so that no cached reply has to depend on it.
    pub fn report_revision(&mut self, revision: u64) {
        self.revision = Some(revision);
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        let value = self.get_unmetered(key);
        self.add_work(ACCESS_WORK + value.as_ref().map_or(0, Bytes::len) as u64);
        value
    }

    /// For a read that only some replicas make.
    pub fn get_unmetered(&self, key: &[u8]) -> Option<Bytes> {
        let (keyspace, key) = split(key);
        self.state.get(keyspace, key)
    }

    /// A range ends with its keyspace at the latest. Its keys lack their first byte.
    pub fn range(&self, start: &[u8], end: Option<&Bytes>) -> Range<'_> {
        let (keyspace, start) = split(start);
        self.add_work(ACCESS_WORK);
        self.state.range(keyspace, start, end.map(|end| split_owned(end).1))
    }

    pub fn count(&self, start: &[u8], end: Option<&Bytes>) -> u64 {
        let (keyspace, start) = split(start);
        self.add_work(RANGE_WORK);
        self.state.count(keyspace, start, end.map(|end| split(end).1))
    }

    /// `None` deletes the key. Returns whether anything was stored or deleted.
    pub fn set(&mut self, key: &Bytes, value: Option<Bytes>) -> bool {
        let (keyspace, key) = self.begin_write(key, value.as_ref());
        let Some(value) = value else { return self.state.delete(keyspace, key) };
        self.state.put(keyspace, key, value);
        true
    }

    /// See [`State::put_new`].
    pub fn put_new(&mut self, key: &Bytes, value: Bytes) {
        let (keyspace, key) = self.begin_write(key, Some(&value));
        self.state.put_new(keyspace, key, value);
    }

    /// See [`State::delete_present`].
    pub fn delete_present(&mut self, key: &Bytes, value_bytes: usize) {
        let (keyspace, key) = self.begin_write(key, None);
        self.state.delete_present(keyspace, key, value_bytes);
    }

    pub fn delete_range(&mut self, start: &[u8], end: Option<&Bytes>) {
        let (keyspace, start) = split(start);
        self.add_work(RANGE_WORK);
        self.state.delete_range(keyspace, start, end.map(|end| split_owned(end).1));
    }

    pub fn savepoint(&self) -> Savepoint {
        self.state.savepoint()
    }

    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.state.roll_back(savepoint);
    }

    pub fn stored_bytes(&self) -> u64 {
        self.state.stored_bytes()
    }

    pub fn thresholds(&self) -> &Thresholds {
        self.state.store().thresholds()
    }

    fn begin_write(&self, key: &Bytes, value: Option<&Bytes>) -> (Keyspace, Bytes) {
        self.add_work(
            ACCESS_WORK + WRITTEN_BYTE_WORK * (key.len() + value.map_or(0, Bytes::len)) as u64,
        );
        split_owned(key)
    }
}
