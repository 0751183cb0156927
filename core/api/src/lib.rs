//! Commands and status, as the agent, the command line and the console see them.

mod clients;
mod command;
pub mod control;
mod evidence;
pub mod site;
mod status;

pub use clients::Clients;

pub use command::{Charter, Command, CommandResult, SignedCommand, WrappedSecret};
pub use evidence::{Evidence, Identity, Mode, PublicKey, Signature};
pub use status::NodeStatus;

/// `GET` gives the node's [`Evidence`].
pub const EVIDENCE_ROUTE: &str = "/api/evidence";
/// `POST` takes a [`SignedCommand`] and gives a [`CommandResult`].
pub const COMMANDS_ROUTE: &str = "/api/commands";
