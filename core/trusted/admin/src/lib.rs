//! Carries out administrators' commands. It is part of the trusted side: it checks each signature
//! against a government that was voted on, and the replicas only keep what it decides.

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

pub use agent_requests::{Counter, Errands};
pub use gossip::Gossip;
pub use service::AdminService;
