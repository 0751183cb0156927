//! What the agent and a compartment say over the compartment's standard input and output, one JSON
//! value to a line. The compartment exits when its input ends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use troika_platform::sealing::Sealed;
use troika_platform::{HostSecrets, Mode, Platform, Role};
use troika_wire::Digest;
use troika_wire::term::PublicKey;

use crate::{
    Blob, Clients, Collateral, CommandErrorKind, EventKind, Metrics, NodeInfo, SealedCommand,
};

/// The first line. The compartment with the node's keys answers with [`Reply::Node`], perhaps after
/// a [`Reply::Summons`], and any other with [`Reply::Listening`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub role: Role,
    pub mode: Mode,
    /// The node's folder, as the compartment sees it.
    pub dir: PathBuf,
    pub https: SocketAddr,
    pub clients: Clients,
    pub peer: SocketAddr,
    /// For a peer's address in the cluster, the one that this node is to dial.
    pub detours: BTreeMap<String, String>,
    /// Claims a node that is unclaimed.
    pub administrator: Option<PublicKey>,
    /// For the trusted part: the loopback port of its replica.
    pub replica_port: Option<u16>,
    pub host_secrets: Option<HostSecrets>,
    /// SplitBFT's broker has no enclave to vouch for it. This keeps others on the host off its ducts.
    #[serde(default)]
    pub broker_secret: [u8; 32],
    pub sealed: Option<Sealed>,
}

/// A test may open another platform than the launch names.
pub type OpenPlatform = fn(&Launch) -> Result<Arc<dyn Platform>, troika_platform::Error>;

impl Launch {
    pub fn open_platform(&self) -> Result<Arc<dyn Platform>, troika_platform::Error> {
        troika_platform::open(self.mode, self.role, self.host_secrets)
    }
}

/// The line that answers a [`Reply::Summons`]: where each takes ducts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OrderingPorts {
    pub preparation: u16,
    pub confirmation: u16,
    pub broker: u16,
}

/// Every later line from the agent.
#[derive(Clone, Serialize, Deserialize)]
pub enum AgentMessage {
    /// Gets the [`CompartmentMessage::Reply`] of that number. The launch's is 0.
    Request(u64, Box<Request>),
    /// The outcome of [`CompartmentMessage::SyncFolders`] or [`CompartmentMessage::TryDisk`].
    Synced(Result<(), String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Describe,
    /// The agent has checked the claim code.
    Claim(PublicKey),
    /// With a secret, the command is not carried out, and only shows who is to have that.
    SealedCommand(SealedCommand, Option<AgentSecret>),
    /// For the node's own quote, or why the agent could get none.
    Collateral(Result<Collateral, String>),
    Metrics,
    /// The answer to an ACME challenge, by its token.
    Challenge(String),
    ScheduledBackup,
    /// The next bytes of the backup with this ticket.
    BackupBytes(String),
}

/// What the agent gives only to an administrator.
#[derive(Clone, Serialize, Deserialize)]
pub enum AgentSecret {
    Ticket(String),
    Logs(Vec<String>),
}

/// Every line from the compartment.
#[derive(Clone, Serialize, Deserialize)]
pub enum CompartmentMessage {
    Reply(u64, Box<Result<Reply, String>>),
    /// To be stored before any later reply is passed on.
    Store(Sealed),
    /// New files are to last. Inside Occlum, syncing a folder does nothing.
    SyncFolders,
    /// The agent is to write so many bytes, and say why it cannot. Occlum hides a disk's errors.
    TryDisk(usize),
    /// The node is to be started again, as a new incarnation.
    Restart,
    /// An administrator has ordered that update, and has that ticket.
    Update {
        ticket: String,
        root: Digest,
    },
    Event(EventKind),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Reply {
    Listening {
        port: u16,
    },
    Node(Box<NodeInfo>),
    /// The agent is to start SplitBFT's other programs. Only the sealed state says who needs them.
    Summons,
    /// An encrypted outcome, and the kind of refusal that it is.
    SealedCommand(Blob, Option<CommandErrorKind>),
    /// What is wrong with the collateral that the node has now.
    Collateral {
        alarm: Option<String>,
    },
    Metrics(Box<Metrics>),
    Text(String),
    BackupBytes {
        bytes: Blob,
        are_last: bool,
    },
}
