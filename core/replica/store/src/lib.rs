//! The replicated state: a map with an incremental digest and cheap snapshots, stored mostly in a
//! database, and a state transfer that sends only differences. It is part of the replica, so it
//! sees the data but is not trusted for integrity. Start with `state.rs`.

mod cache;
mod database;
mod node;
mod recovered;
mod state;
mod store;
mod transfer;

pub use database::{Database, MemoryDatabase, StoreError};
pub use recovered::RecoveredState;
pub use state::{State, Table};
pub use store::Store;
pub use transfer::{NodePath, StateChunk, StateTransfer};
