//! What a node answers to a command.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_wire::level::Level;
use troika_wire::{Digest, NodeId, Protocol, Settings};

use crate::{
    AccessConfig, Acme, AcmeAccount, Activity, Blob, CertificateSummary, CommandErrorKind,
    NodeStatus, PublicKey, Schedule, SiteOutcome,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CommandResult {
    Done,
    Status(Box<Overview>),
    Audit(Vec<AuditEntry>),
    Activity(Box<Activity>),
    Site(SiteOutcome),
    /// The lineage.
    Founded(Blob),
    CertificateRequest {
        pem: String,
    },
    /// To be fetched from this node within five minutes.
    Backup {
        ticket: String,
        /// The digest of the file's header, so that no older backup can pass for this one.
        header: Digest,
    },
    /// To be sent to this node within an hour.
    Update {
        ticket: String,
    },
    Restoring {
        next: u64,
    },
    /// The nodes that do not show the administrators that are in force.
    Unconfirmed(Vec<NodeId>),
    /// From `/api/sessions`.
    Session {
        ticket: String,
    },
    /// From `/api/logs`, the oldest line first.
    Logs(Vec<String>),
    Refused(CommandError),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CommandError {
    pub kind: CommandErrorKind,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// Both are a member's only.
    pub node: Option<NodeStatus>,
    pub cluster: Option<ClusterStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    pub id: Digest,
    /// Of the latest command.
    pub serial: u64,
    pub term: u64,
    /// By node id.
    pub nodes: Vec<PublicKey>,
    #[serde(default)]
    pub protocol: Protocol,
    pub settings: Settings,
    pub level: Level,
    /// Its SHA-256.
    pub owner_token: Digest,
    pub statutes: AccessConfig,
    /// The backup that it is being restored from.
    pub restoring: Option<Digest>,
    pub certificate: Option<CertificateSummary>,
    pub acme: Option<Acme>,
    /// Once the authority has named it. It stays while ACME is off.
    pub acme_account: Option<AcmeAccount>,
    /// Why the last attempt gave no certificate.
    pub acme_failure: Option<String>,
    pub schedule: Option<Schedule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// From 1.
    pub number: u64,
    /// RFC 3339, by the agreed time.
    pub time: String,
    pub by: String,
    pub what: String,
    /// The digest that was signed.
    pub command: Option<Digest>,
    pub outcome: AuditOutcome,
    /// For a refusal.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AuditOutcome {
    Done,
    Refused,
    /// It was carried out outside the replicated state, such as a restart, or by release 0.1.0.
    Unknown,
}

impl CommandError {
    pub fn new(kind: CommandErrorKind, reason: impl ToString) -> Self {
        Self { kind, reason: reason.to_string() }
    }

    pub fn invalid(reason: impl ToString) -> Self {
        Self::new(CommandErrorKind::Invalid, reason)
    }

    pub fn forbidden(reason: impl ToString) -> Self {
        Self::new(CommandErrorKind::Forbidden, reason)
    }

    pub fn unavailable(reason: impl ToString) -> Self {
        Self::new(CommandErrorKind::Unavailable, reason)
    }
}

impl std::fmt::Display for CommandError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.reason.fmt(formatter)
    }
}

impl std::error::Error for CommandError {}
