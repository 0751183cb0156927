//! The messages between the agent and a compartment, one JSON value per line on the compartment's
//! standard input and output. The compartment exits when its input ends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use troika_platform::sealing::Sealed;
use troika_platform::{CompartmentRole, HostSecrets, Mode, Platform};
use troika_wire::Digest;
use troika_wire::term::PublicKey;

use crate::{
    Blob, ClientSettings, Collateral, CommandErrorKind, DiskSpace, EventKind, Metrics, NodeInfo,
    SealedCommand,
};

/// The agent's first line. The compartment with the node's keys replies with [`CompartmentReply::Node`],
/// possibly after [`CompartmentReply::StartOrdering`]. Any other compartment replies with [`CompartmentReply::Listening`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub role: CompartmentRole,
    pub mode: Mode,
    /// The node's folder, as the compartment sees it.
    pub dir: PathBuf,
    pub https: SocketAddr,
    pub etcd: Option<SocketAddr>,
    pub clients: ClientSettings,
    pub peer: SocketAddr,
    /// Maps a peer's address in the cluster configuration to the address that this node dials.
    pub detours: BTreeMap<String, String>,
    /// The administrator who claims the node, if it is unclaimed.
    pub administrator: Option<PublicKey>,
    /// For the trusted part: the loopback port of its replica.
    pub replica_port: Option<u16>,
    pub host_secrets: Option<HostSecrets>,
    /// SplitBFT's broker has no enclave to attest it. This secret keeps other processes on the host
    /// off its channels.
    pub broker_secret: [u8; 32],
    pub sealed: Option<Sealed>,
}

/// Lets a test open a different platform than the launch names.
pub type OpenPlatform = fn(&Launch) -> Result<Arc<dyn Platform>, troika_platform::PlatformError>;

impl Launch {
    pub fn open_platform(&self) -> Result<Arc<dyn Platform>, troika_platform::PlatformError> {
        troika_platform::open(self.mode, self.role, self.host_secrets)
    }
}

/// The agent's response to [`CompartmentReply::StartOrdering`]: the ports that accept local channels.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OrderingPorts {
    pub preparation: u16,
    pub confirmation: u16,
    pub broker: u16,
}

/// Every later line from the agent.
#[derive(Clone, Serialize, Deserialize)]
pub enum AgentMessage {
    /// Answered by the `CompartmentMessage::Reply` with the same number. The launch has number 0.
    Request(u64, Box<AgentRequest>),
    /// The result of [`CompartmentMessage::SyncFolders`] or [`CompartmentMessage::ProbeDisk`].
    DiskResult(Result<(), String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum AgentRequest {
    Describe,
    /// The agent has checked the claim code.
    Claim(PublicKey),
    /// With a secret, the command is not executed. It only authenticates the secret's recipient.
    SealedCommand(SealedCommand, Option<AgentSecret>),
    /// Collateral for the node's own quote, or why the agent could not fetch it.
    Collateral(Result<Collateral, String>),
    Metrics,
    /// Requests the response to an ACME challenge, by its token.
    Challenge(String),
    ScheduledBackup,
    /// The next bytes of the backup with this ticket.
    BackupBytes(String),
    /// Sent every few seconds. The node also updates its stored size and quota before it replies.
    DiskSpace(DiskSpace),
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
    Reply(u64, Box<Result<CompartmentReply, String>>),
    /// The agent must store this before it forwards any later reply.
    Store(Sealed),
    /// Asks the agent to fsync the node's folders. Inside Occlum, syncing a folder does nothing.
    SyncFolders,
    /// Asks the agent to write this many bytes and report any error. Occlum hides disk errors.
    ProbeDisk(usize),
    /// Asks the agent to restart the node, as a new incarnation.
    Restart,
    /// An administrator has authorized this update, and holds this ticket.
    Update {
        ticket: String,
        root: Digest,
    },
    Event(EventKind),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum CompartmentReply {
    Listening {
        port: u16,
    },
    Node(Box<NodeInfo>),
    /// Asks the agent to start SplitBFT's other programs. Only the sealed state names the protocol.
    StartOrdering,
    /// The encrypted result, and the kind of error if the command failed.
    SealedCommand(Blob, Option<CommandErrorKind>),
    /// What is wrong with the node's current collateral, if anything.
    Collateral {
        alarm: Option<String>,
    },
    Metrics(Box<Metrics>),
    Text(String),
    BackupBytes {
        bytes: Blob,
        are_last: bool,
    },
    Done,
}
