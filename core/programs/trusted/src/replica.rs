//! What the trusted part and its replica need of each other, wherever that runs.

use std::sync::Arc;

use troika_api::{Compartments, PublicKey};
use troika_attest::SharedKeystore;
use troika_control::messages::Launch;
use troika_control::start_config::StartConfig;
use troika_platform::Platform;
use troika_runtime::links::{Gate, Mesh};
use troika_runtime::{Gauge, Multiplexer, Outlet, Thread};
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse, FromReplica, ToReplica};
use troika_wire::counters::{Answer, Call};
use troika_wire::envelope::Credential;
use troika_wire::{Incarnation, Protocol};

pub type Desk<Q, A> = Box<dyn FnMut(Q) -> A + Send>;

pub trait Replica {
    /// For the node's evidence, if the replica is another program.
    fn siblings(&self) -> Option<Compartments>;

    /// If not, a node that has just joined must start again.
    fn can_run(&self, protocol: Protocol) -> bool;

    /// Called once, with fresh randomness. The name of this start, which under SplitBFT also names
    /// the compartments' keys.
    fn incarnation(&mut self, salt: [u8; 16]) -> Result<Incarnation, troika_platform::Error>;

    /// Called once, when the node is a member of a cluster.
    fn attach(&mut self, attachment: Attachment) -> anyhow::Result<Attached>;
}

/// What the trusted part knows before it has an identity.
pub struct Outset<'a> {
    pub launch: &'a Launch,
    pub platform: Arc<dyn Platform>,
    pub link_key: PublicKey,
    /// Of the node's cluster, if it has one.
    pub protocol: Option<Protocol>,
}

pub struct Attachment<'a> {
    pub launch: &'a Launch,
    pub keeper: &'a SharedKeystore,
    pub briefing: &'a StartConfig,
    pub owner: Credential,
    pub gate: Gate,
    pub mesh: Arc<Mesh>,
    /// Of the peer port.
    pub switchboard: &'a mut Multiplexer,
    pub troxy: Outlet<FromReplica>,
    /// One TrInX instance for each pillar.
    pub counters: Vec<Desk<Vec<Call>, Vec<Answer>>>,
    pub notary: Desk<AuthenticatorRequest, AuthenticatorResponse>,
}

pub struct Attached {
    /// Never waits: Troxy can serve from the other nodes' receipts.
    pub deliver: Box<dyn Fn(ToReplica) + Send>,
    /// To be rung after delivering.
    pub gauges: Vec<Gauge>,
    /// May spawn tasks on Troxy's thread.
    pub beside_troxy: Box<dyn FnOnce() + Send>,
    pub threads: Vec<Thread>,
}
