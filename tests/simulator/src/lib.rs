//! A deterministic simulator, used only for testing. A seed determines a cluster's configuration,
//! clients and faults. The production stages run unchanged, and black-box checkers verify the run.
//!
//! Start reading at `run/mod.rs`, then `world.rs`.

mod admin;
mod attacker;
pub mod byzantine;
pub mod checkers;
mod clients;
mod compartments;
mod delayed_partition;
mod disk;
mod event_queue;
mod faults;
mod hosts;
mod kv_clients;
mod mute;
mod network;
mod node;
mod observer;
mod pages;
mod run;
mod terms;
mod traffic_recorder;
mod transactions;
pub mod trinx_driver;
mod world;

pub use attacker::{Attacker, BrokerFaults};
pub use network::NetworkConditions;
pub use node::StagePort;
pub use run::{Coverage, SeedFailure, run_seed};
pub use terms::TermChange;
pub use traffic_recorder::TrafficRecorder;
pub use world::World;

pub type Rng = rand_chacha::ChaCha8Rng;
