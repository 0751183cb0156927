//! The replicated state: an ordered map that may far exceed memory, with an incremental digest,
//! cheap snapshots, and a state transfer that sends only differences.
//!
//! Each keyspace is a log-structured merge tree, whose runs are immutable Merkle B+ trees. Every
//! replica seals and merges at the same points, so all have the same blocks. This crate is part of
//! the replica: it sees the data but is not trusted for integrity. Start with `state.rs`.

mod block;
mod builder;
mod cursor;
mod database;
mod filter;
mod range;
mod recovered;
mod run;
mod snapshot;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod thresholds;
mod transfer;
mod tree;

pub use block::{BlockId, RowId};
pub use database::{Commit, Database, Lifetime, MemoryDatabase, StoreError};
pub use range::{Range, Row};
pub use recovered::RecoveredState;
pub use snapshot::{Snapshot, is_of_format_1};
pub use state::{Keyspace, Savepoint, State};
pub use store::{Salvage, Store, lock};
pub use thresholds::Thresholds;
pub use transfer::StateTransfer;
