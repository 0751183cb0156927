//! The commands that an administrator signs, and their signed form.

use serde::{Deserialize, Serialize};
use troika_platform::SigningKey;
use troika_wire::level::Level;
use troika_wire::{Digest, Epoch, NodeId, Protocol, Settings, View};

use crate::{
    AcmeCommand, AddressBook, AdminRights, Administrator, Blob, Evidence, Isolation, Mode, Policy,
    PublicKey, RecoveryConfig, Schedule, Signature, SiteCommand,
};

/// A command to start without some nodes must repeat this text.
pub const RISK: &str =
    "A write that only the absent nodes and a rolled-back one hold is lost for good.";

/// A CommandResult in JSON, encrypted for the sender of the sealed command.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SealedResult {
    pub sealed: Blob,
}

/// An error from the agent itself, sent when the node gave no result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AgentError {
    pub error: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SignedCommand {
    /// An AdminCommand in JSON.
    pub text: String,
    pub administrator: PublicKey,
    /// The signature on the SHA-256 of `troika-command:` followed by the text.
    pub signature: Signature,
}

impl SignedCommand {
    /// `text` is a command in JSON.
    pub fn new(key: &SigningKey, text: String) -> Result<Self, troika_platform::PlatformError> {
        let signature = key.sign(Self::digest_of(&text))?;
        Ok(Self { text, administrator: key.public()?, signature })
    }

    pub fn digest_of(text: &str) -> Digest {
        Digest::of_bytes(&[b"troika-command:", text.as_bytes()].concat())
    }

    pub fn digest(&self) -> Digest {
        Self::digest_of(&self.text)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct AdminCommand {
    /// The cluster's id. Null for a node that is in no cluster.
    pub cluster: Option<Digest>,
    /// For a change, the serial in the status plus one, so it runs once and never after a later
    /// one.
    pub serial: u64,
    pub action: AdminAction,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum AdminAction {
    /// With `fresh`, the cluster status is voted on, which needs a quorum.
    Status {
        fresh: bool,
    },
    /// Up to 200 entries, latest first.
    Audit {
        before: Option<u64>,
    },

    /// The node's own metrics, with the samples numbered above `after`.
    Activity {
        after: u64,
    },

    /// Bootstraps a cluster. The node generates its secret, so the administrator never knows it.
    #[serde(rename = "found")]
    Bootstrap(Box<ClusterSpec>),
    /// A node named in the configuration history (`lineage`) becomes a member. Any other node waits
    /// for a configuration that names it.
    Join {
        #[serde(rename = "lineage")]
        history: Blob,
        addresses: AddressBook,
        certificate_chain_pem: Option<String>,
    },

    /// Needs no quorum. The node forwards the command, and logs it once there is a quorum.
    SetAddresses(AddressBook),
    SetPolicy {
        policy: Policy,
        without_quorum: bool,
    },
    /// Starts the cluster without the absent nodes. Without `state_hash`, the node stops and agrees
    /// with the others on a state, which its status then shows as a proposal.
    StartWithout {
        absent: Vec<NodeId>,
        state_hash: Option<Digest>,
        risk: String,
    },
    /// Restarts the node with the release that its agent is now set to run.
    Restart,
    /// Allows the node's appliance to install the update whose root file system has this SHA-256.
    Update {
        root: Digest,
    },
    /// Transfers leadership: every node suspects this view's leader, so the next node leads.
    #[serde(rename = "depose")]
    TransferLeadership {
        epoch: Epoch,
        view: View,
    },

    /// Adds an administrator, or replaces the one with the same name.
    SetAdministrator(Administrator),
    RemoveAdministrator(String),
    SetRecovery(RecoveryConfig),
    /// Checks every node's list of administrators. A key revoked by one of the last three commands
    /// is permanently revoked only once no node is unconfirmed.
    ConfirmAdministrators,
    /// Reconfigures the cluster. This begins a new term (a numbered configuration) with a new
    /// secret.
    #[serde(rename = "reshape")]
    Reconfigure {
        term: u64,
        nodes: Vec<PublicKey>,
        pillars: u8,
        owner_token: Option<Digest>,
    },
    RaiseLevel(Level),

    /// Generates a key, and returns a certificate request for it.
    RequestCertificate {
        names: Vec<String>,
    },
    /// Without `key_pem`, the certificate must match the last requested key or the key in use.
    ImportCertificate {
        chain_pem: String,
        key_pem: Option<String>,
        /// Import it even if browsers cannot use it, or it lacks a name of the current certificate.
        #[serde(default)]
        force: bool,
    },
    /// Null turns ACME off. The account is kept.
    SetAcme(Option<AcmeCommand>),

    Site(SiteCommand),

    Backup,
    SetSchedule(Option<Schedule>),
    /// Each piece is a list of entries, numbered from `first`. An empty list only returns the next
    /// number.
    Restore {
        first: u64,
        pieces: Vec<Blob>,
    },
    FinishRestore {
        pieces: u64,
        #[serde(rename = "possessions")]
        tls_and_backup: Blob,
        /// If false, etcd's revision jumps above any that clients have seen, and its history is
        /// compacted.
        #[serde(default)]
        keep_revision: bool,
    },
}

impl AdminAction {
    pub fn rights_needed(&self) -> AdminRights {
        match self {
            Self::Status { .. }
            | Self::Audit { .. }
            | Self::Activity { .. }
            | Self::ConfirmAdministrators => AdminRights::ReadOnly,
            Self::Site(command) if command.is_read_only() => AdminRights::ReadOnly,
            _ => AdminRights::Admin,
        }
    }
}

/// The specification of a new cluster. Whoever signs it is the first administrator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ClusterSpec {
    pub administrator_name: String,
    pub mode: Mode,
    #[serde(default)]
    pub protocol: Protocol,
    pub isolation: Isolation,
    pub policy: Policy,
    /// A member's position is its node id.
    pub members: Vec<Evidence>,
    pub addresses: AddressBook,
    /// Null selects the defaults.
    pub settings: Option<Settings>,
    /// SHA-256 of the owner's token, which has full access to the sites.
    pub owner_token: Digest,
    /// The restore keys from a backup. The cluster then serves nothing until it is restored.
    #[serde(rename = "inheritance")]
    pub restore_keys: Option<Blob>,
}
