//! The interface between execution and what it runs.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{State, Table};
use troika_wire::OrderNumber;
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::{KeyRange, Reply, Request};
use troika_wire::export::{Cursor, Entry};
use troika_wire::level::{LEVEL, Level};
use troika_wire::term::Term;

use crate::export::Exports;

pub(crate) const SERVICE: Table = Table(0);

/// A table for the service's work in progress. No receipt lists its keys, and no export has them.
#[derive(Clone, Copy)]
pub enum Side {
    /// It stays small, so that its keys are cheap to reach.
    Brief = 5,
    Lasting = 6,
}

/// A deterministic function of a request and the state. It keeps nothing between requests.
///
/// A request that wrote nothing may be run again, so its reply need not be saved.
pub trait Service {
    /// The highest that it can run at.
    fn level(&self) -> Level {
        LEVEL
    }

    /// `depends_on` is filled in from what the transaction read. A slice of the operation keeps its
    /// whole bundle in memory, so store a copy.
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply;

    /// A bounded piece of housekeeping. It is called when a clock has been read, so a few times a
    /// second.
    fn tend(&self, _transaction: &mut Transaction) {}
}

/// What a request can change besides keys. It is part of the state.
#[derive(Default, Serialize, Deserialize)]
pub struct SystemState {
    /// It takes effect with the next batch. Until it is first raised, it counts as 1.
    pub(crate) level: Level,
    pub(crate) exports: Exports,
}

/// One request's access to the state. It notes the keys read and written.
pub struct Transaction<'a> {
    state: &'a mut State,
    regime: &'a mut SystemState,
    order: OrderNumber,
    time: UnixMs,
    pub(crate) level: Level,
    pub(crate) successor: Option<Term>,
    /// It changed the regime, and so counts as a write.
    pub(crate) has_ruled: bool,
    pub(crate) time_was_read: bool,
    pub(crate) revision: Option<u64>,
    /// By the whole batch so far.
    pub(crate) effort: u64,
    pub(crate) is_put_off: bool,
    pub(crate) read: Vec<KeyRange>,
    pub(crate) written: Vec<Bytes>,
}

impl<'a> Transaction<'a> {
    pub fn new(
        state: &'a mut State,
        regime: &'a mut SystemState,
        order: OrderNumber,
        time: UnixMs,
    ) -> Self {
        Self {
            level: regime.level,
            state,
            regime,
            order,
            time,
            successor: None,
            has_ruled: false,
            time_was_read: false,
            revision: None,
            effort: 0,
            is_put_off: false,
            read: Vec::new(),
            written: Vec::new(),
        }
    }

    /// A service behaves as the release of this level did, byte for byte.
    pub fn level(&self) -> Level {
        self.level.max(1)
    }

    pub fn raise_level(&mut self, level: Level) {
        (self.regime.level, self.has_ruled) = (self.regime.level.max(level), true);
    }

    /// No batch after this one is executed in this term.
    pub fn end_term(&mut self, successor: Term) {
        (self.successor, self.has_ruled) = (Some(successor), true);
    }

    pub fn begin_export(&mut self, slot: u8) -> Option<Cursor> {
        self.has_ruled = true;
        self.regime.exports.begin(slot, self.time, self.state)
    }

    /// Nothing if that export has been dropped.
    pub fn export(&mut self, cursor: Cursor) -> Option<(Vec<Entry>, Option<Cursor>)> {
        let time = self.time();
        self.regime.exports.next(cursor, time, self.state)
    }

    pub fn end_export(&mut self, cursor: Cursor) {
        self.has_ruled = true;
        self.regime.exports.end(cursor);
    }

    /// The order number of the batch that holds the request.
    pub fn order(&self) -> OrderNumber {
        self.order
    }

    /// The agreed time. No fewer than f+1 clocks have reached it, and it never goes back.
    pub fn time(&mut self) -> UnixMs {
        self.time_was_read = true;
        self.time
    }

    /// The same, for what the reply does not depend on.
    pub fn peek_time(&self) -> UnixMs {
        self.time
    }

    /// For a reply that depends on more than it can name.
    pub fn forbid_caching(&mut self) {
        self.time_was_read = true;
    }

    /// What this batch has spent so far, in the service's own unit.
    pub fn effort(&self) -> u64 {
        self.effort
    }

    pub fn add_effort(&mut self, effort: u64) {
        self.effort = self.effort.saturating_add(effort);
    }

    /// Has Troxy send the request again, for a later batch. It must have written nothing.
    pub fn put_off(&mut self) {
        self.is_put_off = true;
    }

    /// Bookkeeping that no reply depends on. It does not make the request a write.
    pub fn put_aside(&mut self, key: &[u8], value: Bytes) {
        self.regime.exports.preserve(key, self.state);
        self.state.put(SERVICE, key, value);
    }

    pub fn delete_aside(&mut self, key: &[u8]) {
        self.regime.exports.preserve(key, self.state);
        self.state.delete(SERVICE, key);
    }

    pub fn peek_side(&self, side: Side, key: &[u8]) -> Option<Bytes> {
        self.state.get(Table(side as u8), key)
    }

    /// No value deletes the key. Only an announcement makes this a write.
    pub fn set_side(&mut self, side: Side, key: &[u8], value: Option<Bytes>) {
        match value {
            Some(value) => self.state.put(Table(side as u8), key, value),
            None => _ = self.state.delete(Table(side as u8), key),
        }
    }

    pub fn get(&mut self, key: Bytes) -> Option<Bytes> {
        let value = self.state.get(SERVICE, &key);
        self.read.push(KeyRange::Key(key));
        value
    }

    /// The reply does not depend on it. For a service with a structure of its own, which says
    /// through [`Self::depend_on`] and [`Self::announce`] what it has read and written.
    pub fn peek(&self, key: &[u8]) -> Option<Bytes> {
        self.state.get(SERVICE, key)
    }

    pub fn depend_on(&mut self, names: KeyRange) {
        self.read.push(names);
    }

    pub fn announce(&mut self, name: Bytes) {
        self.written.push(name);
    }

    /// Troxies learn it from the receipt, so that no cached reply has to depend on it.
    pub fn announce_revision(&mut self, revision: u64) {
        self.revision = Some(revision);
    }

    pub fn put(&mut self, key: Bytes, value: Bytes) {
        self.regime.exports.preserve(&key, self.state);
        self.state.put(SERVICE, &key, value);
        self.written.push(key);
    }

    /// Cheaper for a large value. The key must be there.
    pub fn delete_present(&mut self, key: Bytes) {
        self.regime.exports.preserve(&key, self.state);
        self.state.delete_present(SERVICE, &key);
        self.written.push(key);
    }

    pub fn delete(&mut self, key: Bytes) {
        self.regime.exports.preserve(&key, self.state);
        if self.state.delete(SERVICE, &key) {
            self.written.push(key);
        }
    }
}
