//! The public JSON API: commands and status, as the agent, the command line and the console see
//! them. The trusted part parses these types from untrusted input. Read `command.rs` first.

mod access;
mod activity;
mod app_command;
pub mod backup;
mod command;
mod command_result;
mod config_history;
mod console;
mod key_command;
pub mod site;
mod site_command;
pub mod txn;

pub use access::{
    AccessConfig, Acme, AcmeAccount, AcmeCommand, AddressBook, Addresses, AdminRights,
    Administrator, CertificateSummary, KeyOrigin, RecoveryConfig, Versioned,
};
pub use activity::{Activity, ActivitySample};
pub use app_command::{AppCommand, AppCommandResult, AppLogLine};
pub use command::{
    AdminAction, AdminCommand, AgentError, ClusterSpec, RISK, SealedResult, SignedCommand,
};
pub use command_result::{
    AuditEntry, AuditOutcome, ClusterStatus, CommandError, CommandResult, Overview,
};
pub use config_history::{ConfigHistory, Genesis};
pub use console::{Appraisal, AppraisalRequest, ConsoleSession};
pub use key_command::{KeyCommand, KeyEntry, KeyListing};
pub use site_command::{
    DraftUpload, FolderEntry, PageChunk, SiteCommand, SiteCommandResult, TransactionCommand,
};
// These are public JSON too. They are defined in lower crates, for programs that link no service.
pub use troika_control::{
    ActivePolicy, AttestationClaims, AttestationStatus, Blob, Claim, Claimed, ClientLoad,
    ClientSettings, Collateral, CommandErrorKind, CompartmentIdentity, Compartments, DiskSpace,
    EtcdMetrics, EventKind, Evidence, LATENCY_BOUNDS_US, MembershipState, MethodMetrics, Metrics,
    NodeEvent, NodeIdentity, NodeInfo, NodeStatus, OrderingCompartments, Policy, RefusedCounts,
    Release, SEALED_COMMAND_BYTES_MAX, Schedule, SealedCommand, ShedCounts, SiteEvidence,
    StorageStatus, Tcb, TcbStatus, Traffic, claim_proof,
};
pub use troika_platform::{CompartmentRole, Enclave, Isolation, Mode, SealingLevel};
pub use troika_wire::epoch::Signature;
pub use troika_wire::term::PublicKey;

/// The agent's routes. Its OpenAPI description documents each.
pub mod routes {
    pub const NODE: &str = "/api/node";
    pub const EVIDENCE: &str = "/api/evidence";
    pub const CLAIM: &str = "/api/claim";
    pub const COMMANDS: &str = "/api/commands";
    pub const EVENTS: &str = "/api/events";
    pub const LOGS: &str = "/api/logs";
    pub const SESSIONS: &str = "/api/sessions";
    pub const APPRAISALS: &str = "/api/appraisals";
    /// Followed by another node's console address, and then one of these routes.
    pub const RELAY: &str = "/api/relay/";
    /// Followed by a ticket.
    pub const BACKUPS: &str = "/api/backups/";
    pub const MACHINE: &str = "/api/machine";
    /// Followed by a ticket.
    pub const UPDATES: &str = "/api/updates/";
    pub const OPENAPI: &str = "/api/openapi.json";
    pub const METRICS: &str = "/metrics";
}
