//! Starts a replica's threads, and routes messages between them and to the trusted part.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_control::start_config::StartConfig;
use troika_disk::{DATABASE, Disk};
use troika_execution::{Executor, ExecutorInit, Input, Output, PeerMessage, RestartReason};
use troika_format1::{Conversion, Format1Database, ServingRows};
use troika_hybster::HybsterLane;
use troika_runtime::agent::sync_folders;
use troika_runtime::links::{EXECUTION_CHANNEL, FIRST_PILLAR_CHANNEL, Links, Mesh};
use troika_runtime::{Gauge, Mailbox, Multiplexer, Outlet, Thread, drive};
use troika_services::Router;
use troika_wire::MacKey;
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse, FromReplica, ToReplica};
use troika_wire::counters::{CounterRequest, CounterResponse};
use troika_wire::envelope::Credential;
use troika_wire::ordering::{Lane, LaneInput, LaneOutput, ProofChecker, ToOrdering};
use troika_wire::stage::Stage;

use crate::Callee;
use crate::disk_monitor::DiskMonitor;
use crate::routing::{self, TroxyRoute};
use crate::storage::{self, DiskWorkers};

/// Troxy's messages are dropped while this much is queued for a stage. Troxy repeats them.
const QUEUED_BYTES_MAX: usize = 64 * 1024 * 1024;

type Counters = Callee<Vec<CounterRequest>, Vec<CounterResponse>>;
/// The component that certifies or signs a lane's messages.
type Signer<L> = Callee<Vec<<L as Lane>::TrustedRequest>, Vec<<L as Lane>::TrustedResponse>>;
type ExecutionStage = dyn Stage<Peer = PeerMessage, Input = Input, Output = Output>;
/// A test or benchmark program can use another function than [`new_executor`].
pub type NewExecutor = fn(ExecutorInit, Credential) -> Box<ExecutionStage>;

pub fn new_executor(init: ExecutorInit, owner: Credential) -> Box<ExecutionStage> {
    Box::new(Executor::new(init, Router::new(owner)))
}

pub struct ReplicaSetup<'a> {
    pub start_config: &'a StartConfig,
    pub new_executor: NewExecutor,
    pub owner: Credential,
    pub dir: PathBuf,
    pub storage_key: MacKey,
    pub mesh: Arc<Mesh>,
    pub multiplexer: &'a mut Multiplexer,
    pub troxy: Outlet<FromReplica>,
    pub authenticator: Callee<AuthenticatorRequest, AuthenticatorResponse>,
    /// Runs on the first pillar's thread, which receives Troxy's bundles, and may spawn tasks
    /// there.
    pub on_first_pillar_thread: Option<Box<dyn FnOnce(ReplicaInbox) + Send>>,
}

/// Routes Troxy's messages to ordering or execution.
#[derive(Clone)]
pub struct ReplicaInbox {
    ordering: Outlet<ToOrdering>,
    pub(crate) executor: Mailbox<Input>,
}

impl ReplicaInbox {
    pub(crate) fn new(ordering: Outlet<ToOrdering>) -> Self {
        Self { ordering, executor: Mailbox::default() }
    }

    pub fn deliver(&self, message: ToReplica) {
        match routing::from_troxy(message) {
            TroxyRoute::Ordering(message) => self.ordering.offer(message, QUEUED_BYTES_MAX),
            TroxyRoute::Executor(input @ Input::FindReplies(_)) => {
                self.executor.offer(input, QUEUED_BYTES_MAX)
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
pub fn start_hybster(
    counters: impl Iterator<Item = Counters>,
    setup: ReplicaSetup,
) -> anyhow::Result<ReplicaInbox> {
    let context = setup.start_config.context();
    let lanes = (0..context.settings.pillars).map(|index| HybsterLane::new(&context, index));
    start_with_lanes(lanes.zip(counters).collect(), troika_hybster::audit, setup)
}

/// Starts a replica whose ordering lanes run in this program.
pub fn start_with_lanes<L>(
    lanes: Vec<(L, Signer<L>)>,
    check_proof: ProofChecker,
    mut setup: ReplicaSetup,
) -> anyhow::Result<ReplicaInbox>
where
    L: Lane<TrustedRequest: Serialize, TrustedResponse: DeserializeOwned> + Send + 'static,
{
    let mailboxes: Vec<Mailbox<L::Input>> = lanes.iter().map(|_| Mailbox::default()).collect();
    let first = mailboxes.first().context("there is no pillar")?;
    let inbox = ReplicaInbox::new(Outlet::to(first, LaneInput::Node));
    for (index, (mut lane, signer)) in (0..).zip(lanes) {
        let (mesh, troxy) = (setup.mesh.clone(), setup.troxy.clone());
        let (inbox, lanes) = (inbox.clone(), mailboxes.clone());
        let spawn_tasks = setup.on_first_pillar_thread.take();
        let listener = setup.multiplexer.add_listener(FIRST_PILLAR_CHANNEL + index);
        let run = move || async move {
            spawn_tasks.into_iter().for_each(|spawn_tasks| spawn_tasks(inbox.clone()));
            let (own, executor) = (lanes[usize::from(index)].clone(), inbox.executor);
            // All of a replica's work enters through a lane's links, so backpressure applies here.
            let all = lanes.iter().map(Mailbox::gauge).chain([executor.gauge(), &troxy.gauge]);
            let others: Vec<Gauge> = all.filter(|gauge| *gauge != own.gauge()).cloned().collect();
            let mut call_signer = signer.open().await?;
            drive(&mut lane, own, Links::open(&mesh, listener), others.clone(), others, |output| {
                match output {
                    LaneOutput::Trusted(calls) => {
                        return Some(LaneInput::Trusted(call_signer(calls)));
                    }
                    LaneOutput::Execution(epoch, message) => {
                        executor.post(Input::Ordering(epoch, message))
                    }
                    LaneOutput::Troxy(status) => troxy.post(status.into()),
                    LaneOutput::Lane(other, message) => {
                        lanes[usize::from(other)].post(LaneInput::Lane(message))
                    }
                }
                None
            })
            .await
        };
        Thread::spawn(&format!("pillar-{index}"), run)?.detach();
    }
    start_execution(inbox.clone(), check_proof, setup)?;
    Ok(inbox)
}

pub(crate) fn start_execution(
    ReplicaInbox { ordering, executor: own }: ReplicaInbox,
    check_proof: ProofChecker,
    setup: ReplicaSetup,
) -> std::io::Result<()> {
    let ReplicaSetup { start_config, new_executor, owner, mesh, troxy, authenticator, .. } = setup;
    let (context, member_keys) = (start_config.context(), start_config.member_keys.clone());
    let mut disk =
        Disk { dir: setup.dir, key: setup.storage_key, database: DATABASE, sync_folders };
    let listener = setup.multiplexer.add_listener(EXECUTION_CHANNEL);
    let run = move || async move {
        let error_outlet = troxy.clone();
        let monitor = DiskMonitor::start(move |error| {
            error_outlet.post(FromReplica::DiskError(error));
            error_outlet.gauge.notify();
        })?;
        let old = Format1Database::open(&mut disk)
            .unwrap_or_else(|error| storage::restart(&disk, &RestartReason::Store(error)));
        let is_upgrading = old.is_some() || storage::is_upgrading(&mesh).await?;
        let opened = match is_upgrading && storage::must_convert(&disk, &monitor).await? {
            true => None,
            false => Some(storage::retry(&disk, &monitor, || disk.open()).await?),
        };
        let (mut executor, workers): (Box<ExecutionStage>, _) = match opened {
            Some((recovered, log)) => {
                let init = ExecutorInit { context, member_keys, check_proof, recovered };
                (new_executor(init, owner), Some(DiskWorkers::start(&disk, log, &own, &monitor)?))
            }
            None => (
                Box::new(Conversion::new(
                    context,
                    member_keys,
                    check_proof,
                    disk.clone(),
                    old.clone(),
                )),
                None,
            ),
        };
        if let Some(old) = old {
            executor = Box::new(ServingRows::new(executor, old));
        }

        let wakes = vec![troxy.gauge.clone(), ordering.gauge.clone()];
        let mut authenticate = authenticator.open().await?;
        drive(&mut *executor, own, Links::open(&mesh, listener), wakes, Vec::new(), |output| {
            match output {
                Output::Authenticator(call) => {
                    return Some(Input::Authenticator(authenticate(call)));
                }
                Output::Ordering(message) => ordering.post(message),
                Output::Troxy(message) => troxy.post(message),
                Output::Log(job) => _ = workers.as_ref().map(|it| it.log.send(job)),
                Output::Save(save) => _ = workers.as_ref().map(|it| it.database.send(save)),
                Output::Restart(why) => storage::restart(&disk, &why),
            }
            None
        })
        .await
    };
    Thread::spawn("execution", run).map(Thread::detach)
}
