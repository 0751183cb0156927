//! The replicated state: a map in memory with an incremental digest, free snapshots, and a
//! transfer that moves only what differs.

mod node;
mod state;
mod transfer;

pub use state::{State, Table};
pub use transfer::{Piece, Place, Transfer};
