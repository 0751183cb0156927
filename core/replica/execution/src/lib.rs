//! The execution stage. It runs committed batches through a [`Service`] in order, each bundle once,
//! and releases their receipts when they are on disk. It also handles epoch changes and restarts.
//! It is independent of the ordering protocol and of the service.
//!
//! It is part of the replica, so it sees the data, and f instances may be faulty. Start with
//! `executor/mod.rs`; `service.rs` and `transaction.rs` are the interface for services.

mod budget;
mod catch_up;
mod durability;
mod executor;
mod export;
mod heartbeats;
mod machine;
mod messages;
mod recent_replies;
mod service;
mod snapshots;
mod transaction;

pub use executor::{Executor, ExecutorInit};
pub use machine::import_format_1;
pub use messages::{Input, LogJob, Output, PeerMessage, RestartReason, SaveJob, UpgradeMessage};
pub use service::Service;
pub use transaction::{FIRST_EXPORTED_KEYSPACE, FIRST_SERVICE_KEYSPACE, SystemState, Transaction};
