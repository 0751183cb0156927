//! Hybster (Behl, Distler and Kapitza, EuroSys 2017): 2f+1 replicas agree on an order in two
//! phases, because a trusted counter stops a faulty replica from equivocating.
//!
//! A replica has several ordering threads, or lanes ([`HybsterLane`]), that share no state. Each
//! holds a pillar, which votes on its share of the order numbers. The first also holds the
//! coordinator, which batches bundles, advances the window and decides when to change view.
//!
//! This code is untrusted: up to f replicas may be faulty. Start reading at `pillar/ordering.rs`.
//! docs/internals/protocol.md explains why the protocol is safe.

mod coordinator;
mod internal;
mod lane;
pub mod messages;
mod pillar;
pub mod statements;
mod stored_proofs;
mod validation;
pub mod view_change;

pub use internal::LaneMessage;
pub use lane::HybsterLane;
pub use stored_proofs::audit;
