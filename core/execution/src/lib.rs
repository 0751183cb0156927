//! The execution stage. It runs committed batches through a [`Service`] in order, each bundle
//! once, and yields receipts and checkpoints. It knows neither the protocol nor the service.

mod catch_up;
mod executor;
mod machine;
mod messages;
mod recent_replies;
mod service;
mod snapshots;

pub use executor::Executor;
pub use messages::{Input, Output, TransferMessage};
pub use service::{Service, Transaction};
