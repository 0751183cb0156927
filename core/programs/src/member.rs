//! The threads of a node that has joined a cluster, and the routes between them.
//!
//! Each TrInX instance and the notary belong to the trusted part. In one process they
//! answer on their caller's thread, but only by the messages of the boundary.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use troika_attest::Outfit;
use troika_attest::certificates::KeyAndChain;
use troika_disk::Disk;
use troika_execution::{self as execution, Origin, Recovered};
use troika_hybster::HybsterLane;
use troika_runtime::links::{Line, Links, Mesh, Peer, Switchboard};
use troika_runtime::{Gauge, Mailbox, Thread, drive, spawn_vital};
use troika_trinx::Trinx;
use troika_troxy::{self as troxy, Credentials, Notary, Troxy};
use troika_wire::boundary::{FromReplica, ToReplica};
use troika_wire::bundle::UnixMs;
use troika_wire::ordering::{Lane, LaneInput, LaneOutput, ToOrdering};

use crate::disk_watch::DiskWatch;
use crate::front::{Door, Front};
use crate::parts::{Execution, Parts};
use crate::storage::{self, Storage};

const CLOCK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Start {
    pub outfit: Outfit,
    pub dir: PathBuf,
    pub peers: Vec<String>,
    pub link_certificate: KeyAndChain,
    pub peer_listener: TcpListener,
    pub door: Door,
}

pub fn start<E: Execution>(
    Start { outfit, dir, peers, link_certificate, peer_listener, door }: Start,
    &Parts { execution, front, clock }: &Parts<E>,
) -> anyhow::Result<Vec<Thread>> {
    let Outfit { seat, roster, enrolment, node_key, storage_key } = outfit;
    let (key, charter) = (enrolment.cluster_key(), &enrolment.charter);
    ensure!(
        peers.len() == charter.members.len(),
        "`peers` in node.toml must list all {} nodes",
        charter.members.len()
    );
    let peers = peers.into_iter().zip(&charter.members);
    let peers =
        peers.map(|(address, member)| Peer { address, node_key: member.identity.node_key.0 });
    let wiring = Arc::new(Wiring::<HybsterLane> {
        mesh: Arc::new(Mesh::new(
            seat.clone(),
            charter.digest(),
            peers.collect(),
            &link_certificate,
        )?),
        troxy: Mailbox::default(),
        executor: Mailbox::default(),
        lanes: (0..seat.settings.pillars).map(|_| Mailbox::default()).collect(),
    });

    let mut switchboard = Switchboard::default();
    let (troxy_line, executor_line) = (switchboard.add_line(), switchboard.add_line());
    let mut threads = Vec::new();
    for index in 0..seat.settings.pillars {
        let (wiring, line) = (wiring.clone(), switchboard.add_line());
        let (lane, mut trinx) =
            (HybsterLane::new(&seat, index), Trinx::new(&key, &roster, &seat, index));
        let run = move || wiring.run_lane(index, lane, line, move |call| trinx.answer(&call));
        threads.push(Thread::spawn(&format!("pillar-{index}"), run)?);
    }

    let (troxy, notary) = (Troxy::new(&seat, &roster, &key, node_key), Notary::new(&key));
    let owner = Credentials::new(&key).of_token_digest(charter.token_digest);
    let executor = move |recovered| {
        execution(Origin { seat, roster, audit: troika_hybster::audit, recovered }, owner)
    };
    let (disk, shared) = (Disk { dir, key: storage_key }, wiring.clone());
    threads.push(Thread::spawn("execution", move || {
        shared.run_executor(executor, disk, executor_line, notary)
    })?);

    let door = Door { troxy: Some((enrolment, wiring.troxy.clone())), ..door };
    threads.push(Thread::spawn("troxy", move || {
        spawn_vital(switchboard.operate(peer_listener));
        spawn_vital(wiring.clone().read_clock(clock));
        wiring.run_troxy(troxy, troxy_line, door, front)
    })?);
    Ok(threads)
}

struct Wiring<L: Lane> {
    mesh: Arc<Mesh>,
    troxy: Mailbox<troxy::Input>,
    executor: Mailbox<execution::Input>,
    lanes: Vec<Mailbox<L::Input>>,
}

impl<L: Lane> Wiring<L> {
    /// All of a replica's work begins at a lane's links, so that is where it is held back.
    async fn run_lane(
        self: Arc<Self>,
        index: u8,
        lane: L,
        line: Line,
        mut trusted: impl FnMut(L::Call) -> L::Answer,
    ) -> anyhow::Result<()> {
        let inbox = self.lanes[usize::from(index)].clone();
        let others = self.gauges_besides(inbox.gauge());
        drive(lane, inbox, Links::open(&self.mesh, line), others.clone(), others, |output| {
            match output {
                LaneOutput::Trusted(calls) => {
                    return Some(LaneInput::Trusted(calls.into_iter().map(&mut trusted).collect()));
                }
                LaneOutput::Execution(epoch, message) => {
                    self.executor.post(execution::Input::Ordering(epoch, message))
                }
                LaneOutput::Status(status) => {
                    self.troxy.post(troxy::Input::Replica(FromReplica::Status(status)))
                }
                LaneOutput::Sibling(other, message) => {
                    self.lanes[usize::from(other)].post(LaneInput::Sibling(message))
                }
            }
            None
        })
        .await
    }

    async fn run_executor<E: Execution>(
        self: Arc<Self>,
        executor: impl FnOnce(Recovered) -> E,
        disk: Disk,
        line: Line,
        notary: Notary,
    ) -> anyhow::Result<()> {
        let troxy = self.troxy.clone();
        let watch = DiskWatch::start(move |error| {
            troxy.post(troxy::Input::Replica(FromReplica::DiskError(error)));
            troxy.gauge().ring();
        })?;
        let (recovered, log) = storage::open(&disk, &watch).await?;
        let (executor, storage) =
            (executor(recovered), Storage::start(&disk, log, &self.executor, &watch)?);

        let wakes = vec![self.troxy.gauge().clone(), self.lanes[0].gauge().clone()];
        let links = Links::open(&self.mesh, line);
        drive(executor, self.executor.clone(), links, wakes, Vec::new(), |output| {
            match output {
                execution::Output::Notary(call) => {
                    return Some(execution::Input::Notary(notary.answer(call)));
                }
                execution::Output::Ordering(message) => {
                    self.lanes[0].post(LaneInput::Node(message))
                }
                execution::Output::Troxy(message) => {
                    self.troxy.post(troxy::Input::Replica(message))
                }
                execution::Output::Log(job) => _ = storage.log.send(job),
                execution::Output::Save(save) => _ = storage.database.send(save),
                execution::Output::Restart(why) => storage::restart(&disk, &why),
            }
            None
        })
        .await
    }

    async fn read_clock(self: Arc<Self>, clock: fn() -> UnixMs) -> anyhow::Result<()> {
        loop {
            self.troxy.post(troxy::Input::Clock(clock()));
            self.troxy.gauge().ring();
            tokio::time::sleep(CLOCK_INTERVAL).await;
        }
    }

    /// Troxy never waits for its replica: it can serve from the other nodes' receipts.
    async fn run_troxy(
        self: Arc<Self>,
        troxy: Troxy,
        line: Line,
        door: Door,
        front: Front,
    ) -> anyhow::Result<()> {
        let mut to_clients = front(door)?;
        let wakes = vec![self.lanes[0].gauge().clone(), self.executor.gauge().clone()];
        let links = Links::open(&self.mesh, line);
        drive(troxy, self.troxy.clone(), links, wakes, Vec::new(), |output| {
            match output {
                troxy::Output::Replica(ToReplica::Submit(bundle)) => {
                    self.lanes[0].offer(LaneInput::Node(ToOrdering::Submit(bundle)));
                }
                troxy::Output::Replica(ToReplica::FindReplies(wanted)) => {
                    self.executor.offer(execution::Input::FindReplies(wanted));
                }
                troxy::Output::Replica(ToReplica::Signed(start, signature)) => {
                    self.executor.post(execution::Input::Signed(start, signature));
                }
                for_clients => to_clients(for_clients),
            }
            None
        })
        .await
    }

    fn gauges_besides(&self, own: &Gauge) -> Vec<Gauge> {
        let all = self
            .lanes
            .iter()
            .map(Mailbox::gauge)
            .chain([self.executor.gauge(), self.troxy.gauge()]);
        all.filter(|gauge| *gauge != own).cloned().collect()
    }
}
