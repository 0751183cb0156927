//! The cluster, its network and its clock: a queue of events, taken in the order of their time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use troika_execution as execution;
use troika_hybster::messages::Message;
use troika_services::Site;
use troika_troxy::{self as troxy, Credentials, Status, Ticket};
use troika_wire::boundary::FromReplica;
use troika_wire::bundle::BundleSeal;
use troika_wire::ordering::{FromOrdering, LaneInput, ToOrdering};
use troika_wire::stage::Time;
use troika_wire::{
    Digest, Hasher, Incarnation, MacKey, Membership, MembershipError, NodeId, Seat, Settings,
};

use crate::Rng;
use crate::checkers::{
    Agreement, Executions, Value, Violation, WitnessedSite, check_linearizable, check_memory,
};
use crate::clients::Clients;
use crate::forger::Forger;
use crate::network::{Network, Weather};
use crate::node::{Local, Node, Packet, Port, Reaction, Stimulus};
use crate::traitor::Traitor;

type Checked = Result<(), Violation>;
type Filter = Box<dyn Fn(NodeId, NodeId, &Message) -> bool>;

enum Event {
    Packet { from: NodeId, port: Port, bytes: Vec<u8> },
    Local(Local),
    EndTurn(Port),
}

pub struct World {
    pub(crate) rng: Rng,
    pub(crate) network: Network,
    pub(crate) clients: Clients,
    pub(crate) traitors: BTreeMap<NodeId, Traitor>,
    /// Answered since the caller last looked.
    pub(crate) answered: Vec<Ticket>,
    pub(crate) state_transfers: u64,
    now: Time,
    nodes: Vec<Node>,
    observed: Vec<Observed>,
    events: BTreeMap<(Time, u64), (NodeId, Event)>,
    scheduled: u64,
    /// Local channels keep their order, so each remembers its last arrival.
    channels: BTreeMap<(NodeId, Port, Port), Time>,
    blocked: Option<Filter>,
    agreement: Agreement,
    executions: Rc<RefCell<Executions>>,
    trace: Digest,
}

/// What has been seen going in and out of one node's stages.
#[derive(Default)]
struct Observed {
    status: Option<Status>,
    last_receipt: u64,
    requests: usize,
    loose_bundles: BTreeSet<BundleSeal>,
}

impl World {
    /// Checkers pass over the replicas in `faulty`, but not over what their clients are told.
    pub fn new(
        seed: u64,
        size: u8,
        settings: Settings,
        faulty: &[NodeId],
    ) -> Result<Self, MembershipError> {
        let mut rng = Rng::seed_from_u64(seed);
        let key = MacKey::new(&rng.random());
        let incarnations: Vec<_> = (0..size).map(|_| Incarnation(rng.random())).collect();
        let members = Membership::new(rng.random_range(0..3), incarnations.clone())?;
        let credential = Credentials::new(&key).of_token(b"token");
        let executions = Rc::<RefCell<Executions>>::default();

        let node = |(me, incarnation)| {
            let witness = (!faulty.contains(&me)).then(|| executions.clone());
            let site = WitnessedSite { site: Site::new(credential), node: me, witness };
            Node::new(&Seat { me, members: members.clone(), settings }, incarnation, &key, site)
        };
        let mut world = Self {
            nodes: members.nodes().zip(incarnations).map(node).collect(),
            observed: members.nodes().map(|_| Observed::default()).collect(),
            traitors: faulty.iter().map(|node| (*node, Traitor::default())).collect(),
            network: Network { weather: Weather::CALM, cuts: BTreeSet::new() },
            clients: Clients::new(credential),
            answered: Vec::new(),
            state_transfers: 0,
            now: Time::ZERO,
            events: BTreeMap::new(),
            scheduled: 0,
            channels: BTreeMap::new(),
            blocked: None,
            agreement: Agreement::default(),
            trace: Digest::default(),
            executions,
            rng,
        };
        for node in members.nodes() {
            for port in (0..settings.pillars).map(Port::Lane).chain([Port::Troxy]) {
                world.end_turn_by(node, port, Time::ZERO);
            }
        }
        Ok(world)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// A digest of every packet delivered so far and its time.
    pub fn trace(&self) -> Digest {
        self.trace
    }

    pub fn status(&self, node: NodeId) -> Option<Status> {
        self.observed[node.index()].status
    }

    pub fn write(&mut self, through: NodeId, page: u8) -> Ticket {
        self.request(through, page, true)
    }

    pub fn read(&mut self, through: NodeId, page: u8) -> Ticket {
        self.request(through, page, false)
    }

    pub fn result(&self, ticket: Ticket) -> Option<Value> {
        self.clients.result(ticket)
    }

    pub fn cut(&mut self, from: NodeId, to: NodeId) {
        self.network.cuts.insert((from, to));
    }

    pub fn heal(&mut self) {
        self.network.cuts.clear();
    }

    /// Loses the pillars' messages for which `filter(from, to, message)` holds.
    pub fn block(&mut self, filter: impl Fn(NodeId, NodeId, &Message) -> bool + 'static) {
        self.blocked = Some(Box::new(filter));
    }

    pub fn crash(&mut self, node: NodeId) {
        self.nodes[node.index()].crashed = true;
    }

    pub fn is_crashed(&self, node: NodeId) -> bool {
        self.nodes[node.index()].crashed
    }

    pub fn report_link_lost(&mut self, to: NodeId, peer: NodeId) {
        self.nodes[to.index()].link_lost(peer);
    }

    pub fn traitor(&mut self, node: NodeId) -> &mut Traitor {
        self.traitors.entry(node).or_default()
    }

    pub fn forger(&mut self, node: NodeId) -> &mut Forger {
        &mut self.nodes[node.index()].forger
    }

    pub fn send(&mut self, from: NodeId, to: NodeId, pillar: u8, message: Message) {
        self.transmit(from, to, &Packet::Lane(pillar, message));
    }

    pub fn run_for(&mut self, duration: Duration) -> Checked {
        let end = self.now + duration;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            let (node, event) = next.remove();
            if !self.is_crashed(node) {
                self.deliver(node, event)?;
            }
        }
        self.now = end;
        self.executions.borrow().violation.clone().map_or(Ok(()), Err)
    }

    pub fn check_history(&self) -> Checked {
        check_linearizable(self.clients.history())
    }

    fn request(&mut self, node: NodeId, page: u8, write: bool) -> Ticket {
        let (ticket, request) = self.clients.invoke(node, page, write);
        self.observed[node.index()].requests += 1;
        self.post(node, Port::Client, Local::Troxy(troxy::Input::Request(ticket, request)));
        ticket
    }

    fn deliver(&mut self, node: NodeId, event: Event) -> Checked {
        let (port, stimulus) = match event {
            Event::Packet { from, port, bytes } => {
                let traced = Hasher::new("trace").with(&self.trace.0);
                self.trace = traced.with(&self.now.as_nanos().to_be_bytes()).with(&bytes).finish();
                let Some(packet) = Packet::decode(port, &bytes) else { return Ok(()) };
                tracing::trace!(now = ?self.now, %from, to = %node, ?packet);
                (port, Stimulus::Packet(from, packet))
            }
            Event::Local(Local::Client(output)) => return self.tell_client(node, output),
            Event::Local(message) => (message.port(), Stimulus::Local(message)),
            Event::EndTurn(port) => {
                let turn_ends = &mut self.nodes[node.index()].turn_ends;
                if turn_ends.get(&port) != Some(&self.now) {
                    return Ok(());
                }
                turn_ends.remove(&port);
                (port, Stimulus::EndTurn(port))
            }
        };
        let ends_turn = matches!(stimulus, Stimulus::EndTurn(_));
        let _span = tracing::info_span!("", now = ?self.now, %node).entered();
        self.stimulate(node, port, stimulus)?;

        let Some((deadline, retained)) = self.nodes[node.index()].inspect(port) else {
            return Ok(());
        };
        let turn = self.now + Duration::from_micros(self.rng.random_range(1..200));
        if let Some(time) = if ends_turn { deadline.map(|time| time.max(turn)) } else { Some(turn) }
        {
            self.end_turn_by(node, port, time);
        }
        if self.traitors.contains_key(&node) {
            return Ok(());
        }
        let Observed { requests, loose_bundles, .. } = &self.observed[node.index()];
        let seat = &self.nodes[node.index()].forger.seat;
        check_memory(seat, port, retained, *requests, loose_bundles.len())
    }

    fn stimulate(&mut self, node: NodeId, port: Port, stimulus: Stimulus) -> Checked {
        let reaction = match self.traitors.get_mut(&node) {
            Some(traitor) => {
                traitor.react(&mut self.nodes[node.index()], self.now, stimulus, &mut self.rng)
            }
            None => {
                self.observe(node, &stimulus)?;
                self.nodes[node.index()].react(self.now, stimulus)
            }
        };
        let Reaction { sends, outputs } = reaction;
        for (recipient, packet) in sends {
            for to in (0..self.nodes.len() as u8).map(NodeId).filter(|to| recipient.includes(*to)) {
                if to != node || recipient == troika_wire::stage::Recipient::Node(node) {
                    self.transmit(node, to, &packet);
                }
            }
        }
        outputs.into_iter().for_each(|message| self.post(node, port, message));
        Ok(())
    }

    fn observe(&mut self, node: NodeId, stimulus: &Stimulus) -> Checked {
        let observed = &mut self.observed[node.index()];
        match stimulus {
            Stimulus::Local(Local::Executor(execution::Input::Ordering(message))) => {
                match message {
                    FromOrdering::Committed(order, batch) => {
                        self.agreement.observe("batch", *order, node, batch.digest())?;
                    }
                    FromOrdering::Stable(stable) => {
                        self.agreement.observe("state", stable.order, node, stable.state)?;
                    }
                }
            }
            Stimulus::Local(Local::Troxy(troxy::Input::Replica(FromReplica::Executed {
                receipt,
                ..
            }))) => {
                self.state_transfers += u64::from(receipt.order > observed.last_receipt + 1);
                observed.last_receipt = receipt.order;
                self.agreement.observe("receipt", receipt.order, node, receipt.digest())?;
            }
            Stimulus::Local(Local::Lane(_, LaneInput::Node(ToOrdering::Submit(bundle))))
            | Stimulus::Packet(_, Packet::Lane(_, Message::Forward(bundle))) => {
                observed.loose_bundles.insert(*bundle.seal());
            }
            Stimulus::Local(Local::Lane(_, LaneInput::Node(message))) => match message {
                ToOrdering::Executed { bundles, .. } => {
                    observed.loose_bundles.retain(|seal| !bundles.contains(seal));
                }
                ToOrdering::Checkpoint(own) => {
                    self.agreement.observe("state", own.order, node, own.state)?;
                }
                ToOrdering::Submit(_) => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn tell_client(&mut self, node: NodeId, output: troxy::Output) -> Checked {
        match output {
            troxy::Output::Answer(ticket, answer) => {
                self.observed[node.index()].requests -= 1;
                self.answered.push(ticket);
                self.clients.complete(ticket, answer)?;
            }
            troxy::Output::Status(status) => self.observed[node.index()].status = Some(status),
            troxy::Output::Replica(_) => {}
        }
        Ok(())
    }

    fn transmit(&mut self, from: NodeId, to: NodeId, packet: &Packet) {
        if let (Some(blocked), Packet::Lane(_, message)) = (&self.blocked, packet)
            && blocked(from, to, message)
        {
            return;
        }
        for delay in self.network.transit(from, to, &mut self.rng) {
            let (port, bytes) = packet.port_and_bytes();
            self.schedule(self.now + delay, to, Event::Packet { from, port, bytes });
        }
    }

    fn post(&mut self, node: NodeId, source: Port, message: Local) {
        let earliest = self.now + self.network.local_delay(&mut self.rng);
        let arrival = self.channels.entry((node, source, message.port())).or_default();
        *arrival = earliest.max(*arrival);
        let arrival = *arrival;
        self.schedule(arrival, node, Event::Local(message));
    }

    fn end_turn_by(&mut self, node: NodeId, port: Port, time: Time) {
        let turn_ends = &mut self.nodes[node.index()].turn_ends;
        if turn_ends.get(&port).is_none_or(|planned| time < *planned) {
            turn_ends.insert(port, time);
            self.schedule(time, node, Event::EndTurn(port));
        }
    }

    fn schedule(&mut self, time: Time, node: NodeId, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), (node, event));
    }
}
