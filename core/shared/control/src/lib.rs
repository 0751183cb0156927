//! The messages between the agent and the compartments. The agent is untrusted, so compartments
//! validate everything that it sends. Read `messages.rs` first.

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
pub use clients::{ClientLoad, ClientSettings, RefusedCounts, ShedCounts};
pub use compartments::{CompartmentIdentity, Compartments, OrderingCompartments};
pub use events::{
    EtcdMetrics, EventKind, LATENCY_BOUNDS_US, MethodMetrics, Metrics, NodeEvent, Schedule, Traffic,
};
pub use evidence::{Collateral, Evidence, NodeIdentity, Release, SiteEvidence};
pub use node::{Claim, Claimed, MembershipState, NodeInfo, claim_proof};
pub use policy::{ActivePolicy, AttestationClaims, Policy, Tcb, TcbStatus};
pub use sealed_command::{CommandErrorKind, SEALED_COMMAND_BYTES_MAX, SealedCommand};
pub use status::{AttestationStatus, DiskSpace, NodeStatus, StorageStatus};
