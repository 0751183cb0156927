//! The admin service, which executes administrators' signed commands. It checks each signature
//! against the voted cluster config; the replicas only store the result.
//!
//! It runs in the trusted compartment and is trusted to fail only by crashing. Start with
//! `commands.rs`, then `service.rs`.

mod acme;
mod agent_requests;
mod audit;
mod authorization;
mod backups;
mod changes;
mod commands;
mod event_recorder;
mod gossip;
mod migration;
mod service;
mod site_commands;
mod terms;
mod tls;
pub mod unsealing;

pub use agent_requests::{AgentRequestQueue, AgentRequestSender};
pub use gossip::Gossip;
pub use service::AdminService;
