//! Bootstraps a cluster and changes its membership. Any step can be interrupted and run again.

mod bootstrap;
mod joining;
mod reconfigure;
mod spec;

pub use self::bootstrap::{bootstrap, create};
pub use self::joining::{JoiningNode, address_book, connect_and_claim, join_all_nodes};
pub use self::reconfigure::{Reconfiguration, update_addresses};
pub use self::spec::{NodeSpec, SpecFile};
