//! One simulated node: the production stages, wired as the replica program wires them.

use std::ops::ControlFlow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_broker::BrokerLane;
use troika_execution::{self as execution, Executor, LogJob, Origin, Restart, Save};
use troika_hybster::messages::Message;
use troika_hybster::{HybsterLane, Sibling};
use troika_splitbft as splitbft;
use troika_troxy::{self as troxy, RequestAuthenticator, Troxy};
use troika_wire::boundary::{AuthenticatorRequest, FromReplica, ToReplica};
use troika_wire::codec::{decode, encode_into};
use troika_wire::counters::{Answer, Call};
use troika_wire::epoch::NodeKey;
use troika_wire::ordering::{FromOrdering, Lane, LaneInput, LaneOutput, ToOrdering};
use troika_wire::stage::{Effects, Out, Recipient, Stage, Time};
use troika_wire::{Epoch, MacKey, NodeId, Protocol};

use crate::agenda::ByPort;
use crate::checkers::WitnessedSite;
use crate::compartments::Compartments;
use crate::disk::Disk;
use crate::forger::Forger;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Troxy,
    Executor,
    Lane(u8),
    Trinx(u8),
    Notary,
    Log,
    Database,
    Client,
}

#[derive(Clone, Debug)]
pub enum Packet {
    Troxy(troxy::PeerMessage),
    Executor(execution::PeerMessage),
    Lane(u8, Epoch, Message),
    Broker(Epoch, troika_broker::messages::Message),
}

impl Packet {
    pub fn port_and_bytes(&self) -> (Port, Vec<u8>) {
        match self {
            Self::Troxy(message) => (Port::Troxy, encode(message)),
            Self::Executor(message) => (Port::Executor, encode(message)),
            Self::Lane(lane, epoch, message) => (Port::Lane(*lane), encode(&(epoch, message))),
            Self::Broker(epoch, message) => (Port::Lane(0), encode(&(epoch, message))),
        }
    }

    pub fn decode(protocol: Protocol, port: Port, bytes: &[u8]) -> Option<Self> {
        match port {
            Port::Troxy => decode(bytes).ok().map(Self::Troxy),
            Port::Executor => decode(bytes).ok().map(Self::Executor),
            Port::Lane(_) if protocol == Protocol::SplitBft => {
                decode(bytes).ok().map(|(epoch, message)| Self::Broker(epoch, message))
            }
            Port::Lane(lane) => {
                decode(bytes).ok().map(|(epoch, message)| Self::Lane(lane, epoch, message))
            }
            _ => None,
        }
    }
}

/// A message inside a node.
#[derive(Debug)]
pub enum Local {
    Troxy(troxy::Input),
    Executor(execution::Input),
    Lane(u8, LaneInput<Sibling, Answer>),
    Trinx(u8, Vec<Call>),
    /// From a broker to its Preparation and Confirmation, and back.
    Compartments(Vec<splitbft::Call>),
    Votes(Vec<splitbft::Answer>),
    Gate(Epoch, FromOrdering),
    Notary(AuthenticatorRequest),
    Log(LogJob),
    Save(Save),
    Restart(Restart),
    Client(troxy::Output),
}

impl Local {
    pub fn port(&self) -> Port {
        match self {
            Self::Troxy(_) => Port::Troxy,
            Self::Executor(_) | Self::Gate(..) => Port::Executor,
            Self::Compartments(_) => Port::Trinx(0),
            Self::Votes(_) => Port::Lane(0),
            Self::Lane(lane, _) => Port::Lane(*lane),
            Self::Trinx(lane, _) => Port::Trinx(*lane),
            Self::Notary(_) => Port::Notary,
            Self::Log(_) => Port::Log,
            Self::Save(_) => Port::Database,
            Self::Client(_) | Self::Restart(_) => Port::Client,
        }
    }
}

pub enum Stimulus {
    Packet(NodeId, Packet),
    Local(Local),
    EndTurn(Port),
}

pub type Reaction = Effects<Packet, Local>;

pub struct Node {
    pub forger: Forger,
    /// Under SplitBFT, and then there are no lanes.
    pub compartments: Option<Compartments>,
    pub disk: Disk,
    pub turn_ends: ByPort<Option<Time>>,
    troxy: Troxy,
    notary: RequestAuthenticator,
    executor: Executor<WitnessedSite>,
    lanes: Vec<HybsterLane>,
}

impl Node {
    pub fn new(
        origin: Origin,
        key: &MacKey,
        node_key: NodeKey,
        site: WitnessedSite,
        disk: Disk,
        compartments: Option<Compartments>,
    ) -> Self {
        let Origin { seat, roster, .. } = &origin;
        let lanes = if compartments.is_some() { 0 } else { seat.settings.pillars };
        Self {
            forger: Forger::new(seat, roster, key),
            compartments,
            disk,
            turn_ends: ByPort::default(),
            troxy: Troxy::new(seat, roster, key, node_key),
            notary: RequestAuthenticator::new(key, seat.protocol),
            lanes: (0..lanes).map(|lane| HybsterLane::new(seat, lane)).collect(),
            executor: Executor::new(origin, site),
        }
    }

    pub fn react(&mut self, now: Time, stimulus: Stimulus) -> Reaction {
        let stimulus = match &mut self.compartments {
            Some(compartments) => match in_compartments(compartments, now, stimulus) {
                ControlFlow::Break(reaction) => return reaction,
                ControlFlow::Continue(stimulus) => stimulus,
            },
            None => stimulus,
        };
        match stimulus {
            Stimulus::Packet(from, Packet::Troxy(message)) => {
                self.on_troxy(|stage, out| stage.handle_peer(now, from, message, out))
            }
            Stimulus::Packet(from, Packet::Executor(message)) => {
                self.on_executor(|stage, out| stage.handle_peer(now, from, message, out))
            }
            Stimulus::Packet(from, Packet::Lane(lane, epoch, message)) => {
                self.on_lane(lane, |stage, out| stage.handle_peer(now, from, (epoch, message), out))
            }
            Stimulus::Local(Local::Troxy(input)) => {
                self.on_troxy(|stage, out| stage.handle_input(now, input, out))
            }
            Stimulus::Local(Local::Executor(input)) => {
                self.on_executor(|stage, out| stage.handle_input(now, input, out))
            }
            Stimulus::Local(Local::Lane(lane, input)) => {
                self.on_lane(lane, |stage, out| stage.handle_input(now, input, out))
            }
            Stimulus::Local(Local::Trinx(lane, calls)) => {
                let answers = calls.iter().map(|call| self.forger.answer(lane, call)).collect();
                only(Local::Lane(lane, LaneInput::Trusted(across_boundary(&answers))))
            }
            Stimulus::Local(Local::Notary(call)) => only(Local::Executor(
                execution::Input::Notary(across_boundary(&self.notary.answer(call))),
            )),
            Stimulus::Local(Local::Log(job)) => {
                let is_append = matches!(job, LogJob::Append(_));
                self.disk.finish(job);
                if is_append {
                    only(Local::Executor(execution::Input::Appended))
                } else {
                    Reaction::default()
                }
            }
            Stimulus::Local(Local::Save(Save { state, label })) => only(match state.save(label) {
                Ok(()) => Local::Executor(execution::Input::Saved),
                Err(error) => Local::Restart(Restart::Store(error)),
            }),
            Stimulus::EndTurn(Port::Troxy) => self.on_troxy(|stage, out| stage.end_turn(now, out)),
            Stimulus::EndTurn(Port::Executor) => {
                self.on_executor(|stage, out| stage.end_turn(now, out))
            }
            Stimulus::EndTurn(Port::Lane(lane)) => {
                self.on_lane(lane, |stage, out| stage.end_turn(now, out))
            }
            Stimulus::Packet(..) | Stimulus::Local(_) | Stimulus::EndTurn(_) => Reaction::default(),
        }
    }

    pub fn link_lost(&mut self, peer: NodeId) {
        self.lanes.iter_mut().for_each(|lane| lane.handle_link_lost(peer));
        self.compartments.iter_mut().for_each(|own| own.broker.handle_link_lost(peer));
    }

    /// The deadline of the stage at `port`, and how much it holds.
    pub fn inspect(&self, port: Port) -> Option<(Option<Time>, usize)> {
        fn of(stage: &impl Stage) -> (Option<Time>, usize) {
            (stage.deadline(), stage.retained())
        }
        match port {
            Port::Troxy => Some(of(&self.troxy)),
            Port::Executor => Some(of(&self.executor)),
            Port::Lane(lane) => Some(match &self.compartments {
                Some(own) => of(&own.broker),
                None => of(&self.lanes[usize::from(lane)]),
            }),
            _ => None,
        }
    }

    fn on_troxy(&mut self, act: impl Act<Troxy>) -> Reaction {
        run(&mut self.troxy, act, Packet::Troxy, |output| match output {
            troxy::Output::Replica(message) => match across_boundary(&message) {
                ToReplica::Submit(bundle) => to_ordering(ToOrdering::Submit(bundle)),
                ToReplica::Signed(start, signature) => {
                    Local::Executor(execution::Input::Signed(start, signature))
                }
                ToReplica::Depose(epoch, view) => to_ordering(ToOrdering::Depose(epoch, view)),
                ToReplica::Waive(waiver) => Local::Executor(execution::Input::Waive(waiver)),
                ToReplica::FindReplies(wanted) => {
                    Local::Executor(execution::Input::FindReplies(wanted))
                }
            },
            for_client => Local::Client(for_client),
        })
    }

    fn on_executor(&mut self, act: impl Act<Executor<WitnessedSite>>) -> Reaction {
        run(&mut self.executor, act, Packet::Executor, |output| match output {
            execution::Output::Ordering(message) => to_ordering(message),
            execution::Output::Notary(call) => Local::Notary(across_boundary(&call)),
            execution::Output::Log(job) => Local::Log(job),
            execution::Output::Save(save) => Local::Save(save),
            execution::Output::Restart(why) => Local::Restart(why),
            execution::Output::Troxy(message) => to_troxy(&message),
        })
    }

    fn on_lane(&mut self, lane: u8, act: impl Act<HybsterLane>) -> Reaction {
        let packet = |(epoch, message)| Packet::Lane(lane, epoch, message);
        run_lane(&mut self.lanes[usize::from(lane)], act, packet, |output| match output {
            LaneOutput::Execution(epoch, message) => {
                Local::Executor(execution::Input::Ordering(epoch, message))
            }
            LaneOutput::Status(status) => to_troxy(&FromReplica::Status(status)),
            LaneOutput::Pillar(status) => to_troxy(&FromReplica::Pillar(status)),
            LaneOutput::Sibling(other, message) => Local::Lane(other, LaneInput::Sibling(message)),
            LaneOutput::Trusted(calls) => Local::Trinx(lane, across_boundary(&calls)),
        })
    }
}

/// Hands back what is for another stage.
fn in_compartments(
    own: &mut Compartments,
    now: Time,
    stimulus: Stimulus,
) -> ControlFlow<Reaction, Stimulus> {
    let broker = &mut own.broker;
    ControlFlow::Break(match stimulus {
        Stimulus::Packet(from, Packet::Broker(epoch, message)) => {
            on_broker(broker, |stage, out| stage.handle_peer(now, from, (epoch, message), out))
        }
        Stimulus::Local(Local::Lane(_, LaneInput::Node(message))) => {
            if let ToOrdering::Enter(certificate) = &message {
                own.copies.iter_mut().for_each(|copy| _ = copy.enter(certificate));
            }
            let input = across_boundary(&own.gate.pass_on(message));
            on_broker(broker, |stage, out| {
                input.into_iter().for_each(|one| stage.handle_input(now, one, out))
            })
        }
        Stimulus::Local(Local::Votes(answers)) => on_broker(broker, |stage, out| {
            stage.handle_input(now, LaneInput::Trusted(answers), out)
        }),
        Stimulus::EndTurn(Port::Lane(_)) => {
            on_broker(broker, |stage, out| stage.end_turn(now, out))
        }
        Stimulus::Local(Local::Compartments(calls)) => {
            let answers = calls.into_iter().map(|call| own.answer(call)).collect();
            only(Local::Votes(across_boundary(&answers)))
        }
        Stimulus::Local(Local::Gate(epoch, claim)) if own.gate.admits(epoch, &claim) => {
            only(Local::Executor(execution::Input::Ordering(epoch, claim)))
        }
        other => return ControlFlow::Continue(other),
    })
}

fn on_broker(broker: &mut BrokerLane, act: impl Act<BrokerLane>) -> Reaction {
    let packet = |(epoch, message)| Packet::Broker(epoch, message);
    run_lane(broker, act, packet, |output| match output {
        LaneOutput::Execution(epoch, claim) => Local::Gate(epoch, across_boundary(&claim)),
        LaneOutput::Status(status) => to_troxy(&FromReplica::Status(status)),
        LaneOutput::Pillar(status) => to_troxy(&FromReplica::Pillar(status)),
        LaneOutput::Trusted(calls) => Local::Compartments(across_boundary(&calls)),
        LaneOutput::Sibling(..) => Local::Votes(Vec::new()),
    })
}

fn run_lane<L: Lane>(
    lane: &mut L,
    act: impl Act<L>,
    packet: impl Fn(L::Peer) -> Packet,
    route: impl Fn(L::Output) -> Local,
) -> Reaction {
    let act = |stage: &mut L, out: &mut Out<L>| {
        act(stage, out);
        // No stage acts on it, so it would only slow the run.
        out.outputs.retain(|output| !matches!(output, LaneOutput::Pillar(_)));
    };
    run(lane, act, packet, route)
}

trait Act<S: Stage>: FnOnce(&mut S, &mut Effects<S::Peer, S::Output>) {}
impl<S: Stage, F: FnOnce(&mut S, &mut Effects<S::Peer, S::Output>)> Act<S> for F {}

fn run<S: Stage>(
    stage: &mut S,
    act: impl Act<S>,
    packet: impl Fn(S::Peer) -> Packet,
    route: impl Fn(S::Output) -> Local,
) -> Reaction {
    let mut out = Effects::default();
    act(stage, &mut out);
    let sends: Vec<(Recipient, Packet)> =
        out.sends.into_iter().map(|(to, message)| (to, packet(message))).collect();
    Reaction { sends, outputs: out.outputs.into_iter().map(route).collect() }
}

fn only(message: Local) -> Reaction {
    Reaction { sends: Vec::new(), outputs: vec![message] }
}

pub fn to_ordering(message: ToOrdering) -> Local {
    Local::Lane(0, LaneInput::Node(message))
}

pub fn to_troxy(message: &FromReplica) -> Local {
    Local::Troxy(troxy::Input::Replica(across_boundary(message)))
}

/// With room for most messages, which spares the vector its growing.
fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(384);
    encode_into(message, &mut bytes);
    bytes
}

/// The trusted part and the replica share no memory, so what passes between them is serialized.
#[expect(clippy::expect_used, reason = "a failure here is a finding, and prints its seed")]
fn across_boundary<T: Serialize + DeserializeOwned>(message: &T) -> T {
    decode(&encode(message)).expect("a boundary message must survive its encoding")
}
