//! Starts a replica's threads, and routes messages between them and to the trusted part.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_control::start_config::StartConfig;
use troika_disk::Disk;
use troika_execution::{self as execution, ExecutorInit};
use troika_hybster::HybsterLane;
use troika_runtime::channels::Callee;
use troika_runtime::links::{EXECUTION_CHANNEL, FIRST_PILLAR_CHANNEL, Links, Mesh};
use troika_runtime::{ChannelListener, Gauge, Mailbox, Multiplexer, Outlet, Thread, agent, drive};
use troika_store::RecoveredState;
use troika_wire::MacKey;
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse, FromReplica, ToReplica};
use troika_wire::counters::{CounterRequest, CounterResponse};
use troika_wire::envelope::Credential;
use troika_wire::ordering::{Lane, LaneInput, ProofChecker, ToOrdering};

use crate::components::{ExecutionStage, ReplicaComponents};
use crate::disk_monitor::DiskMonitor;
use crate::routing::{self, LaneRoute, TroxyRoute};
use crate::storage::{self, DiskWorkers};

type Counters = Callee<Vec<CounterRequest>, Vec<CounterResponse>>;
/// The component that certifies or signs a lane's messages.
type Signer<L> = Callee<Vec<<L as Lane>::TrustedRequest>, Vec<<L as Lane>::TrustedResponse>>;
type Authenticator = Callee<AuthenticatorRequest, AuthenticatorResponse>;

pub struct ReplicaSetup<'a> {
    pub start_config: &'a StartConfig,
    pub owner: Credential,
    pub dir: PathBuf,
    pub storage_key: MacKey,
    pub mesh: Arc<Mesh>,
    pub multiplexer: &'a mut Multiplexer,
    pub troxy: Outlet<FromReplica>,
    pub authenticator: Authenticator,
    /// Runs on the first pillar's thread, which receives Troxy's bundles, and may spawn tasks
    /// there.
    pub on_first_pillar_thread: Option<Box<dyn FnOnce(ReplicaInbox) + Send>>,
}

/// Routes Troxy's messages to ordering or execution.
#[derive(Clone)]
pub struct ReplicaInbox {
    ordering: Outlet<ToOrdering>,
    pub(crate) executor: Mailbox<execution::Input>,
}

impl ReplicaInbox {
    pub(crate) fn new(ordering: Outlet<ToOrdering>) -> Self {
        Self { ordering, executor: Mailbox::default() }
    }

    pub fn deliver(&self, message: ToReplica) {
        match routing::from_troxy(message) {
            TroxyRoute::Ordering(message) => self.ordering.offer(message),
            TroxyRoute::Executor(input @ execution::Input::FindReplies(_)) => {
                self.executor.offer(input)
            }
            TroxyRoute::Executor(input) => self.executor.post(input),
        }
    }

    /// The gauges to notify after delivering messages.
    pub fn gauges(&self) -> Vec<Gauge> {
        vec![self.ordering.gauge.clone(), self.executor.gauge().clone()]
    }
}

/// `counters` must yield one TrInX connection per pillar.
pub fn start_hybster<E: ExecutionStage>(
    counters: impl Iterator<Item = Counters>,
    start: ReplicaSetup,
    components: &ReplicaComponents<E>,
) -> anyhow::Result<(ReplicaInbox, Vec<Thread>)> {
    let context = start.start_config.context();
    let lanes = (0..context.settings.pillars).map(|index| HybsterLane::new(&context, index));
    start_with_lanes(lanes.zip(counters).collect(), troika_hybster::audit, start, components)
}

/// Starts a replica whose ordering lanes run in this program.
pub fn start_with_lanes<
    L: Lane<TrustedRequest: Serialize, TrustedResponse: DeserializeOwned> + Send + 'static,
    E: ExecutionStage,
>(
    lanes: Vec<(L, Signer<L>)>,
    audit: ProofChecker,
    mut start: ReplicaSetup,
    components: &ReplicaComponents<E>,
) -> anyhow::Result<(ReplicaInbox, Vec<Thread>)> {
    let mailboxes: Vec<_> = lanes.iter().map(|_| Mailbox::default()).collect();
    let first = mailboxes.first().context("there is no pillar")?;
    let inbox = ReplicaInbox::new(Outlet::to(first, LaneInput::Node));
    let wiring =
        Wiring { mesh: start.mesh.clone(), troxy: start.troxy.clone(), inbox: inbox.clone() };

    let mut threads = Vec::new();
    for (index, (lane, signer)) in (0..).zip(lanes) {
        let (wiring, mailboxes) = (wiring.clone(), mailboxes.clone());
        let spawn_tasks = start.on_first_pillar_thread.take();
        let line = start.multiplexer.add_listener(FIRST_PILLAR_CHANNEL + index);
        threads.push(Thread::spawn(&format!("pillar-{index}"), move || {
            spawn_tasks.into_iter().for_each(|spawn_tasks| spawn_tasks(wiring.inbox.clone()));
            wiring.run_lane(index, lane, mailboxes, line, signer)
        })?);
    }
    threads.push(start_execution(inbox.clone(), audit, start, components)?);
    Ok((inbox, threads))
}

pub(crate) fn start_execution<E: ExecutionStage>(
    inbox: ReplicaInbox,
    check_proof: ProofChecker,
    start: ReplicaSetup,
    &ReplicaComponents { execution }: &ReplicaComponents<E>,
) -> std::io::Result<Thread> {
    let ReplicaSetup { start_config, owner, mesh, multiplexer, troxy, authenticator, .. } = start;
    let (context, member_keys) = (start_config.context(), start_config.member_keys.clone());
    let executor = move |recovered| {
        execution(ExecutorInit { context, member_keys, check_proof, recovered }, owner)
    };
    let disk = Disk { dir: start.dir, key: start.storage_key, sync_folders: agent::sync_folders };
    let (wiring, line) =
        (Wiring { mesh, troxy, inbox }, multiplexer.add_listener(EXECUTION_CHANNEL));
    Thread::spawn("execution", move || wiring.run_executor(executor, disk, line, authenticator))
}

#[derive(Clone)]
struct Wiring {
    mesh: Arc<Mesh>,
    troxy: Outlet<FromReplica>,
    inbox: ReplicaInbox,
}

impl Wiring {
    /// All of a replica's work enters through a lane's links, so backpressure is applied there.
    async fn run_lane<L: Lane<TrustedRequest: Serialize, TrustedResponse: DeserializeOwned>>(
        self,
        index: u8,
        lane: L,
        lanes: Vec<Mailbox<L::Input>>,
        line: ChannelListener,
        signer: Signer<L>,
    ) -> anyhow::Result<()> {
        let Self { mesh, troxy, inbox: ReplicaInbox { executor, .. } } = self;
        let own = lanes[usize::from(index)].clone();
        let all = lanes.iter().map(Mailbox::gauge).chain([executor.gauge(), &troxy.gauge]);
        let others: Vec<Gauge> = all.filter(|gauge| *gauge != own.gauge()).cloned().collect();
        let mut call_signer = signer.open().await?;
        drive(lane, own, Links::open(&mesh, line), others.clone(), others, |output| {
            match routing::from_lane(output) {
                LaneRoute::Signer(calls) => return Some(LaneInput::Trusted(call_signer(calls))),
                LaneRoute::Executor(input) => executor.post(input),
                LaneRoute::Troxy(message) => troxy.post(message),
                LaneRoute::Lane(other, input) => lanes[usize::from(other)].post(input),
            }
            None
        })
        .await
    }

    async fn run_executor<E: ExecutionStage>(
        self,
        executor: impl FnOnce(RecoveredState) -> E,
        disk: Disk,
        line: ChannelListener,
        authenticator: Authenticator,
    ) -> anyhow::Result<()> {
        let Self { mesh, troxy, inbox: ReplicaInbox { ordering, executor: own } } = self;
        let error_outlet = troxy.clone();
        let monitor = DiskMonitor::start(move |error| {
            error_outlet.post(FromReplica::DiskError(error));
            error_outlet.gauge.notify();
        })?;
        storage::wait_for_upgraded_quorum(&mesh).await?;
        let (recovered, log) = storage::open(&disk, &monitor).await?;
        let (executor, storage) =
            (executor(recovered), DiskWorkers::start(&disk, log, &own, &monitor)?);

        let wakes = vec![troxy.gauge.clone(), ordering.gauge.clone()];
        let mut call_authenticator = authenticator.open().await?;
        drive(executor, own, Links::open(&mesh, line), wakes, Vec::new(), |output| {
            match output {
                execution::Output::Authenticator(call) => {
                    return Some(execution::Input::Authenticator(call_authenticator(call)));
                }
                execution::Output::Ordering(message) => ordering.post(message),
                execution::Output::Troxy(message) => troxy.post(message),
                execution::Output::Log(job) => _ = storage.log.send(job),
                execution::Output::Save(save) => _ = storage.database.send(save),
                execution::Output::Restart(why) => storage::restart(&disk, &why),
            }
            None
        })
        .await
    }
}
