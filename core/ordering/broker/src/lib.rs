//! SplitBFT's broker. It routes messages, gathers signatures into quorums, keeps the batches,
//! owns the timers and sends again what was lost.
//!
//! It holds no key and reads no request. A faulty one can stop its own node, and nothing else.

mod ballots;
mod broker;
mod candidacy;
mod lane;
mod log;
pub mod messages;

pub use lane::BrokerLane;
