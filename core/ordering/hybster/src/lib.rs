//! Hybster (Behl, Distler and Kapitza, EuroSys 2017): 2f+1 replicas agree on an order in two
//! phases, because a trusted counter stops a faulty one from equivocating.
//!
//! A replica is a row of [`HybsterLane`]s that share nothing. Each holds a pillar, which votes on
//! its share of the order numbers. The first also holds the coordinator, which batches bundles,
//! moves the window and decides when to change view. docs/protocol.md gives the argument.

mod audit;
mod coordinator;
mod internal;
mod lane;
pub mod messages;
mod pillar;
pub mod roles;
mod scrutiny;
pub mod statements;
pub mod view_change;

pub use audit::audit;
pub use internal::Sibling;
pub use lane::HybsterLane;
