//! The interface between the execution stage and the service that it runs.

use troika_wire::envelope::{Reply, Request};
use troika_wire::level::{LEVEL, Level};

use crate::Transaction;

/// A deterministic function of a request and the state. It keeps nothing between requests.
///
/// A request that wrote nothing may be run again, so its reply need not be saved.
pub trait Service {
    /// The highest level that the service supports.
    fn level(&self) -> Level {
        LEVEL
    }

    /// `depends_on` is filled in from the transaction's reads.
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply;

    /// Does a bounded amount of background work. Called after each batch with a clock reading, so a
    /// few times per second.
    fn maintain(&self, _transaction: &mut Transaction) {}
}
