//! The results that a node returns for commands.

use serde::{Deserialize, Serialize};
use troika_wire::level::Level;
use troika_wire::{Digest, NodeId, Protocol, Settings};

use crate::{
    AccessConfig, Acme, AcmeAccount, Activity, Blob, CertificateSummary, CommandErrorKind,
    NodeStatus, PublicKey, Schedule, SiteCommandResult,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum CommandResult {
    Done,
    Status(Box<Overview>),
    Audit(Vec<AuditEntry>),
    Activity(Box<Activity>),
    Site(SiteCommandResult),
    /// The new cluster's configuration history.
    #[serde(rename = "founded")]
    Bootstrapped(Blob),
    CertificateRequest {
        pem: String,
    },
    /// The backup must be downloaded from this node within five minutes.
    Backup {
        ticket: String,
        /// The digest of the file's header, so that an older backup cannot be substituted.
        header: Digest,
    },
    /// The update must be uploaded to this node within an hour.
    Update {
        ticket: String,
    },
    Restoring {
        next: u64,
    },
    /// The nodes that do not report the current list of administrators.
    Unconfirmed(Vec<NodeId>),
    /// From `/api/sessions`.
    Session {
        ticket: String,
    },
    /// From `/api/logs`, the oldest line first.
    Logs(Vec<String>),
    Refused(CommandError),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[error("{reason}")]
pub struct CommandError {
    pub kind: CommandErrorKind,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Overview {
    /// Both fields are null unless the node is a cluster member.
    pub node: Option<NodeStatus>,
    pub cluster: Option<ClusterStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ClusterStatus {
    pub id: Digest,
    /// The serial of the latest command.
    pub serial: u64,
    pub term: u64,
    /// Node keys, indexed by node id.
    pub nodes: Vec<PublicKey>,
    #[serde(default)]
    pub protocol: Protocol,
    pub settings: Settings,
    pub level: Level,
    /// The SHA-256 of the owner's token.
    pub owner_token: Digest,
    #[serde(rename = "statutes")]
    pub access: AccessConfig,
    /// The backup that the cluster is being restored from.
    pub restoring: Option<Digest>,
    pub certificate: Option<CertificateSummary>,
    pub acme: Option<Acme>,
    /// Set once the authority has created the account. It is kept while ACME is off.
    pub acme_account: Option<AcmeAccount>,
    /// Why the last attempt to get a certificate failed.
    pub acme_failure: Option<String>,
    pub schedule: Option<Schedule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AuditEntry {
    /// Counts from 1.
    pub number: u64,
    /// RFC 3339, by the cluster's agreed time.
    pub time: String,
    pub by: String,
    pub what: String,
    /// The digest that was signed.
    pub command: Option<Digest>,
    pub outcome: AuditOutcome,
    /// Why the command was refused.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum AuditOutcome {
    Done,
    Refused,
    /// The command ran outside the replicated state, as a restart does, or under release 0.1.0.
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
