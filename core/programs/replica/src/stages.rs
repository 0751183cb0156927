//! A replica's threads, and the routes between them and to the trusted part.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_control::start_config::StartConfig;
use troika_disk::Disk;
use troika_execution::{self as execution, Origin};
use troika_hybster::HybsterLane;
use troika_runtime::channels::Callee;
use troika_runtime::links::{EXECUTION_CHANNEL, FIRST_PILLAR_CHANNEL, Links, Mesh};
use troika_runtime::{Gauge, Line, Mailbox, Multiplexer, Outlet, Thread, agent, drive};
use troika_store::Recovered;
use troika_wire::MacKey;
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse, FromReplica, ToReplica};
use troika_wire::counters::{Answer, Call};
use troika_wire::envelope::Credential;
use troika_wire::ordering::{Audit, Lane, LaneInput, LaneOutput, ToOrdering};

use crate::disk_watch::DiskWatch;
use crate::parts::{Execution, Parts};
use crate::storage::{self, Storage};

type Counters = Callee<Vec<Call>, Vec<Answer>>;
/// What signs for a lane.
type Signer<L> = Callee<Vec<<L as Lane>::Call>, Vec<<L as Lane>::Answer>>;
type Notary = Callee<AuthenticatorRequest, AuthenticatorResponse>;

pub struct Start<'a> {
    pub briefing: &'a StartConfig,
    pub owner: Credential,
    pub dir: PathBuf,
    pub storage_key: MacKey,
    pub mesh: Arc<Mesh>,
    pub switchboard: &'a mut Multiplexer,
    pub troxy: Outlet<FromReplica>,
    pub notary: Notary,
    /// May spawn tasks on the thread where Troxy's bundles are wanted.
    pub beside_first_pillar: Option<Box<dyn FnOnce(Inbox) + Send>>,
}

/// Where Troxy's messages go.
#[derive(Clone)]
pub struct Inbox {
    ordering: Outlet<ToOrdering>,
    pub(crate) executor: Mailbox<execution::Input>,
}

impl Inbox {
    pub(crate) fn new(ordering: Outlet<ToOrdering>) -> Self {
        Self { ordering, executor: Mailbox::default() }
    }

    pub fn deliver(&self, message: ToReplica) {
        match message {
            ToReplica::Submit(bundle) => self.ordering.offer(ToOrdering::Submit(bundle)),
            ToReplica::FindReplies(wanted) => {
                self.executor.offer(execution::Input::FindReplies(wanted))
            }
            ToReplica::Depose(epoch, view) => self.ordering.offer(ToOrdering::Depose(epoch, view)),
            ToReplica::Waive(waiver) => self.executor.post(execution::Input::Waive(waiver)),
            ToReplica::Signed(start, signature) => {
                self.executor.post(execution::Input::Signed(start, signature))
            }
        }
    }

    /// To be rung after delivering.
    pub fn gauges(&self) -> Vec<Gauge> {
        vec![self.ordering.gauge.clone(), self.executor.gauge().clone()]
    }
}

/// `counters` has one for each pillar.
pub fn start_hybster<E: Execution>(
    counters: impl Iterator<Item = Counters>,
    start: Start,
    parts: &Parts<E>,
) -> anyhow::Result<(Inbox, Vec<Thread>)> {
    let seat = start.briefing.seat();
    let lanes = (0..seat.settings.pillars).map(|index| HybsterLane::new(&seat, index));
    start_around(lanes.zip(counters).collect(), troika_hybster::audit, start, parts)
}

/// For a protocol whose lanes run in this program.
pub fn start_around<
    L: Lane<Call: Serialize, Answer: DeserializeOwned> + Send + 'static,
    E: Execution,
>(
    lanes: Vec<(L, Signer<L>)>,
    audit: Audit,
    mut start: Start,
    parts: &Parts<E>,
) -> anyhow::Result<(Inbox, Vec<Thread>)> {
    let mailboxes: Vec<_> = lanes.iter().map(|_| Mailbox::default()).collect();
    let first = mailboxes.first().context("there is no pillar")?;
    let inbox = Inbox::new(Outlet::to(first, LaneInput::Node));
    let wiring =
        Wiring { mesh: start.mesh.clone(), troxy: start.troxy.clone(), inbox: inbox.clone() };

    let mut threads = Vec::new();
    for (index, (lane, signer)) in (0..).zip(lanes) {
        let (wiring, mailboxes) = (wiring.clone(), mailboxes.clone());
        let beside = start.beside_first_pillar.take();
        let line = start.switchboard.add_line(FIRST_PILLAR_CHANNEL + index);
        threads.push(Thread::spawn(&format!("pillar-{index}"), move || {
            beside.into_iter().for_each(|beside| beside(wiring.inbox.clone()));
            wiring.run_lane(index, lane, mailboxes, line, signer)
        })?);
    }
    threads.push(start_execution(inbox.clone(), audit, start, parts)?);
    Ok((inbox, threads))
}

pub(crate) fn start_execution<E: Execution>(
    inbox: Inbox,
    audit: Audit,
    start: Start,
    &Parts { execution }: &Parts<E>,
) -> std::io::Result<Thread> {
    let Start { briefing, owner, mesh, switchboard, troxy, notary, .. } = start;
    let (seat, roster) = (briefing.seat(), briefing.roster.clone());
    let executor = move |recovered| execution(Origin { seat, roster, audit, recovered }, owner);
    let disk = Disk { dir: start.dir, key: start.storage_key, sync_folders: agent::sync_folders };
    let (wiring, line) = (Wiring { mesh, troxy, inbox }, switchboard.add_line(EXECUTION_CHANNEL));
    Thread::spawn("execution", move || wiring.run_executor(executor, disk, line, notary))
}

#[derive(Clone)]
struct Wiring {
    mesh: Arc<Mesh>,
    troxy: Outlet<FromReplica>,
    inbox: Inbox,
}

impl Wiring {
    /// All of a replica's work begins at a lane's links, so that is where it is held back.
    async fn run_lane<L: Lane<Call: Serialize, Answer: DeserializeOwned>>(
        self,
        index: u8,
        lane: L,
        lanes: Vec<Mailbox<L::Input>>,
        line: Line,
        signer: Signer<L>,
    ) -> anyhow::Result<()> {
        let Self { mesh, troxy, inbox: Inbox { executor, .. } } = self;
        let own = lanes[usize::from(index)].clone();
        let all = lanes.iter().map(Mailbox::gauge).chain([executor.gauge(), &troxy.gauge]);
        let others: Vec<Gauge> = all.filter(|gauge| *gauge != own.gauge()).cloned().collect();
        let mut ask_signer = signer.open().await?;
        drive(lane, own, Links::open(&mesh, line), others.clone(), others, |output| {
            match output {
                LaneOutput::Trusted(calls) => return Some(LaneInput::Trusted(ask_signer(calls))),
                LaneOutput::Execution(epoch, message) => {
                    executor.post(execution::Input::Ordering(epoch, message))
                }
                LaneOutput::Status(status) => troxy.post(FromReplica::Status(status)),
                LaneOutput::Pillar(status) => troxy.post(FromReplica::Pillar(status)),
                LaneOutput::Sibling(other, message) => {
                    lanes[usize::from(other)].post(LaneInput::Sibling(message))
                }
            }
            None
        })
        .await
    }

    async fn run_executor<E: Execution>(
        self,
        executor: impl FnOnce(Recovered) -> E,
        disk: Disk,
        line: Line,
        notary: Notary,
    ) -> anyhow::Result<()> {
        let Self { mesh, troxy, inbox: Inbox { ordering, executor: own } } = self;
        let told = troxy.clone();
        let watch = DiskWatch::start(move |error| {
            told.post(FromReplica::DiskError(error));
            told.gauge.ring();
        })?;
        storage::await_peers(&mesh).await?;
        let (recovered, log) = storage::open(&disk, &watch).await?;
        let (executor, storage) = (executor(recovered), Storage::start(&disk, log, &own, &watch)?);

        let wakes = vec![troxy.gauge.clone(), ordering.gauge.clone()];
        let mut ask_notary = notary.open().await?;
        drive(executor, own, Links::open(&mesh, line), wakes, Vec::new(), |output| {
            match output {
                execution::Output::Notary(call) => {
                    return Some(execution::Input::Notary(ask_notary(call)));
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
