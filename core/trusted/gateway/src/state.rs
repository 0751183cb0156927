//! The state that all requests on a member node share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use tokio::time::sleep;
use troika_api::site::CacheReport;
use troika_api::{AddressBook, ClientSettings, CommandError, NodeStatus, Traffic};
use troika_attest::{Member, SharedKeystore};
use troika_https::HostCertificates;
use troika_https::budget::{self, FairPermit, FairSemaphore, MemoryBudget};
use troika_operations::admin;
use troika_operations::site::{CHUNK_BYTES, SiteOperation, SiteResponse, SiteSettings};
use troika_runtime::Mailbox;
use troika_troxy::{Credentials, Input, Output, ReplicaStatus};
use troika_wire::boundary::PillarStatus;
use troika_wire::cache::CacheCondition;
use troika_wire::envelope::Credential;
use troika_wire::epoch::ForcedStart;
use troika_wire::health::Health;
use troika_wire::{Epoch, NodeId, View};

use crate::access_log::AccessLog;
use crate::apps::AppsState;
use crate::client::TroxyClient;
use crate::commands::Uploads;
use crate::compression::GzipCache;
use crate::configuration::SettingsPoller;
use crate::etcd::EtcdMembers;
use crate::memory::MemoryLayout;
use crate::problem::Problem;
use crate::read_stats::ReadStats;
use crate::samples::{self, Samples};
use crate::status;
use crate::traffic::TrafficMeter;
use crate::txn::RetryThrottle;

/// Chunks queue fairly, and leave a quarter of the Troxy client's window to small requests.
const CHUNK_BYTES_IN_FLIGHT_MAX: usize = 3 * 1024 * 1024;
/// How long a response that has begun waits for memory, and in how many attempts.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(10);
const MEMORY_ATTEMPTS: u32 = 40;

pub struct GatewayState {
    pub(crate) node: NodeId,
    pub(crate) term: u64,
    /// Data is not served until the whole backup has been restored.
    pub is_restoring: Cell<bool>,
    /// An older release's data is not served until it has been migrated.
    pub is_migrating: Cell<bool>,
    pub budget: Rc<MemoryBudget>,
    pub(crate) clients: ClientSettings,
    pub(crate) credentials: Credentials,
    pub(crate) owner: Credential,
    pub(crate) client: TroxyClient,
    pub(crate) poller: SettingsPoller,
    pub(crate) status: Cell<Option<ReplicaStatus>>,
    pub(crate) health: RefCell<Health>,
    pub(crate) pillars: RefCell<BTreeMap<u8, PillarStatus>>,
    pub(crate) samples: Samples,
    pub(crate) uploads: Uploads,
    pub(crate) disk_error: RefCell<Option<String>>,
    pub(crate) cache: Cell<CacheCondition>,
    pub(crate) read_stats: RefCell<ReadStats>,
    pub(crate) traffic: RefCell<TrafficMeter>,
    pub(crate) access_log: RefCell<AccessLog>,
    pub(crate) gzip_cache: RefCell<GzipCache>,
    pub(crate) etcd_members: EtcdMembers,
    pub(crate) apps: AppsState,
    pub(crate) retry_throttle: RetryThrottle,
    pub(crate) request_timeout: Duration,
    chunk_bytes: FairSemaphore,
}

impl GatewayState {
    pub fn start(
        member: &Member,
        keystore: Arc<SharedKeystore>,
        clients: ClientSettings,
        troxy: Mailbox<Input>,
    ) -> Rc<Self> {
        let credentials = Credentials::new(member.secrets.token_key(), member.secrets.owner_token);
        let memory = MemoryLayout::from_environment(&clients);
        let budget = MemoryBudget::new(memory.client_bytes(SiteSettings::default().cache_bytes));
        let request_timeout = member.term.settings.request_timeout();
        let state = Rc::new(Self {
            node: member.node,
            term: member.term.number,
            is_restoring: Cell::new(false),
            is_migrating: Cell::new(false),
            clients,
            owner: credentials.owner(),
            credentials,
            client: TroxyClient::new(troxy, request_timeout),
            poller: SettingsPoller::new(
                member.secrets.wrapping_keys(),
                keystore,
                memory,
                budget.clone(),
            ),
            budget,
            status: Cell::default(),
            health: RefCell::default(),
            pillars: RefCell::default(),
            samples: Samples::default(),
            uploads: Uploads::default(),
            disk_error: RefCell::default(),
            cache: Cell::default(),
            read_stats: RefCell::default(),
            traffic: RefCell::default(),
            access_log: RefCell::default(),
            gzip_cache: RefCell::default(),
            etcd_members: EtcdMembers::new(member.cluster, member.term.nodes.clone()),
            apps: AppsState::default(),
            retry_throttle: RetryThrottle::default(),
            request_timeout,
            chunk_bytes: FairSemaphore::new(CHUNK_BYTES_IN_FLIGHT_MAX),
        });
        tokio::task::spawn_local(samples::run_sampler(state.clone()));
        state
    }

    /// The admin service calls this periodically.
    pub async fn refresh_settings(&self) -> Result<(), CommandError> {
        let refreshed = self.poller.refresh(&self.client).await;
        refreshed.map(drop).map_err(|problem| self.to_command_error(problem))
    }

    pub fn certificates(&self) -> HostCertificates {
        self.poller.certificates.clone()
    }

    pub fn handle_output(&self, output: Output) {
        match output {
            Output::Answer(ticket, answer, via) => self.client.deliver(ticket, answer, via),
            Output::Woken(ticket, unchanged_through) => self.client.wake(ticket, unchanged_through),
            Output::Revision(revision) => self.client.revision.set(revision),
            Output::ReplicaStatus(status) => self.status.set(Some(status)),
            Output::Health(health) => *self.health.borrow_mut() = health,
            Output::Pillar(status) => {
                // A faulty replica could report any pillar number, so bound the map.
                self.pillars.borrow_mut().insert(status.pillar % troika_wire::PILLARS_MAX, status);
            }
            Output::DiskError(error) => *self.disk_error.borrow_mut() = error,
            Output::Cache(condition) => self.cache.set(condition),
            Output::Replica(_) | Output::Handover(_) => {}
        }
    }

    pub async fn execute_admin(
        &self,
        operation: admin::AdminOperation,
    ) -> Result<admin::AdminResponse, CommandError> {
        let (is_read, operation) =
            (operation == admin::AdminOperation::GetConfig, SiteOperation::Admin(operation));
        let answer = match is_read {
            true => self.client.read(None, &operation).await.answer,
            false => self.client.order(None, &operation).await,
        };
        match answer {
            Ok(SiteResponse::Admin(answer)) => Ok(answer),
            Ok(_) => Err(CommandError::unavailable(Problem::UNEXPECTED.1)),
            Err(problem) => Err(self.to_command_error(problem)),
        }
    }

    pub(crate) fn to_command_error(&self, problem: Problem) -> CommandError {
        match problem {
            Problem(StatusCode::SERVICE_UNAVAILABLE, _) => CommandError::unavailable(
                status::with_condition("no quorum answered in time.", self),
            ),
            Problem(_, why) => CommandError::invalid(why),
        }
    }

    pub fn set_addresses(&self, addresses: &AddressBook) {
        self.etcd_members.addresses.borrow_mut().clone_from(addresses);
    }

    pub fn transfer_leadership(&self, (epoch, view): (Epoch, View)) {
        self.client.send(Input::TransferLeadership(epoch, view));
    }

    pub(crate) fn cache_report(&self) -> CacheReport {
        self.read_stats.borrow().report(self.node, self.cache.get())
    }

    pub fn force_start(&self, forced_start: ForcedStart) {
        self.client.send(Input::ForceStart(forced_start));
    }

    pub fn status(&self) -> Result<NodeStatus, CommandError> {
        status::node_status(self).map_err(|Problem(_, why)| CommandError::unavailable(why))
    }

    /// Returns the traffic, the numbers of fast and ordered reads, and the cache's condition.
    pub fn load(&self) -> (Traffic, (u64, u64), CacheCondition) {
        (self.traffic.borrow().traffic, self.read_stats.borrow().reads(), self.cache.get())
    }

    pub(crate) fn check_data_ready(&self) -> Result<(), Problem> {
        if self.is_restoring.get() {
            return Err(Problem::unavailable("The cluster is being restored from a backup."));
        }
        let migrating = Problem::unavailable(
            "The data is from an older release. It is migrated once all nodes run this release.",
        );
        if self.is_migrating.get() { Err(migrating) } else { Ok(()) }
    }

    pub(crate) async fn acquire_chunk_permit(&self, bytes: usize) -> FairPermit {
        self.chunk_bytes.acquire(bytes).await
    }

    /// For the next chunk of a long response. A client that is near its memory budget is slowed
    /// down.
    pub(crate) async fn acquire_fetch_permit(&self, bytes: usize) -> Result<FairPermit, Problem> {
        for _ in 0..MEMORY_ATTEMPTS {
            let permit = self.acquire_chunk_permit(bytes).await;
            if budget::can_allocate(CHUNK_BYTES) {
                return Ok(permit);
            }
            drop(permit);
            sleep(MEMORY_TIMEOUT / MEMORY_ATTEMPTS).await;
        }
        let permit = self.acquire_chunk_permit(bytes).await;
        Ok(budget::check(CHUNK_BYTES).map(|()| permit)?)
    }

    /// Checks the client's memory budget before any work is done for a request.
    pub(crate) fn admit(
        &self,
        credential: Option<Credential>,
    ) -> Result<(), budget::OutOfMemoryError> {
        if credential == Some(self.owner) {
            budget::identify(budget::ClientId::Owner);
        }
        budget::check(0)
    }
}
