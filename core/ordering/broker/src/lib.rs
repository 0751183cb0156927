//! SplitBFT's broker. It routes messages, collects signatures into quorums, stores batches, runs
//! the timers and retransmits lost messages.
//!
//! The broker is untrusted: it holds no signing key and cannot read requests, so a faulty broker
//! can only stop its own node. Start reading at `broker/mod.rs`.

mod broker;
mod lane;
mod log;
pub mod messages;
mod view_change_collector;
mod votes;

pub use lane::BrokerLane;
