//! What every adapter needs from the node: a client of Troxy, the tokens' key, the configuration,
//! the status and the metrics. Nothing here knows an adapter.

mod chunk_window;
pub mod client;
pub mod configuration;
pub mod connection;
pub mod locks;
pub mod members;
pub mod memory;
pub mod metrics;
pub mod staged;
pub mod status;

use std::rc::Rc;
use std::sync::Arc;

use hyper::StatusCode;
use troika_api::ClientSettings;
use troika_attest::{Member, SharedKeystore};
use troika_https::budget::{self, ClientId, MemoryBudget};
use troika_operations::auth::AuthOperation;
use troika_operations::settings::SiteSettings;
use troika_operations::{ClientOperation, Response, ServiceError};
use troika_runtime::Mailbox;
use troika_troxy::{Credentials, Input, Output};
use troika_wire::envelope::Credential;

use self::client::{AdminCapability, TroxyClient, VotedReply};
use self::configuration::LiveConfig;
use self::members::Members;
use self::memory::MemoryLayout;
use self::metrics::GatewayMetrics;
use self::status::ReplicaView;
use crate::http::{Problem, Result};

pub struct Node {
    pub client: TroxyClient,
    pub credentials: Credentials,
    pub owner: Credential,
    pub clients: ClientSettings,
    pub budget: Rc<MemoryBudget>,
    pub config: LiveConfig,
    pub members: Members,
    pub status: ReplicaView,
    pub metrics: GatewayMetrics,
}

/// A client's credential, with the node that submits its operations.
#[derive(Clone)]
pub struct Caller {
    pub node: Rc<Node>,
    pub credential: Option<Credential>,
}

impl Caller {
    pub fn is_owner(&self) -> bool {
        self.credential == Some(self.node.owner)
    }

    pub async fn order(&self, operation: impl Into<ClientOperation>) -> Result<Response> {
        self.node.client.order(self.credential, operation).await
    }

    /// Answers from the cache if possible.
    pub fn read(&self, operation: impl Into<ClientOperation>) -> impl Future<Output = VotedReply> {
        self.node.client.read(self.credential, operation)
    }

    pub async fn is_token_known(&self) -> Result<bool> {
        match self.read(AuthOperation::CheckWriter).await.answer {
            Err(problem @ Problem(StatusCode::SERVICE_UNAVAILABLE, _)) => Err(problem),
            answer => Ok(answer != Err(ServiceError::Unauthorized.into())),
        }
    }

    /// Once the replicas have accepted a token, the connection's memory is charged to it too.
    pub fn charge_to_token(&self) {
        self.credential.into_iter().for_each(|token| budget::identify(ClientId::Token(token.0)));
    }
}

impl Node {
    pub fn new(
        member: &Member,
        keystore: Arc<SharedKeystore>,
        clients: ClientSettings,
        troxy: Mailbox<Input>,
    ) -> (Self, AdminCapability) {
        let credentials = Credentials::new(member.secrets.token_key(), member.secrets.owner_token);
        let memory = MemoryLayout::from_environment(&clients);
        let budget = MemoryBudget::new(memory.client_bytes(SiteSettings::default().cache_bytes));
        let (client, capability) = TroxyClient::new(troxy, member.term.settings.request_timeout());
        let config = LiveConfig::new(member.secrets.wrapping_keys(), keystore, memory);
        let node = Self {
            client,
            owner: credentials.owner(),
            credentials,
            clients,
            config,
            budget,
            members: Members::new(member),
            status: ReplicaView::default(),
            metrics: GatewayMetrics::default(),
        };
        (node, capability)
    }

    pub fn handle_output(&self, output: Output) {
        let status = &self.status;
        match output {
            Output::Answer(ticket, answer, via) => self.client.deliver(ticket, answer, via),
            Output::Woken(ticket, unchanged_through) => self.client.wake(ticket, unchanged_through),
            Output::Revision(revision) => self.client.revision.set(revision),
            Output::ReplicaStatus(replica) => status.replica.set(Some(replica)),
            Output::Health(health) => *status.health.borrow_mut() = health,
            // A faulty replica could report any pillar number, so bound the map.
            Output::Pillar(one) => {
                _ = status.pillars.borrow_mut().insert(one.pillar % troika_wire::PILLARS_MAX, one)
            }
            Output::DiskError(error) => *status.disk_error.borrow_mut() = error,
            Output::Cache(condition) => self.metrics.cache.set(condition),
            Output::Replica(_) | Output::Handover(_) => {}
        }
    }

    /// Checks the client's memory budget before any work is done for a request.
    pub fn check_memory_budget(
        &self,
        credential: Option<Credential>,
    ) -> Result<(), budget::OutOfMemoryError> {
        if credential == Some(self.owner) {
            budget::identify(ClientId::Owner);
        }
        budget::check(0)
    }
}
