//! What the admin service can do through the gateway. Only this handle can submit an administrator's
//! operation, and the [`Gateway`] that serves clients cannot reach it.

use std::rc::Rc;
use std::sync::Arc;

use hyper::StatusCode;
use tokio::task::spawn_local;
use troika_api::{
    Activity, AddressBook, ClientLoad, ClientSettings, CommandError, EtcdMetrics, NodeStatus,
    SiteCommand, SiteCommandResult, StorageStatus, Traffic,
};
use troika_attest::{Member, SharedKeystore};
use troika_https::HostCertificates;
use troika_operations::admin::{AdminOperation, AdminResponse};
use troika_operations::audit::Signer;
use troika_operations::site::{FolderId, ReleaseStep, SiteOperation};
use troika_operations::{Operation, Response};
use troika_platform::certificates::KeyAndChain;
use troika_runtime::Mailbox;
use troika_troxy::{Input, Output, RequestError};
use troika_wire::cache::CacheCondition;
use troika_wire::epoch::ForcedStart;
use troika_wire::{Epoch, OrderNumber, View};

use crate::adapters::Adapters;
use crate::admin::commands::{self, CommandSender, OUTDATED, releases};
use crate::http::Problem;
use crate::node::client::AdminCapability;
use crate::node::{Caller, Node, metrics, status};
use crate::routes::Gateway;

/// Must be applied before any later output of the admin stage is handled.
pub enum GatewayUpdate {
    Config { is_restoring: bool, is_migrating: bool, addresses: AddressBook },
    Certificate(KeyAndChain),
    TransferLeadership(Epoch, View),
    ForceStart(ForcedStart),
}

type Result<T> = std::result::Result<T, CommandError>;

pub struct AdminHandle {
    node: Rc<Node>,
    adapters: Rc<Adapters>,
    capability: AdminCapability,
}

impl AdminHandle {
    pub fn start(
        member: &Member,
        keystore: Arc<SharedKeystore>,
        clients: ClientSettings,
        troxy: Mailbox<Input>,
    ) -> Rc<Self> {
        let (node, capability) = Node::new(member, keystore, clients, troxy);
        let node = Rc::new(node);
        spawn_local(metrics::run_sampler(node.clone()));
        Rc::new(Self { adapters: Rc::new(Adapters::new(node.clone())), node, capability })
    }

    pub fn gateway(&self) -> Gateway {
        Gateway::new(self.adapters.clone())
    }

    pub fn handle_output(&self, output: Output) {
        self.node.handle_output(output);
    }

    pub async fn execute_admin(&self, operation: AdminOperation) -> Result<AdminResponse> {
        let operation = Operation::Admin(operation);
        match self.node.client.request_as_admin(&self.capability, None, operation).await {
            Ok(Response::Admin(response)) => Ok(response),
            Ok(_) => Err(CommandError::unavailable(Problem::UNEXPECTED.1)),
            Err(problem) => Err(self.to_command_error(problem)),
        }
    }

    /// For a command that changes nothing but a draft. It runs with the owner's credential.
    pub async fn execute(&self, command: SiteCommand) -> Result<SiteCommandResult> {
        let outcome = commands::run(&self.sender()?, command).await;
        outcome.map_err(|problem| self.to_command_error(problem))
    }

    /// The caller has verified the signature. Returns `None` if another config update came first.
    pub async fn execute_signed(
        &self,
        command: SiteCommand,
        signer: Signer,
    ) -> Result<Option<SiteCommandResult>> {
        let sender = CommandSender { signer: Some((&self.capability, signer)), ..self.sender()? };
        match commands::run(&sender, command).await {
            Err(problem) if problem == OUTDATED => Ok(None),
            outcome => outcome.map(Some).map_err(|problem| self.to_command_error(problem)),
        }
    }

    pub async fn check_draft(&self, host: &str, draft: FolderId) -> Result<()> {
        let describe = async {
            let root = releases::root(host, Some(draft))?;
            let operation = SiteOperation::Release(root, ReleaseStep::Describe);
            self.node.client.order(Some(self.node.owner), operation).await
        };
        describe.await.map(drop).map_err(|problem| self.to_command_error(problem))
    }

    pub async fn refresh_settings(&self) -> Result<()> {
        let refreshed = self.node.refresh_settings().await;
        refreshed.map(drop).map_err(|problem| self.to_command_error(problem))
    }

    pub fn update(&self, update: GatewayUpdate) {
        let Node { client, config, members, .. } = &*self.node;
        let send = |input| client.send_as_admin(&self.capability, input);
        match update {
            GatewayUpdate::Config { is_restoring, is_migrating, addresses } => {
                config.is_restoring.set(is_restoring);
                config.is_migrating.set(is_migrating);
                members.addresses.replace(addresses);
            }
            GatewayUpdate::Certificate(identity) => {
                if let Err(error) = config.certificates.set(HostCertificates::ANY, &identity) {
                    tracing::error!("cannot use the cluster's certificate: {error:#}");
                }
            }
            GatewayUpdate::TransferLeadership(epoch, view) => {
                send(Input::TransferLeadership(epoch, view))
            }
            GatewayUpdate::ForceStart(forced_start) => send(Input::ForceStart(forced_start)),
        }
    }

    pub fn certificates(&self) -> HostCertificates {
        self.node.config.certificates.clone()
    }

    pub fn status(&self) -> Result<NodeStatus> {
        status::node_status(&self.node).map_err(|Problem(_, why)| CommandError::unavailable(why))
    }

    pub fn update_storage_status(&self, change: impl FnOnce(&mut StorageStatus)) {
        let mut storage = self.node.status.storage.get();
        change(&mut storage);
        self.node.status.storage.set(storage);
    }

    /// The last batch in which this node's replica changed the store.
    pub fn last_write(&self) -> OrderNumber {
        self.node.status.replica.get().map_or(0, |replica| replica.last_write)
    }

    pub fn activity(&self, after: u64) -> Activity {
        self.node.activity(after)
    }

    /// Returns the traffic, the numbers of fast and ordered reads, and the cache's condition.
    pub fn load(&self) -> (Traffic, (u64, u64), CacheCondition) {
        let metrics = &self.node.metrics;
        (metrics.traffic.borrow().traffic, metrics.read_stats.borrow().reads(), metrics.cache.get())
    }

    pub fn etcd_metrics(&self) -> EtcdMetrics {
        self.node.metrics.etcd_calls.report()
    }

    pub fn client_load(&self) -> ClientLoad {
        self.node.budget.load()
    }

    fn sender(&self) -> Result<CommandSender<'_>> {
        self.node.config.check_data_ready().map_err(|problem| CommandError::invalid(problem.1))?;
        let caller = Caller { node: self.node.clone(), credential: Some(self.node.owner) };
        Ok(CommandSender { adapters: &self.adapters, caller, idempotency_key: None, signer: None })
    }

    fn to_command_error(&self, problem: Problem) -> CommandError {
        let is_timeout = problem == RequestError::NoQuorum.into();
        let why = if is_timeout { "no quorum answered in time." } else { &problem.1 };
        match problem.0 {
            StatusCode::SERVICE_UNAVAILABLE => {
                CommandError::unavailable(status::with_condition(why, &self.node))
            }
            _ => CommandError::invalid(why),
        }
    }
}
