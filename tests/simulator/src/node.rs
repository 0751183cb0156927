//! One simulated node: the production stages, connected by the replica program's routing.

use std::ops::ControlFlow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_admin::{AdminInput, AdminOutput, AdminStage};
use troika_broker::BrokerLane;
use troika_execution::{self as execution, Executor, ExecutorInit, LogJob, RestartReason, SaveJob};
use troika_hybster::messages::PillarMessage;
use troika_hybster::{HybsterLane, LaneMessage};
use troika_replica::routing::{self, TroxyRoute};
use troika_splitbft as splitbft;
use troika_troxy::{self as troxy, RequestAuthenticator, Troxy};
use troika_wire::boundary::{AuthenticatorRequest, FromReplica, LaneStatus};
use troika_wire::codec::{decode, encode_into};
use troika_wire::counters::{CounterRequest, CounterResponse};
use troika_wire::epoch::NodeKey;
use troika_wire::ordering::{FromOrdering, Lane, LaneInput, LaneOutput, ToOrdering};
use troika_wire::stage::{Effects, Out, Recipient, Stage, Time};
use troika_wire::{Epoch, MacKey, NodeId, Protocol};

use crate::admin::SimulatedAdmin;
use crate::checkers::ObservedSite;
use crate::compartments::SplitBftCompartments;
use crate::disk::SimulatedDisk;
use crate::event_queue::ByPort;
use crate::trinx_driver::TrinxDriver;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StagePort {
    Troxy,
    Executor,
    Lane(u8),
    Trinx(u8),
    Authenticator,
    Log,
    Database,
    Client,
    Admin,
}

#[derive(Clone, Debug)]
pub enum Packet {
    Troxy(troxy::PeerMessage),
    Executor(execution::PeerMessage),
    Lane(u8, Epoch, PillarMessage),
    Broker(Epoch, troika_broker::messages::BrokerMessage),
}

impl Packet {
    pub fn port_and_bytes(&self) -> (StagePort, Vec<u8>) {
        match self {
            Self::Troxy(message) => (StagePort::Troxy, encode(message)),
            Self::Executor(message) => (StagePort::Executor, encode(message)),
            Self::Lane(lane, epoch, message) => (StagePort::Lane(*lane), encode(&(epoch, message))),
            Self::Broker(epoch, message) => (StagePort::Lane(0), encode(&(epoch, message))),
        }
    }

    pub fn decode(protocol: Protocol, port: StagePort, bytes: &[u8]) -> Option<Self> {
        match port {
            StagePort::Troxy => decode(bytes).ok().map(Self::Troxy),
            StagePort::Executor => decode(bytes).ok().map(Self::Executor),
            StagePort::Lane(_) if protocol == Protocol::SplitBft => {
                decode(bytes).ok().map(|(epoch, message)| Self::Broker(epoch, message))
            }
            StagePort::Lane(lane) => {
                decode(bytes).ok().map(|(epoch, message)| Self::Lane(lane, epoch, message))
            }
            _ => None,
        }
    }
}

/// A message inside a node.
pub enum LocalMessage {
    Troxy(troxy::Input),
    Executor(execution::Input),
    Lane(u8, LaneInput<LaneMessage, CounterResponse>),
    Trinx(u8, Vec<CounterRequest>),
    /// Requests from a broker to its Preparation and Confirmation. `Votes` carries the responses.
    Compartments(Vec<splitbft::CompartmentRequest>),
    Votes(Vec<splitbft::CompartmentResponse>),
    Gate(Epoch, FromOrdering),
    Authenticator(AuthenticatorRequest),
    Log(LogJob),
    Save(SaveJob),
    Restart(RestartReason),
    Client(troxy::Output),
    Admin(AdminInput),
    AdminDriver(AdminOutput),
}

impl LocalMessage {
    pub fn port(&self) -> StagePort {
        match self {
            Self::Troxy(_) => StagePort::Troxy,
            Self::Executor(_) | Self::Gate(..) => StagePort::Executor,
            Self::Compartments(_) => StagePort::Trinx(0),
            Self::Votes(_) => StagePort::Lane(0),
            Self::Lane(lane, _) => StagePort::Lane(*lane),
            Self::Trinx(lane, _) => StagePort::Trinx(*lane),
            Self::Authenticator(_) => StagePort::Authenticator,
            Self::Log(_) => StagePort::Log,
            Self::Save(_) => StagePort::Database,
            Self::Client(_) | Self::Restart(_) | Self::AdminDriver(_) => StagePort::Client,
            Self::Admin(_) => StagePort::Admin,
        }
    }
}

pub enum NodeInput {
    Packet(NodeId, Packet),
    Local(LocalMessage),
    EndTurn(StagePort),
}

pub type NodeEffects = Effects<Packet, LocalMessage>;

pub struct SimulatedNode {
    pub trinx_driver: TrinxDriver,
    /// Set under SplitBFT, in which case `lanes` is empty.
    pub compartments: Option<SplitBftCompartments>,
    pub admin: Option<SimulatedAdmin>,
    pub disk: SimulatedDisk,
    pub turn_ends: ByPort<Option<Time>>,
    troxy: Troxy,
    authenticator: RequestAuthenticator,
    executor: Executor<ObservedSite>,
    lanes: Vec<HybsterLane>,
}

impl SimulatedNode {
    pub fn new(
        origin: ExecutorInit,
        key: &MacKey,
        node_key: NodeKey,
        site: ObservedSite,
        disk: SimulatedDisk,
        compartments: Option<SplitBftCompartments>,
    ) -> Self {
        let ExecutorInit { context, member_keys, .. } = &origin;
        let lanes = if compartments.is_some() { 0 } else { context.settings.pillars };
        Self {
            trinx_driver: TrinxDriver::new(context, member_keys, key),
            compartments,
            admin: None,
            disk,
            turn_ends: ByPort::default(),
            troxy: Troxy::new(context, member_keys, key, node_key),
            authenticator: RequestAuthenticator::new(key, context.protocol),
            lanes: (0..lanes).map(|lane| HybsterLane::new(context, lane)).collect(),
            executor: Executor::new(origin, site),
        }
    }

    pub fn handle(&mut self, now: Time, node_input: NodeInput) -> NodeEffects {
        let node_input = match &mut self.compartments {
            Some(compartments) => match in_compartments(compartments, now, node_input) {
                ControlFlow::Break(effects) => return effects,
                ControlFlow::Continue(node_input) => node_input,
            },
            None => node_input,
        };
        match node_input {
            NodeInput::Packet(from, Packet::Troxy(message)) => {
                self.on_troxy(|stage, out| stage.handle_peer(now, from, message, out))
            }
            NodeInput::Packet(from, Packet::Executor(message)) => {
                self.on_executor(|stage, out| stage.handle_peer(now, from, message, out))
            }
            NodeInput::Packet(from, Packet::Lane(lane, epoch, message)) => {
                self.on_lane(lane, |stage, out| stage.handle_peer(now, from, (epoch, message), out))
            }
            NodeInput::Local(LocalMessage::Troxy(input)) => {
                self.on_troxy(|stage, out| stage.handle_input(now, input, out))
            }
            NodeInput::Local(LocalMessage::Executor(input)) => {
                self.on_executor(|stage, out| stage.handle_input(now, input, out))
            }
            NodeInput::Local(LocalMessage::Lane(lane, input)) => {
                self.on_lane(lane, |stage, out| stage.handle_input(now, input, out))
            }
            NodeInput::Local(LocalMessage::Trinx(lane, calls)) => {
                let answers =
                    calls.iter().map(|call| self.trinx_driver.answer(lane, call)).collect();
                single_output(LocalMessage::Lane(lane, LaneInput::Trusted(round_trip(&answers))))
            }
            NodeInput::Local(LocalMessage::Authenticator(call)) => {
                single_output(LocalMessage::Executor(execution::Input::Authenticator(round_trip(
                    &self.authenticator.handle_request(call),
                ))))
            }
            NodeInput::Local(LocalMessage::Log(job)) => {
                let is_append = matches!(job, LogJob::Append(_));
                self.disk.finish(job);
                if is_append {
                    single_output(LocalMessage::Executor(execution::Input::Appended))
                } else {
                    NodeEffects::default()
                }
            }
            NodeInput::Local(LocalMessage::Save(job)) => single_output(match job.run() {
                Ok(done) => LocalMessage::Executor(done),
                Err(error) => LocalMessage::Restart(RestartReason::Store(error)),
            }),
            NodeInput::EndTurn(StagePort::Troxy) => {
                self.on_troxy(|stage, out| stage.end_turn(now, out))
            }
            NodeInput::EndTurn(StagePort::Executor) => {
                self.on_executor(|stage, out| stage.end_turn(now, out))
            }
            NodeInput::EndTurn(StagePort::Lane(lane)) => {
                self.on_lane(lane, |stage, out| stage.end_turn(now, out))
            }
            NodeInput::Local(LocalMessage::Admin(input)) => {
                self.on_admin(|stage, out| stage.handle_input(now, input, out))
            }
            NodeInput::EndTurn(StagePort::Admin) => {
                self.on_admin(|stage, out| stage.end_turn(now, out))
            }
            NodeInput::Packet(..) | NodeInput::Local(_) | NodeInput::EndTurn(_) => {
                NodeEffects::default()
            }
        }
    }

    pub fn link_lost(&mut self, peer: NodeId) {
        self.lanes.iter_mut().for_each(|lane| lane.handle_link_lost(peer));
        self.compartments.iter_mut().for_each(|own| own.broker.handle_link_lost(peer));
    }

    /// The deadline of the stage at `port`, and the number of items that it retains.
    pub fn inspect(&self, port: StagePort) -> Option<(Option<Time>, usize)> {
        fn snapshot(stage: &impl Stage) -> (Option<Time>, usize) {
            (stage.deadline(), stage.retained())
        }
        match port {
            StagePort::Troxy => Some(snapshot(&self.troxy)),
            StagePort::Executor => Some(snapshot(&self.executor)),
            StagePort::Admin => self.admin.as_ref().map(|admin| snapshot(&admin.stage)),
            StagePort::Lane(lane) => Some(match &self.compartments {
                Some(own) => snapshot(&own.broker),
                None => snapshot(&self.lanes[usize::from(lane)]),
            }),
            _ => None,
        }
    }

    fn on_troxy(&mut self, act: impl Act<Troxy>) -> NodeEffects {
        run(&mut self.troxy, act, Packet::Troxy, |output| match output {
            troxy::Output::Replica(message) => match routing::from_troxy(round_trip(&message)) {
                TroxyRoute::Ordering(message) => to_ordering(message),
                TroxyRoute::Executor(input) => LocalMessage::Executor(input),
            },
            for_client => LocalMessage::Client(for_client),
        })
    }

    fn on_admin(&mut self, act: impl Act<AdminStage>) -> NodeEffects {
        let Some(admin) = &mut self.admin else { return NodeEffects::default() };
        let mut out = Effects::default();
        act(&mut admin.stage, &mut out);
        self.disk.sealed_config = admin.sealed_config();
        let outputs = out.outputs.into_iter().map(LocalMessage::AdminDriver).collect();
        NodeEffects { sends: Vec::new(), outputs }
    }

    fn on_executor(&mut self, act: impl Act<Executor<ObservedSite>>) -> NodeEffects {
        run(&mut self.executor, act, Packet::Executor, |output| match output {
            execution::Output::Ordering(message) => to_ordering(message),
            execution::Output::Authenticator(call) => {
                LocalMessage::Authenticator(round_trip(&call))
            }
            execution::Output::Log(job) => LocalMessage::Log(job),
            execution::Output::Save(save) => LocalMessage::Save(save),
            execution::Output::Restart(why) => LocalMessage::Restart(why),
            execution::Output::Troxy(message) => to_troxy(&message),
        })
    }

    fn on_lane(&mut self, lane: u8, act: impl Act<HybsterLane>) -> NodeEffects {
        let packet = |(epoch, message)| Packet::Lane(lane, epoch, message);
        run_lane(&mut self.lanes[usize::from(lane)], act, packet, |output| match output {
            LaneOutput::Execution(epoch, message) => {
                LocalMessage::Executor(execution::Input::Ordering(epoch, message))
            }
            LaneOutput::Troxy(status) => to_troxy(&status.into()),
            LaneOutput::Lane(other, message) => LocalMessage::Lane(other, LaneInput::Lane(message)),
            LaneOutput::Trusted(calls) => LocalMessage::Trinx(lane, round_trip(&calls)),
        })
    }
}

/// Handles input for the SplitBFT components, and returns any other input unchanged.
fn in_compartments(
    own: &mut SplitBftCompartments,
    now: Time,
    node_input: NodeInput,
) -> ControlFlow<NodeEffects, NodeInput> {
    let broker = &mut own.broker;
    ControlFlow::Break(match node_input {
        NodeInput::Packet(from, Packet::Broker(epoch, message)) => {
            on_broker(broker, |stage, out| stage.handle_peer(now, from, (epoch, message), out))
        }
        NodeInput::Local(LocalMessage::Lane(_, LaneInput::Node(message))) => {
            if let ToOrdering::Enter(certificate) = &message {
                own.signers.iter_mut().for_each(|copy| _ = copy.enter_epoch(certificate));
            }
            let input = round_trip(&own.gate.forward(message));
            on_broker(broker, |stage, out| {
                input.into_iter().for_each(|one| stage.handle_input(now, one, out))
            })
        }
        NodeInput::Local(LocalMessage::Votes(answers)) => on_broker(broker, |stage, out| {
            stage.handle_input(now, LaneInput::Trusted(answers), out)
        }),
        NodeInput::EndTurn(StagePort::Lane(_)) => {
            on_broker(broker, |stage, out| stage.end_turn(now, out))
        }
        NodeInput::Local(LocalMessage::Compartments(calls)) => {
            let answers = calls.into_iter().map(|call| own.handle(call)).collect();
            single_output(LocalMessage::Votes(round_trip(&answers)))
        }
        NodeInput::Local(LocalMessage::Gate(epoch, claim)) if own.gate.accepts(epoch, &claim) => {
            single_output(LocalMessage::Executor(execution::Input::Ordering(epoch, claim)))
        }
        other => return ControlFlow::Continue(other),
    })
}

fn on_broker(broker: &mut BrokerLane, act: impl Act<BrokerLane>) -> NodeEffects {
    let packet = |(epoch, message)| Packet::Broker(epoch, message);
    run_lane(broker, act, packet, |output| match output {
        LaneOutput::Execution(epoch, claim) => LocalMessage::Gate(epoch, round_trip(&claim)),
        LaneOutput::Troxy(status) => to_troxy(&status.into()),
        LaneOutput::Trusted(calls) => LocalMessage::Compartments(round_trip(&calls)),
        // The broker is the only lane.
        LaneOutput::Lane(..) => LocalMessage::Votes(Vec::new()),
    })
}

fn run_lane<L: Lane>(
    lane: &mut L,
    act: impl Act<L>,
    packet: impl Fn(L::Peer) -> Packet,
    route: impl Fn(L::Output) -> LocalMessage,
) -> NodeEffects {
    let act = |stage: &mut L, out: &mut Out<L>| {
        act(stage, out);
        // No stage uses pillar status, so delivering it would only slow the run.
        out.outputs.retain(|output| !matches!(output, LaneOutput::Troxy(LaneStatus::Pillar(_))));
    };
    run(lane, act, packet, route)
}

trait Act<S: Stage>: FnOnce(&mut S, &mut Effects<S::Peer, S::Output>) {}
impl<S: Stage, F: FnOnce(&mut S, &mut Effects<S::Peer, S::Output>)> Act<S> for F {}

fn run<S: Stage>(
    stage: &mut S,
    act: impl Act<S>,
    packet: impl Fn(S::Peer) -> Packet,
    route: impl Fn(S::Output) -> LocalMessage,
) -> NodeEffects {
    let mut out = Effects::default();
    act(stage, &mut out);
    let sends: Vec<(Recipient, Packet)> =
        out.sends.into_iter().map(|(to, message)| (to, packet(message))).collect();
    NodeEffects { sends, outputs: out.outputs.into_iter().map(route).collect() }
}

fn single_output(message: LocalMessage) -> NodeEffects {
    NodeEffects { sends: Vec::new(), outputs: vec![message] }
}

pub fn to_ordering(message: ToOrdering) -> LocalMessage {
    LocalMessage::Lane(0, LaneInput::Node(message))
}

pub fn to_troxy(message: &FromReplica) -> LocalMessage {
    LocalMessage::Troxy(troxy::Input::Replica(round_trip(message)))
}

/// Preallocates enough for most messages, which avoids reallocation.
fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(384);
    encode_into(message, &mut bytes);
    bytes
}

/// Serializes and parses a message, as happens between the trusted part and the replica.
#[expect(clippy::expect_used, reason = "a panic here is a bug, and is reported with its seed")]
fn round_trip<T: Serialize + DeserializeOwned>(message: &T) -> T {
    decode(&encode(message)).expect("a boundary message must survive its encoding")
}
