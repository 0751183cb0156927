//! A deterministic simulator. One seed gives a cluster's configuration, its clients and its
//! faults; the production stages run in it unchanged, and checkers that know none of their
//! insides judge the run.

mod agenda;
mod ambush;
pub mod checkers;
mod clients;
mod compartments;
mod dealing;
mod disk;
pub mod forger;
mod gag;
mod hosts;
mod network;
mod node;
mod pages;
mod run;
mod storm;
mod takeover;
mod terms;
pub mod traitor;
mod watching;
mod wiretap;
mod witness;
mod world;

pub use network::Weather;
pub use node::Port;
pub use run::{Coverage, Failure, run_seed};
pub use takeover::{Mischief, Takeover};
pub use terms::Change;
pub use wiretap::Wiretap;
pub use world::World;

pub type Rng = rand_chacha::ChaCha8Rng;
