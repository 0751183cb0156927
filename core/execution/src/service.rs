//! The interface between execution and what it runs.

use bytes::Bytes;
use troika_store::{State, Table};
use troika_wire::Order;
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::{KeyRange, Reply, Request};

const SERVICE: Table = Table(0);

/// A deterministic function of a request and the state. It keeps nothing between requests.
///
/// A request that wrote nothing may be run again, so its reply need not be saved.
pub trait Service {
    /// `depends_on` is filled in from what the transaction read.
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply;

    /// A bounded piece of housekeeping. It is called when a clock has been read, so a few times a
    /// second.
    fn tend(&self, _transaction: &mut Transaction) {}
}

/// One request's access to the state. It notes the keys read and written.
pub struct Transaction<'a> {
    state: &'a mut State,
    order: Order,
    time: UnixMs,
    pub(crate) time_was_read: bool,
    pub(crate) read: Vec<KeyRange>,
    pub(crate) written: Vec<Bytes>,
}

impl<'a> Transaction<'a> {
    pub fn new(state: &'a mut State, order: Order, time: UnixMs) -> Self {
        Self { state, order, time, time_was_read: false, read: Vec::new(), written: Vec::new() }
    }

    /// The order number of the batch that holds the request.
    pub fn order(&self) -> Order {
        self.order
    }

    /// The agreed time. No fewer than f+1 clocks have reached it, and it never goes back.
    pub fn time(&mut self) -> UnixMs {
        self.time_was_read = true;
        self.time
    }

    pub fn get(&mut self, key: Bytes) -> Option<Bytes> {
        let value = self.state.get(SERVICE, &key);
        self.read.push(KeyRange::Key(key));
        value
    }

    pub fn put(&mut self, key: Bytes, value: Bytes) {
        self.state.put(SERVICE, &key, value);
        self.written.push(key);
    }

    /// Cheaper for a large value. The key must be there.
    pub fn delete_present(&mut self, key: Bytes) {
        self.state.delete_present(SERVICE, &key);
        self.written.push(key);
    }

    pub fn delete(&mut self, key: Bytes) {
        if self.state.delete(SERVICE, &key) {
            self.written.push(key);
        }
    }
}
