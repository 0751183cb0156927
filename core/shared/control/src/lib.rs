//! What the agent and the compartments say to each other.

mod blob;
pub mod briefing;
mod clients;
mod events;
mod evidence;
pub mod letters;
pub mod messages;
mod node;
mod policy;
mod siblings;
mod status;

pub use blob::Blob;
pub use clients::{ClientLoad, Clients, RefusedCounts, ShedCounts};
pub use events::{Event, Figures, Happening, LATENCY_BOUNDS_US, Schedule, Traffic};
pub use evidence::{Collateral, Evidence, Identity, Release, SiteEvidence};
pub use letters::{LETTER_BYTES_MAX, Letter, RefusalKind};
pub use node::{Claim, Claimed, NodeInfo, Standing, claim_proof};
pub use policy::{Makeup, Policy, PolicyOrder, Tcb, TcbStatus};
pub use siblings::{Orderers, Sibling, Siblings};
pub use status::{AttestationStatus, NodeStatus};
