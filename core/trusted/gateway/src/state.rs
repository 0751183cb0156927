//! All that the requests of a node in a cluster share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use tokio::time::sleep;
use troika_api::site::CacheReport;
use troika_api::{Clients, CommandError, Directory, NodeStatus, Traffic};
use troika_attest::{Member, SharedKeystore};
use troika_https::HostCertificates;
use troika_https::budget::{self, FairSemaphore, MemoryBudget, Turn};
use troika_operations::admin;
use troika_operations::site::{Answer, CHUNK_BYTES, Operation, SiteSettings};
use troika_runtime::Mailbox;
use troika_troxy::{Credentials, Input, Output, Status};
use troika_wire::boundary::PillarStatus;
use troika_wire::cache::CacheCondition;
use troika_wire::envelope::Credential;
use troika_wire::epoch::ForcedStart;
use troika_wire::health::Health;
use troika_wire::{Epoch, NodeId, View};

use crate::access_log::AccessLog;
use crate::apps::Apps;
use crate::client::Client;
use crate::commands::Uploads;
use crate::compression::Compressed;
use crate::configuration::Follower;
use crate::etcd::Roll;
use crate::memory::Memory;
use crate::problem::Problem;
use crate::samples::{self, Samples};
use crate::status;
use crate::tally::Tally;
use crate::traffic::Meter;
use crate::txn::Turns;

/// Chunks take turns, and leave a quarter of the client's window to small requests.
const CHUNK_BYTES_IN_FLIGHT_MAX: usize = 3 * 1024 * 1024;
/// A response that has begun waits so long for memory, in so many attempts.
const MEMORY_PATIENCE: Duration = Duration::from_secs(10);
const MEMORY_ATTEMPTS: u32 = 40;

pub struct GatewayState {
    pub(crate) node: NodeId,
    pub(crate) term: u64,
    /// The data makes no sense until all of a backup is there.
    pub is_restoring: Cell<bool>,
    /// Nor may it be served before an older release's has been migrated.
    pub is_migrating: Cell<bool>,
    pub budget: Rc<MemoryBudget>,
    pub(crate) clients: Clients,
    pub(crate) credentials: Credentials,
    pub(crate) owner: Credential,
    pub(crate) client: Client,
    pub(crate) follower: Follower,
    pub(crate) status: Cell<Option<Status>>,
    pub(crate) health: RefCell<Health>,
    pub(crate) pillars: RefCell<BTreeMap<u8, PillarStatus>>,
    pub(crate) samples: Samples,
    pub(crate) uploads: Uploads,
    pub(crate) disk_error: RefCell<Option<String>>,
    pub(crate) cache: Cell<CacheCondition>,
    pub(crate) tally: RefCell<Tally>,
    pub(crate) traffic: RefCell<Meter>,
    pub(crate) access_log: RefCell<AccessLog>,
    pub(crate) compressed: RefCell<Compressed>,
    pub(crate) roll: Roll,
    pub(crate) apps: Apps,
    pub(crate) turns: Turns,
    pub(crate) request_timeout: Duration,
    chunk_bytes: FairSemaphore,
}

impl GatewayState {
    pub fn begin(
        member: &Member,
        keeper: Arc<SharedKeystore>,
        clients: Clients,
        troxy: Mailbox<Input>,
    ) -> Rc<Self> {
        let credentials = Credentials::new(member.secrets.token_key(), member.secrets.owner_token);
        let memory = Memory::of_this_program(&clients);
        let budget = MemoryBudget::new(memory.client_bytes(SiteSettings::default().cache_bytes));
        let request_timeout = member.term.settings.request_timeout();
        let standing = Rc::new(Self {
            node: member.node,
            term: member.term.number,
            is_restoring: Cell::new(false),
            is_migrating: Cell::new(false),
            clients,
            owner: credentials.owner(),
            credentials,
            client: Client::new(troxy, request_timeout),
            follower: Follower::new(member.secrets.safe(), keeper, memory, budget.clone()),
            budget,
            status: Cell::default(),
            health: RefCell::default(),
            pillars: RefCell::default(),
            samples: Samples::default(),
            uploads: Uploads::default(),
            disk_error: RefCell::default(),
            cache: Cell::default(),
            tally: RefCell::default(),
            traffic: RefCell::default(),
            access_log: RefCell::default(),
            compressed: RefCell::default(),
            roll: Roll::new(member.cluster, member.term.nodes.clone()),
            apps: Apps::default(),
            turns: Turns::default(),
            request_timeout,
            chunk_bytes: FairSemaphore::new(CHUNK_BYTES_IN_FLIGHT_MAX),
        });
        tokio::task::spawn_local(samples::keep_taking(standing.clone()));
        let shared = standing.clone();
        tokio::task::spawn_local(async move { shared.follower.follow(&shared.client).await });
        standing
    }

    pub fn certificates(&self) -> HostCertificates {
        self.follower.certificates.clone()
    }

    pub fn hear(&self, output: Output) {
        match output {
            Output::Answer(ticket, answer, via) => self.client.deliver(ticket, answer, via),
            Output::Woken(ticket, spared_through) => self.client.wake(ticket, spared_through),
            Output::Revision(revision) => self.client.revision.set(revision),
            Output::Status(status) => self.status.set(Some(status)),
            Output::Health(health) => *self.health.borrow_mut() = health,
            Output::Pillar(status) => {
                // A replica could name any number of them.
                self.pillars.borrow_mut().insert(status.pillar % troika_wire::PILLARS_MAX, status);
            }
            Output::DiskError(error) => *self.disk_error.borrow_mut() = error,
            Output::Cache(condition) => self.cache.set(condition),
            Output::Replica(_) | Output::Handover(_) => {}
        }
    }

    pub async fn govern(&self, operation: admin::Operation) -> Result<admin::Answer, CommandError> {
        let (is_read, operation) =
            (operation == admin::Operation::Follow, Operation::Govern(operation));
        let answer = match is_read {
            true => self.client.read(None, &operation).await.answer,
            false => self.client.order(None, &operation).await,
        };
        match answer {
            Ok(Answer::Governed(answer)) => Ok(answer),
            Ok(_) => Err(CommandError::unavailable(Problem::UNEXPECTED.1)),
            Err(problem) => Err(self.refusal_for(problem)),
        }
    }

    pub(crate) fn refusal_for(&self, problem: Problem) -> CommandError {
        match problem {
            Problem(StatusCode::SERVICE_UNAVAILABLE, _) => CommandError::unavailable(
                status::with_condition("no quorum answered in time.", self),
            ),
            Problem(_, why) => CommandError::invalid(why),
        }
    }

    pub fn set_addresses(&self, addresses: &Directory) {
        self.roll.addresses.borrow_mut().clone_from(addresses);
    }

    pub fn depose(&self, (epoch, view): (Epoch, View)) {
        self.client.tell(Input::Depose(epoch, view));
    }

    pub(crate) fn cache_report(&self) -> CacheReport {
        self.tally.borrow().report(self.node, self.cache.get())
    }

    pub fn waive(&self, waiver: ForcedStart) {
        self.client.tell(Input::Waive(waiver));
    }

    pub fn status(&self) -> Result<NodeStatus, CommandError> {
        status::of(self).map_err(|Problem(_, why)| CommandError::unavailable(why))
    }

    /// With the numbers of fast and of ordered reads.
    pub fn load(&self) -> (Traffic, (u64, u64), CacheCondition) {
        (self.traffic.borrow().traffic, self.tally.borrow().reads(), self.cache.get())
    }

    pub(crate) fn check_whole(&self) -> Result<(), Problem> {
        if self.is_restoring.get() {
            return Err(Problem::unavailable("The cluster is being restored from a backup."));
        }
        let migrating = Problem::unavailable(
            "The data is an older release's. It is migrated once all nodes run this one.",
        );
        if self.is_migrating.get() { Err(migrating) } else { Ok(()) }
    }

    pub(crate) async fn turn_for_chunk(&self, bytes: usize) -> Turn {
        self.chunk_bytes.acquire(bytes).await
    }

    /// For the next piece of a long response. A client that holds much gets its pieces more slowly.
    pub(crate) async fn turn_to_fetch(&self, bytes: usize) -> Result<Turn, Problem> {
        for _ in 0..MEMORY_ATTEMPTS {
            let turn = self.turn_for_chunk(bytes).await;
            if budget::has_room(CHUNK_BYTES) {
                return Ok(turn);
            }
            drop(turn);
            sleep(MEMORY_PATIENCE / MEMORY_ATTEMPTS).await;
        }
        let turn = self.turn_for_chunk(bytes).await;
        Ok(budget::check(CHUNK_BYTES).map(|()| turn)?)
    }

    /// Before any work is done for a request.
    pub(crate) fn admit(&self, credential: Option<Credential>) -> Result<(), budget::Exhausted> {
        if credential == Some(self.owner) {
            budget::identify(budget::ClientId::Owner);
        }
        budget::check(0)
    }
}
