//! The admin service, which executes administrators' signed commands. It checks each signature
//! against the voted cluster config; the replicas only store the result.
//!
//! The service is a stage (`stage.rs`). Only `driver/` calls the gateway, the agent, the network
//! and the clock. It runs in the trusted compartment and is trusted to fail only by crashing. Start
//! with `commands.rs`, then `service.rs`.

mod acme;
mod audit;
mod authorization;
mod backups;
mod changes;
mod commands;
mod driver;
mod messages;
mod migration;
mod service;
mod site_commands;
mod stage;
mod terms;
#[cfg(test)]
mod tests;
mod tls;
pub mod unsealing;

pub use authorization::signers_of;
pub use driver::{AdminDriver, AgentRequestQueue, AgentRequestSender, Gossip};
pub use messages::{AdminInput, AdminOutput, Completion, GatewayRequest, PendingResult, ReplyTo};
use service::AdminService;
pub use stage::AdminStage;
pub use troika_gateway::GatewayUpdate;

type Result<T, E = troika_api::CommandError> = std::result::Result<T, E>;
