//! What an administrator signs, and how it travels.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_platform::SigningKey;
use troika_wire::level::Level;
use troika_wire::{Digest, Epoch, NodeId, Protocol, Settings, View};

use crate::{
    AcmeOrder, Administrator, Blob, Directory, Evidence, Isolation, Mode, Policy, PublicKey,
    Recovery, Rights, Schedule, Signature, SiteCommand,
};

/// An order to start without some nodes must repeat it.
pub const RISK: &str =
    "A write that only the absent nodes and a rolled-back one hold is lost for good.";

/// An Outcome in JSON, encrypted for the sender of a letter.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SealedOutcome {
    pub sealed: Blob,
}

/// The agent's own answer, when it has none from the node.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentError {
    pub error: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SignedCommand {
    /// A Command in JSON.
    pub text: String,
    pub administrator: PublicKey,
    /// On the SHA-256 of `troika-command:` and the text.
    pub signature: Signature,
}

impl SignedCommand {
    /// `text` is a command in JSON.
    pub fn new(key: &SigningKey, text: String) -> Result<Self, troika_platform::Error> {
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// None for a node that is in no cluster.
    pub cluster: Option<Digest>,
    /// For a change: one above the status's, so it runs once, and never after a later one.
    pub serial: u64,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Action {
    /// With `fresh`, the cluster's part is voted on, and so needs a quorum.
    Status {
        fresh: bool,
    },
    /// Up to 200 entries, latest first.
    Audit {
        before: Option<u64>,
    },

    /// The node's own figures, with the samples after that number.
    Activity {
        after: u64,
    },

    /// Has the node draw a new cluster's secret, so that the administrator never knows it.
    Found(Box<ClusterSpec>),
    /// A node that the lineage names becomes a member. Any other waits for a term that names it.
    Join {
        lineage: Blob,
        addresses: Directory,
        certificate_chain_pem: Option<String>,
    },

    /// Needs no quorum. The node passes it on, and has it logged once there is one.
    SetAddresses(Directory),
    SetPolicy {
        policy: Policy,
        without_quorum: bool,
    },
    /// Without a hash, the node stops and agrees with the others on a state, which its status
    /// then proposes.
    StartWithout {
        absent: Vec<NodeId>,
        state_hash: Option<Digest>,
        risk: String,
    },
    /// With whatever release its agent is set to run now.
    Restart,
    /// Lets the node's appliance take the update whose root file system has this SHA-256.
    Update {
        root: Digest,
    },
    /// Has every node suspect that view's leader, so that the next one leads.
    Depose {
        epoch: Epoch,
        view: View,
    },

    /// Adds one, or replaces the one of that name.
    SetAdministrator(Administrator),
    RemoveAdministrator(String),
    SetRecovery(Recovery),
    /// Asks every node for its list of administrators. A key that has lost its rights by one of the
    /// last three commands has lost them for good only once none is unconfirmed.
    ConfirmAdministrators,
    /// Begins a new term, which always has a new secret.
    Reshape {
        term: u64,
        nodes: Vec<PublicKey>,
        pillars: u8,
        owner_token: Option<Digest>,
    },
    RaiseLevel(Level),

    /// Makes a key, and answers with a certificate request for it.
    RequestCertificate {
        names: Vec<String>,
    },
    /// Without a key, it is for the last one requested or the one in use.
    ImportCertificate {
        chain_pem: String,
        key_pem: Option<String>,
        /// Even if browsers cannot use it, or it lacks a name of the certificate in use.
        #[serde(default)]
        force: bool,
    },
    /// The same from files as they are: PEM, DER or PKCS #12, with or without a key, in any order.
    ImportCertificateFiles {
        files: Vec<Blob>,
        password: Option<String>,
        #[serde(default)]
        force: bool,
    },
    /// None turns it off. The account is kept.
    SetAcme(Option<AcmeOrder>),

    Site(SiteCommand),

    Backup,
    SetSchedule(Option<Schedule>),
    /// Each piece is a list of entries, numbered from `first`. With none it only asks what is next.
    Restore {
        first: u64,
        pieces: Vec<Blob>,
    },
    FinishRestore {
        pieces: u64,
        possessions: Blob,
        /// Otherwise etcd's revision leaps above all that clients have seen, and its history is compacted.
        #[serde(default)]
        keep_revision: bool,
    },
}

impl Action {
    pub fn rights_needed(&self) -> Rights {
        match self {
            Self::Status { .. }
            | Self::Audit { .. }
            | Self::Activity { .. }
            | Self::ConfirmAdministrators => Rights::ReadOnly,
            Self::Site(command) if command.only_reads() => Rights::ReadOnly,
            _ => Rights::Admin,
        }
    }
}

/// A cluster to be. Whoever signs it is its first administrator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSpec {
    pub administrator_name: String,
    pub mode: Mode,
    #[serde(default)]
    pub protocol: Protocol,
    pub isolation: Isolation,
    pub policy: Policy,
    /// A member's position is its node id.
    pub members: Vec<Evidence>,
    pub addresses: Directory,
    /// The usual ones, if there are none.
    pub settings: Option<Settings>,
    /// SHA-256 of the owner's token, which may do everything to the sites.
    pub owner_token: Digest,
    /// From a backup's preface. The cluster then serves nothing until it is restored.
    pub inheritance: Option<Blob>,
}
