//! The operator's side of Troika.

mod admin_client;
mod administration;
pub mod agent;
mod attest;
mod authority;
mod backup_file;
pub mod cli;
mod cluster_file;
pub mod commands;
mod console;
pub mod dev;
mod doctor;
mod enclave_flags;
mod formation;
mod key_files;
mod setting;
mod shares;
mod vm;

pub use cluster_file::{ClusterFile, NodeEntry};
pub use enclave_flags::EnclaveFlags;
