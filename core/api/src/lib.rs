//! Commands and status, as the agent, the command line and the console see them.

pub mod briefing;
mod clients;
mod command;
mod compartment;
pub mod control;
mod evidence;
mod policy;
pub mod site;
mod status;

pub use clients::Clients;
pub use command::{Charter, Command, CommandResult, SignedCommand, WrappedSecret};
pub use compartment::{Enclave, Isolation, Mode, Role};
pub use evidence::{Collateral, Evidence, Identity, PublicKey, Sibling, Signature, SiteEvidence};
pub use policy::{Makeup, Policy, PolicyOrder, Tcb, TcbStatus};
pub use status::{AttestationStatus, NodeStatus};

/// `GET` gives the node's [`Evidence`].
pub const EVIDENCE_ROUTE: &str = "/api/evidence";
/// `POST` takes a [`SignedCommand`] and gives a [`CommandResult`].
pub const COMMANDS_ROUTE: &str = "/api/commands";
