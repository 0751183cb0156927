//! Commands and status, as the agent, the command line and the console see them.

mod access;
mod activity;
mod app_command;
pub mod backup;
mod command;
mod config_history;
mod console;
mod key_command;
mod outcome;
pub mod site;
mod site_command;
pub mod txn;

pub use access::{
    AccessConfig, Acme, AcmeAccount, AcmeOrder, Addresses, Administrator, CertificateSummary,
    Directory, KeyOrigin, Recovery, Rights, Versioned,
};
pub use activity::{Activity, Sample};
pub use app_command::{AppCommand, AppLogLine, AppOutcome};
pub use command::{Action, AgentError, ClusterSpec, Command, RISK, SealedOutcome, SignedCommand};
pub use config_history::{ConfigHistory, Genesis};
pub use console::{Appraisal, Candidate, Session};
pub use key_command::{KeyCommand, KeyEntry, KeyListing};
pub use outcome::{AuditEntry, AuditOutcome, ClusterStatus, CommandError, CommandResult, Overview};
pub use site_command::{
    DraftUpload, FolderEntry, PageChunk, SiteCommand, SiteOutcome, TransactionCommand,
};
// These are public JSON too. They are defined further down, for the programs that link no service.
pub use troika_control::{
    AttestationClaims, AttestationStatus, Blob, Claim, Claimed, ClientLoad, Clients, Collateral,
    CommandErrorKind, CompartmentIdentity, Compartments, Event, EventKind, Evidence, Identity,
    LATENCY_BOUNDS_US, MembershipState, Metrics, NodeInfo, NodeStatus, OrderingCompartments,
    Policy, PolicyOrder, RefusedCounts, Release, SEALED_COMMAND_BYTES_MAX, Schedule, SealedCommand,
    ShedCounts, SiteEvidence, Tcb, TcbStatus, Traffic, claim_proof,
};
pub use troika_platform::{Enclave, Isolation, Mode, Role, SealingLevel};
pub use troika_wire::epoch::Signature;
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
