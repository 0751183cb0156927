//! The operator's side of Troika: the subcommands of `troika`.
//!
//! It runs on the operator's machine, holds the administrator's key, and so is trusted to change
//! the cluster. It does not trust the nodes' agents. Start with `cli.rs`, and then read
//! `admin_client.rs`.

mod admin_client;
mod administration;
pub mod agent;
mod attest;
mod authority;
mod backup_file;
mod certificate_bundle;
pub mod cli;
mod cluster_file;
mod commands;
mod console;
mod context;
pub mod dev;
mod doctor;
mod enclave_flags;
mod key_files;
mod membership;
mod output;
mod shares;
#[cfg(test)]
mod vectors;
mod vm;

use admin_client::{AdminClient, MemberStatus, error_kind, is_rejected};
use agent::AgentClient;
pub use cluster_file::{ClusterFile, NodeEntry};
use context::CliContext;
pub use enclave_flags::EnclaveFlags;
use output::{date, print_line, print_note, table};
