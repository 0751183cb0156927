//! What the agent and its replica program say over the program's standard input and output, one
//! JSON value to a line. The program exits when its input ends.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use troika_wire::codec::byte_array;

use crate::{Clients, CommandResult, Evidence, PublicKey, SignedCommand};

/// The program's exit status when it wants to be started again, as a new incarnation.
pub const RESTART_STATUS: i32 = 75;

/// The first line. It is answered with [`Reply::Evidence`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub dir: PathBuf,
    pub https: SocketAddr,
    pub clients: Clients,
    pub peer: SocketAddr,
    /// Every node's `host:port`, by node id.
    pub peers: Vec<String>,
    /// Heeded only at a node's first start. From then on the sealed state names the key.
    pub administrator: PublicKey,
    /// Stands in for the processor's sealing key in native mode.
    #[serde(with = "byte_array")]
    pub host_secret: [u8; 32],
    pub sealed: Option<Sealed>,
}

/// Every later line.
pub type Request = SignedCommand;

/// State that only the trusted part can read, which the agent keeps for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed(#[serde(with = "hex")] pub Vec<u8>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Response {
    pub reply: Result<Reply, String>,
    /// To be stored before the reply is passed on.
    pub sealed: Option<Sealed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Reply {
    Evidence(Evidence),
    Command(CommandResult),
}
