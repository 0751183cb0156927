//! The operator's side of Troika.

mod authority;
mod cluster_file;
pub mod commands;
pub mod dev;
mod formation;
pub mod https;

pub use cluster_file::{ClusterFile, NodeEntry};
