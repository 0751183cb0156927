//! What the agent and a compartment say over the compartment's standard input and output, one JSON
//! value to a line. The compartment exits when its input ends.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use troika_wire::codec::byte_array;

use crate::{Clients, Collateral, CommandResult, Evidence, Mode, PublicKey, Role, SignedCommand};

/// The first line. A replica answers with [`Reply::Listening`], any other with [`Reply::Evidence`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub role: Role,
    pub mode: Mode,
    /// The node's folder, as the compartment sees it.
    pub dir: PathBuf,
    pub https: SocketAddr,
    pub clients: Clients,
    pub peer: SocketAddr,
    /// Every node's `host:port`, by node id.
    pub peers: Vec<String>,
    /// Heeded only at a node's first start. From then on the sealed state names the key.
    pub administrator: PublicKey,
    /// For the trusted part: the loopback port of its replica.
    pub replica_port: Option<u16>,
    pub host_secrets: Option<HostSecrets>,
    pub sealed: Option<Sealed>,
}

/// They stand in for the processor's keys where there is no enclave.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HostSecrets {
    /// This compartment's own, and the same at every start.
    #[serde(with = "byte_array")]
    pub sealing: [u8; 32],
    /// Shared by the compartments of one start.
    #[serde(with = "byte_array")]
    pub siblings: [u8; 32],
}

/// Every later line from the agent.
#[derive(Clone, Serialize, Deserialize)]
pub enum Instruction {
    /// Gets one [`Utterance::Reply`].
    Request(Box<Request>),
    /// The outcome of [`Utterance::SyncFolders`].
    Synced(Result<(), String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Command(SignedCommand),
    /// For the node's own quote, or why the agent could get none.
    Collateral(Result<Collateral, String>),
    Evidence,
}

/// Every line from the compartment.
#[derive(Clone, Serialize, Deserialize)]
pub enum Utterance {
    Reply(Box<Result<Reply, String>>),
    /// To be stored before any later reply is passed on.
    Store(Sealed),
    /// New files are to last. Inside Occlum, syncing a folder does nothing.
    SyncFolders,
    /// The node is to be started again, as a new incarnation.
    Restart,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Reply {
    Listening {
        port: u16,
    },
    Evidence(Box<Evidence>),
    Command(CommandResult),
    /// What is wrong with the collateral that the node has now.
    Collateral {
        alarm: Option<String>,
    },
}

/// State that only one compartment can read, which the agent keeps for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed(#[serde(with = "hex")] pub Vec<u8>);
