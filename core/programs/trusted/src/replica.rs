//! The interface between the trusted part and its replica, in the same process or a separate one.

use std::sync::Arc;

use troika_api::{Compartments, PublicKey};
use troika_attest::SharedKeystore;
use troika_control::messages::Launch;
use troika_control::start_config::StartConfig;
use troika_platform::{Platform, PlatformError};
use troika_runtime::links::Mesh;
use troika_runtime::{Gauge, Multiplexer, Outlet};
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse, FromReplica, ToReplica};
use troika_wire::counters::{CounterRequest, CounterResponse};
use troika_wire::envelope::Credential;
use troika_wire::{Incarnation, Protocol};

pub type RequestHandler<Q, A> = Box<dyn FnMut(Q) -> A + Send>;

pub trait ReplicaHandle {
    /// The other compartments' identities for the node's evidence, if the replica runs separately.
    fn compartments(&self) -> Option<Compartments>;

    /// If this is false, a node that has just joined a cluster must restart.
    fn can_run(&self, protocol: Protocol) -> bool;

    /// Derives the incarnation from fresh randomness. Under SplitBFT it also identifies the
    /// compartments' keys. Called once.
    fn incarnation(&mut self, salt: [u8; 16]) -> Result<Incarnation, PlatformError>;

    /// Called once, when the node is a member of a cluster.
    fn attach(&mut self, context: AttachContext) -> anyhow::Result<AttachedReplica>;
}

/// What the trusted part knows before it opens its keystore.
pub struct StartupContext<'a> {
    pub launch: &'a Launch,
    pub platform: Arc<dyn Platform>,
    pub link_key: PublicKey,
    /// The cluster's protocol, if the node is a member of one.
    pub protocol: Option<Protocol>,
}

pub struct AttachContext<'a> {
    pub launch: &'a Launch,
    pub keystore: &'a SharedKeystore,
    pub start_config: &'a StartConfig,
    pub owner: Credential,
    pub mesh: Arc<Mesh>,
    /// The peer port's multiplexer.
    pub multiplexer: &'a mut Multiplexer,
    pub troxy: Outlet<FromReplica>,
    /// One TrInX instance for each pillar.
    pub counters: Vec<RequestHandler<Vec<CounterRequest>, Vec<CounterResponse>>>,
    pub authenticator: RequestHandler<AuthenticatorRequest, AuthenticatorResponse>,
}

pub struct AttachedReplica {
    /// Never blocks, because Troxy can serve clients using the other nodes' receipts.
    pub deliver: Box<dyn Fn(ToReplica) + Send>,
    /// The gauges to notify after delivering messages.
    pub gauges: Vec<Gauge>,
    /// Runs on Troxy's thread, and may spawn tasks there.
    pub on_troxy_thread: Box<dyn FnOnce() + Send>,
}
