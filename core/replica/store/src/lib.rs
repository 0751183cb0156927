//! The replicated state: a map with an incremental digest and free snapshots, most of which rests
//! in a database, and a transfer that moves only what differs.

mod cache;
mod database;
mod node;
mod recovered;
mod state;
mod store;
mod transfer;

pub use database::{Database, MemoryDatabase, StoreError};
pub use recovered::Recovered;
pub use state::{State, Table};
pub use store::Store;
pub use transfer::{Piece, Place, Transfer};
