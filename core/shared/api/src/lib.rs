//! Commands and status, as the agent, the command line and the console see them.

mod activity;
mod app_command;
pub mod backup;
mod blob;
pub mod briefing;
mod clients;
mod command;
mod compartment;
mod console;
pub mod control;
mod events;
mod evidence;
mod government;
mod key_command;
mod lineage;
mod node;
mod outcome;
mod policy;
mod siblings;
pub mod site;
mod site_command;
mod status;
pub mod txn;

pub use activity::{Activity, Sample};
pub use app_command::{AppCommand, AppLogLine, AppOutcome};
pub use blob::Blob;
pub use clients::{ClientLoad, Clients, RefusedCounts, ShedCounts};
pub use command::{
    Action, Command, Draft, Failure, LETTER_BYTES_MAX, Letter, RISK, SealedOutcome, SignedCommand,
};
pub use compartment::{Enclave, Isolation, Mode, Role};
pub use console::{Appraisal, Candidate, Session};
pub use events::{Event, Figures, Happening, LATENCY_BOUNDS_US, Traffic};
pub use evidence::{
    Collateral, Evidence, Identity, Release, SealingLevel, Signature, SiteEvidence,
};
pub use government::{
    Acme, AcmeAccount, AcmeOrder, Addresses, Administrator, CertificateSummary, Dated, Directory,
    KeyOrigin, Recovery, Rights, Schedule, Statutes,
};
pub use key_command::{KeyCommand, KeyEntry, KeyListing};
pub use lineage::{Charter, Lineage};
pub use node::{Claim, Claimed, NodeInfo, Standing, claim_proof};
pub use outcome::{
    AuditEntry, AuditOutcome, ClusterStatus, Outcome, Overview, Refusal, RefusalKind,
};
pub use policy::{Makeup, Policy, PolicyOrder, Tcb, TcbStatus};
pub use siblings::{Orderers, Sibling, Siblings};
pub use site_command::{Filling, FolderEntry, Piece, SiteCommand, SiteOutcome, TransactionCommand};
pub use status::{AttestationStatus, NodeStatus};
pub use troika_wire::term::PublicKey;

/// The agent's. Its OpenAPI description says what each does.
pub mod routes {
    pub const NODE: &str = "/api/node";
    pub const EVIDENCE: &str = "/api/evidence";
    pub const CLAIM: &str = "/api/claim";
    pub const COMMANDS: &str = "/api/commands";
    pub const EVENTS: &str = "/api/events";
    pub const LOGS: &str = "/api/logs";
    pub const SESSIONS: &str = "/api/sessions";
    pub const APPRAISALS: &str = "/api/appraisals";
    /// Another node's console address follows, and then one of these routes.
    pub const RELAY: &str = "/api/relay/";
    /// A ticket follows.
    pub const BACKUPS: &str = "/api/backups/";
    pub const MACHINE: &str = "/api/machine";
    /// A ticket follows.
    pub const UPDATES: &str = "/api/updates/";
    pub const OPENAPI: &str = "/api/openapi.json";
    pub const METRICS: &str = "/metrics";
}

/// Under this name a node's HTTPS endpoint shows a certificate that is signed by its node key.
pub const NODE_SERVER_NAME: &str = "node.troika.invalid";
