//! Carries out administrators' commands. It is part of the trusted side: it checks each signature
//! against a government that was voted on, and the replicas only keep what it decides.

mod acme;
mod audit;
mod authorization;
mod backups;
mod changes;
mod chronicle;
mod commands;
mod errands;
mod migration;
mod news;
mod office;
pub mod reception;
mod site_commands;
mod terms;
mod tls;

pub use errands::{Counter, Errands};
pub use news::News;
pub use office::Office;
