//! The operator's side of Troika.

mod attest;
mod authority;
pub mod cli;
mod cluster_file;
pub mod commands;
pub mod dev;
mod doctor;
mod enclave_flags;
mod formation;

pub use cluster_file::{ClusterFile, NodeEntry};
pub use enclave_flags::EnclaveFlags;
