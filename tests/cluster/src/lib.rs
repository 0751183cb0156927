//! Starts real clusters for tests and benchmarks. This is test code and is not shipped. Read
//! `cluster.rs` first, and then `fleet.rs`. The tests themselves are in `tests/cluster/`.

mod altered;
mod cluster;
pub mod fleet;
mod memory_cap;
pub mod mock_sgx;
mod sandbox;

pub use altered::{ROLES, alter, run_altered};
pub use cluster::Cluster;
pub use sandbox::{
    Sandbox, binary_path, children, compartment_pid, eventually, is_running, memory_kib,
    peak_memory_mib, stat,
};
