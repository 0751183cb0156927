//! What the agent and the compartments say to each other.

mod blob;
mod clients;
mod compartments;
mod events;
mod evidence;
pub mod messages;
mod node;
mod policy;
pub mod sealed_command;
pub mod start_config;
mod status;

pub use blob::Blob;
pub use clients::{ClientLoad, Clients, RefusedCounts, ShedCounts};
pub use compartments::{CompartmentIdentity, Compartments, OrderingCompartments};
pub use events::{Event, EventKind, LATENCY_BOUNDS_US, Metrics, Schedule, Traffic};
pub use evidence::{Collateral, Evidence, Identity, Release, SiteEvidence};
pub use node::{Claim, Claimed, MembershipState, NodeInfo, claim_proof};
pub use policy::{AttestationClaims, Policy, PolicyOrder, Tcb, TcbStatus};
pub use sealed_command::{CommandErrorKind, SEALED_COMMAND_BYTES_MAX, SealedCommand};
pub use status::{AttestationStatus, NodeStatus};
