//! The execution stage. It runs committed batches through a [`Service`] in order, each bundle
//! once, and lets their receipts out when they are on disk. It also carries the node from epoch
//! to epoch and through restarts. It knows neither the ordering protocol nor the service.

mod catch_up;
mod durability;
mod executor;
mod export;
mod machine;
mod messages;
mod recent_replies;
mod roll_call;
mod service;
mod snapshots;

pub use executor::{Executor, Origin};
pub use messages::{Input, LogJob, Output, PeerMessage, Restart, Save};
pub use service::{Service, Side, SystemState, Transaction};
