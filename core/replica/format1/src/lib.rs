//! Converts the node data that release 0.1.0 stored, in format 1. This crate is part of the
//! replica, so it sees the data but is not trusted for integrity. Start with `conversion.rs`.
//!
//! The nodes saved different checkpoints, and a store's digest depends on its history. So all nodes
//! convert the newest of those checkpoints, and fetch the rows of it that they lack. Then each
//! replays its log as after any restart, and the cold start compares their digests.

mod conversion;
mod database;
mod import;
mod serving;

pub use conversion::Conversion;
pub use database::Format1Database;
pub use serving::ServingRows;

type Out = troika_wire::stage::Effects<troika_execution::PeerMessage, troika_execution::Output>;
