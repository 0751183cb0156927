//! Starts real clusters for tests and benchmarks.

mod cluster;
mod sandbox;

pub use cluster::Cluster;
pub use sandbox::{Sandbox, built, children, eventually, is_running, peak_memory_mib, stat};
