//! The threads of a voting node, and the routes between them.
//!
//! Each TrInX instance and the bundle checker belong to the trusted part. In one process they
//! answer on their caller's thread, but only by the messages of the boundary.

use std::net::TcpListener;
use std::sync::Arc;

use troika_api::Charter;
use troika_attest::Admission;
use troika_attest::certificates::KeyAndChain;
use troika_execution::{self as execution, TransferMessage};
use troika_hybster::HybsterLane;
use troika_runtime::links::{Line, Links, Mesh, Peer, Switchboard};
use troika_runtime::{Gauge, Mailbox, Thread, drive, spawn_vital};
use troika_trinx::Trinx;
use troika_troxy::{self as troxy, BundleChecker, Credentials, Troxy};
use troika_wire::Seat;
use troika_wire::boundary::{FromReplica, ToReplica};
use troika_wire::envelope::Credential;
use troika_wire::ordering::{Lane, LaneInput, LaneOutput, ToOrdering};
use troika_wire::stage::Stage;

use crate::front::{Door, Front};

pub trait Execution:
    Stage<Peer = TransferMessage, Input = execution::Input, Output = execution::Output> + Send + 'static
{
}

impl<S> Execution for S where
    S: Stage<Peer = TransferMessage, Input = execution::Input, Output = execution::Output>
        + Send
        + 'static
{
}

pub struct Start {
    pub admission: Admission,
    pub charter: Charter,
    pub link_certificate: KeyAndChain,
    pub peer_listener: TcpListener,
    pub door: Door,
}

pub fn start<E: Execution>(
    Start { admission, charter, link_certificate, peer_listener, door }: Start,
    execution: fn(&Seat, Credential) -> E,
    front: Front,
) -> anyhow::Result<Vec<Thread>> {
    let Admission { seat, incarnation, enrolment } = admission;
    let key = enrolment.cluster_key();
    let peers = charter.members.iter().map(|member| Peer {
        address: member.peer_address.clone(),
        node_key: member.evidence.identity.node_key.0,
    });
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
        let lane = HybsterLane::new(&seat, index);
        let mut trinx = Trinx::new(&key, seat.members.clone(), seat.me, incarnation, index);
        let run = move || wiring.run_lane(index, lane, line, move |call| trinx.answer(&call));
        threads.push(Thread::spawn(&format!("pillar-{index}"), run)?);
    }

    let executor = execution(&seat, Credentials::new(&key).of_token_digest(enrolment.token_digest));
    let (checker, shared) = (BundleChecker::new(&key, &seat.members), wiring.clone());
    threads.push(Thread::spawn("execution", move || {
        shared.run_executor(executor, executor_line, checker)
    })?);

    let troxy = Troxy::new(&seat, incarnation, &key);
    threads.push(Thread::spawn("troxy", move || {
        spawn_vital(switchboard.operate(peer_listener));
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
                LaneOutput::Execution(message) => {
                    self.executor.post(execution::Input::Ordering(message))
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

    async fn run_executor(
        self: Arc<Self>,
        executor: impl Execution,
        line: Line,
        checker: BundleChecker,
    ) -> anyhow::Result<()> {
        let wakes = vec![self.troxy.gauge().clone(), self.lanes[0].gauge().clone()];
        let links = Links::open(&self.mesh, line);
        drive(executor, self.executor.clone(), links, wakes, Vec::new(), |output| {
            match output {
                execution::Output::Check(check) => {
                    return Some(execution::Input::Verdicts(checker.check(&check)));
                }
                execution::Output::Ordering(message) => {
                    self.lanes[0].post(LaneInput::Node(message))
                }
                execution::Output::Troxy(message) => {
                    self.troxy.post(troxy::Input::Replica(message))
                }
            }
            None
        })
        .await
    }

    /// Troxy never waits for its replica: it can serve from the other nodes' receipts.
    async fn run_troxy(
        self: Arc<Self>,
        troxy: Troxy,
        line: Line,
        door: Door,
        front: Front,
    ) -> anyhow::Result<()> {
        let mut to_clients = front(Door { troxy: Some(self.troxy.clone()), ..door })?;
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
