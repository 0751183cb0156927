//! The cluster, its network and its clock: a queue of events, taken in the order of their time.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use troika_execution::{self as execution, LogJob, Restart};
use troika_hybster::messages::Message;
use troika_troxy::{self as troxy, Status, Ticket};
use troika_wire::cache::{CacheSettings, Via};
use troika_wire::epoch::ForcedStart;
use troika_wire::health::{Health, Phase};
use troika_wire::ordering::{LaneInput, ToOrdering};
use troika_wire::stage::{Recipient, Time};
use troika_wire::{Digest, Epoch, NodeId, Protocol, Settings, StreamDigest, View};

use crate::Rng;
use crate::agenda::Agenda;
use crate::checkers::{Value, Violation, check_linearizable, check_memory};
use crate::clients::Clients;
use crate::dealing::{self, Dealing};
use crate::disk::Disk;
use crate::forger::Forger;
use crate::hosts::{Host, Provision};
use crate::network::{Network, Weather};
use crate::node::{Local, Node, Packet, Port, Reaction, Stimulus};
use crate::takeover::Takeover;
use crate::terms::ORDER_TICKET;
use crate::traitor::Traitor;
use crate::watching::{self, Watching};
use crate::wiretap::Wiretap;
use crate::witness::Witness;

type Checked = Result<(), Violation>;
type Filter = Box<dyn Fn(NodeId, NodeId, &Message) -> bool>;
/// An event for one start of one host.
type Planned = (HostId, u64, Event);
/// A node's own host has the node's number. Clones come after.
pub type HostId = usize;

const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
const NEWS_DELAY: Duration = Duration::from_millis(300);

enum Event {
    Packet {
        from: NodeId,
        port: Port,
        bytes: Rc<[u8]>,
    },
    Local(Local),
    EndTurn(Port),
    ReadClock {
        is_first: bool,
    },
    /// From a node in the next term, which has no link to this one.
    News,
}

pub struct World {
    pub(crate) rng: Rng,
    pub(crate) network: Network,
    pub(crate) clients: Clients,
    pub(crate) watching: Watching,
    pub dealing: Dealing,
    pub(crate) traitors: BTreeMap<NodeId, Traitor>,
    pub takeover: Takeover,
    pub wiretap: Option<Wiretap>,
    /// Answered since the caller last looked.
    pub(crate) answered: Vec<Ticket>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) witness: Witness,
    /// An ambush waits for an epoch above this one.
    pub(crate) ambush_after: Option<Epoch>,
    pub(crate) to_be_gagged: Option<HostId>,
    /// Whether clocks are read after a node's start too, which a script that counts order numbers
    /// could not bear.
    pub clocks_run: bool,
    pub(crate) provision: Provision,
    now: Time,
    events: Agenda<Planned>,
    blocked: Option<Filter>,
    trace: StreamDigest,
}

impl World {
    pub fn new(
        seed: u64,
        size: u8,
        settings: Settings,
        faulty: &[NodeId],
    ) -> Result<Self, Violation> {
        Self::running(Protocol::Hybster, seed, size, settings, faulty)
    }

    /// Returns a cluster that has formed. Checkers pass over the replicas in `faulty`, but not over
    /// what their clients are told.
    pub fn running(
        protocol: Protocol,
        seed: u64,
        size: u8,
        settings: Settings,
        faulty: &[NodeId],
    ) -> Result<Self, Violation> {
        let mut rng = Rng::seed_from_u64(seed);
        let provision = Provision::new(protocol, size, settings, &mut rng)?;
        let mut world = Self {
            hosts: (0..size).map(|node| Host::new(NodeId(node), Disk::default())).collect(),
            traitors: faulty.iter().map(|node| (*node, Traitor::default())).collect(),
            network: Network {
                weather: Weather::CALM,
                cuts: BTreeSet::new(),
                deaf: BTreeSet::new(),
            },
            clients: Clients::new(provision.credential),
            watching: Watching::default(),
            dealing: Dealing::default(),
            takeover: Takeover::default(),
            wiretap: None,
            answered: Vec::new(),
            witness: Witness::default(),
            ambush_after: None,
            to_be_gagged: None,
            clocks_run: false,
            now: Time::ZERO,
            events: Agenda::default(),
            blocked: None,
            trace: StreamDigest::default(),
            provision,
            rng,
        };
        (0..world.hosts.len()).try_for_each(|host| world.boot(host))?;
        while world.hosts.iter().any(|host| host.health.phase != Phase::Voting) {
            if world.now > 50 * settings.tick() {
                return Err(Violation::new("progress", "the cluster did not form"));
            }
            world.run_for(Duration::from_millis(5))?;
        }
        // Long enough for the first readings of the clocks to be forwarded and ordered.
        world.run_for(3 * settings.tick())?;
        Ok(world)
    }

    pub fn protocol(&self) -> Protocol {
        self.provision.first_roster.protocol()
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// A digest of every packet delivered so far and its time.
    pub fn trace(&self) -> Digest {
        self.trace.clone().finish()
    }

    pub fn status(&self, node: NodeId) -> Option<Status> {
        self.hosts[node.index()].status
    }

    pub fn health(&self, node: NodeId) -> &Health {
        &self.hosts[node.index()].health
    }

    pub fn write(&mut self, through: NodeId, page: u8) -> Ticket {
        self.request(through.index(), page, true)
    }

    pub fn read(&mut self, through: NodeId, page: u8) -> Ticket {
        self.request(through.index(), page, false)
    }

    pub fn result(&self, ticket: Ticket) -> Option<Value> {
        self.clients.result(ticket)
    }

    pub fn cut(&mut self, from: NodeId, to: NodeId) {
        self.network.cuts.insert((from.index(), to.index()));
    }

    pub fn heal(&mut self) {
        self.network.cuts.clear();
        self.network.deaf.clear();
        (self.ambush_after, self.to_be_gagged) = (None, None);
    }

    /// Loses the pillars' messages for which `filter(from, to, message)` holds.
    pub fn block(&mut self, filter: impl Fn(NodeId, NodeId, &Message) -> bool + 'static) {
        self.blocked = Some(Box::new(filter));
    }

    /// Holds up what one stage of a node tells another.
    pub fn stall(&mut self, node: NodeId, from: Port, to: Port, duration: Duration) {
        *self.hosts[node.index()].channels.at(from).at(to) = self.now + duration;
    }

    pub fn crash(&mut self, node: NodeId) {
        self.power_off(node.index());
    }

    pub fn restart(&mut self, node: NodeId) -> Checked {
        self.boot(node.index())
    }

    pub fn start_clone(&mut self, node: NodeId) -> Checked {
        self.hosts.push(Host::new(node, self.hosts[node.index()].disk().image()));
        self.boot(self.hosts.len() - 1)
    }

    /// Stops it and its clones, and empties their disks.
    pub fn wipe(&mut self, node: NodeId) {
        for host in self.hosts.iter_mut().filter(|host| host.node == node) {
            *host = Host { boots: host.boots, ..Host::new(node, Disk::default()) };
        }
    }

    pub fn waive(&mut self, node: NodeId, waiver: ForcedStart) {
        self.post(node.index(), Port::Client, Local::Troxy(troxy::Input::Waive(waiver)));
    }

    pub fn depose(&mut self, through: NodeId, view: View) {
        let order = troxy::Input::Depose(self.health(through).epoch, view);
        self.post(through.index(), Port::Client, Local::Troxy(order));
    }

    pub fn traitor(&mut self, node: NodeId) -> &mut Traitor {
        self.traitors.entry(node).or_default()
    }

    pub fn forger(&mut self, node: NodeId) -> Option<&mut Forger> {
        self.hosts[node.index()].running.as_mut().map(|node| &mut node.forger)
    }

    pub fn send(&mut self, from: NodeId, to: NodeId, pillar: u8, message: Message) {
        let epoch = self.health(from).epoch;
        self.transmit(from.index(), Recipient::Node(to), &Packet::Lane(pillar, epoch, message));
    }

    /// Bytes on a link, whether or not they are a message.
    pub fn inject(&mut self, from: NodeId, to: NodeId, port: Port, bytes: &[u8]) {
        self.schedule(self.now, to.index(), Event::Packet { from, port, bytes: bytes.into() });
    }

    pub fn run_for(&mut self, duration: Duration) -> Checked {
        let end = self.now + duration;
        while let Some((time, (host, boots, event))) = self.events.take_due(end) {
            self.now = time;
            if self.hosts[host].boots == boots && self.hosts[host].running.is_some() {
                self.deliver(host, event)?;
            }
        }
        self.now = end;
        self.provision.executions.borrow().violation.clone().map_or(Ok(()), Err)
    }

    pub fn check_history(&self) -> Checked {
        check_linearizable(self.clients.history())?;
        self.dealing.check()?;
        self.watching.check()
    }

    pub(crate) fn power_off(&mut self, id: HostId) {
        let host = &mut self.hosts[id];
        host.disk = host.disk().after_power_failure(&mut self.rng);
        (host.running, host.status, host.health) = (None, None, Health::default());
        (host.is_retired, host.revision) = (false, 0);
    }

    pub(crate) fn boot(&mut self, id: HostId) -> Checked {
        self.power_off(id);
        let host = &mut self.hosts[id];
        let _span = tracing::info_span!("", now = ?self.now, host = id).entered();
        self.provision.boot(host, !self.traitors.contains_key(&host.node), &mut self.rng)?;

        self.end_turn_by(id, Port::Executor, self.now);
        self.schedule(self.now, id, Event::ReadClock { is_first: true });
        Ok(())
    }

    /// Cuts `side` off from the other hosts, and loses what is on its way to it.
    pub(crate) fn divide(&mut self, side: &[HostId]) {
        let others = (0..self.hosts.len()).filter(|host| !side.contains(host));
        let pairs = others.flat_map(|a| side.iter().flat_map(move |b| [(a, *b), (*b, a)]));
        self.network.cuts = pairs.collect();
        self.events
            .retain(|event| !matches!(*event, (to, _, Event::Packet { .. }) if side.contains(&to)));
    }

    pub(crate) fn report_link_lost(&mut self, to: HostId, peer: NodeId) {
        self.hosts[to].running.iter_mut().for_each(|node| node.link_lost(peer));
    }

    pub(crate) fn request(&mut self, host: HostId, page: u8, write: bool) -> Ticket {
        let (ticket, request) = self.clients.invoke(self.hosts[host].node, page, write);
        self.hosts[host].seen.requests += 1;
        if let Some(wiretap) = self.wiretap.as_mut().filter(|_| write) {
            wiretap.note_write(request.operation.clone());
        }
        let input = if write { troxy::Input::Request } else { troxy::Input::Read };
        self.post(host, Port::Client, Local::Troxy(input(ticket, request)));
        ticket
    }

    pub(crate) fn configure_cache(&mut self, host: HostId, settings: CacheSettings) {
        self.post(host, Port::Client, Local::Troxy(troxy::Input::Configure(settings)));
    }

    fn deliver(&mut self, id: HostId, event: Event) -> Checked {
        let _span = tracing::info_span!("", now = ?self.now, host = id).entered();
        let (port, stimulus) = match event {
            Event::Packet { from, port, bytes } => {
                self.trace.add(&(self.now.as_nanos() as u64).to_be_bytes());
                self.trace.add(&bytes[..bytes.len().min(8)]);
                let Some(packet) = Packet::decode(self.protocol(), port, &bytes) else {
                    return Ok(());
                };
                tracing::trace!(%from, ?packet);
                (port, Stimulus::Packet(from, packet))
            }
            Event::ReadClock { is_first } => {
                self.schedule(self.now + CLOCK_INTERVAL, id, Event::ReadClock { is_first: false });
                if !(is_first || self.clocks_run) {
                    return Ok(());
                }
                let reading = self.hosts[id].clock_offset_ms + self.now.as_millis() as u64;
                (Port::Troxy, Stimulus::Local(Local::Troxy(troxy::Input::Clock(reading))))
            }
            Event::News => return self.enter_next_term(id),
            Event::Local(Local::Client(output)) => return self.tell_client(id, output),
            Event::Local(Local::Restart(why)) => return self.obey_restart(id, &why),
            Event::Local(message) => (message.port(), Stimulus::Local(message)),
            Event::EndTurn(port) => {
                let planned = self.hosts[id].running.as_mut().map(|node| node.turn_ends.at(port));
                if planned.and_then(|planned| planned.take_if(|time| *time == self.now)).is_none() {
                    return Ok(());
                }
                (port, Stimulus::EndTurn(port))
            }
        };
        self.stimulate(id, port, stimulus)
    }

    fn stimulate(&mut self, id: HostId, port: Port, mut stimulus: Stimulus) -> Checked {
        let ends_turn = matches!(stimulus, Stimulus::EndTurn(_));
        let Host { node: me, running: Some(node), seen, .. } = &mut self.hosts[id] else {
            return Ok(());
        };
        self.wiretap.iter_mut().for_each(|wiretap| wiretap.record(port, &stimulus));
        let is_taken_over = self.takeover.brokers.contains(me);
        if let Some(own) = node.compartments.as_ref().filter(|_| is_taken_over) {
            self.takeover.intercept(own, &mut stimulus);
        }
        let mut reaction = match self.traitors.get_mut(me) {
            Some(traitor) => traitor.react(node, self.now, stimulus, &mut self.rng),
            None => {
                self.witness.observe(*me, seen, &stimulus)?;
                node.react(self.now, stimulus)
            }
        };
        if let Some(own) = node.compartments.as_ref().filter(|_| is_taken_over) {
            self.takeover.tamper(own, &mut reaction, &mut self.rng);
        }
        let Reaction { sends, outputs } = reaction;
        if let Some((deadline, retained)) = node.inspect(port) {
            if !self.traitors.contains_key(me) {
                check_memory(
                    &node.forger.seat,
                    port,
                    retained,
                    seen.requests,
                    seen.loose_bundles.len(),
                )?;
            }
            let turn = self.now + Duration::from_micros(self.rng.random_range(1..200));
            let next = if ends_turn { deadline.map(|time| time.max(turn)) } else { Some(turn) };
            next.into_iter().for_each(|time| self.end_turn_by(id, port, time));
        }
        outputs.into_iter().for_each(|message| self.post(id, port, message));
        sends.iter().for_each(|(recipient, packet)| self.transmit(id, *recipient, packet));
        Ok(())
    }

    /// No disk here is ever damaged, and correct replicas are deterministic.
    fn obey_restart(&mut self, id: HostId, why: &Restart) -> Checked {
        tracing::info!("restarting: {why}");
        let is_correct = !self.traitors.contains_key(&self.hosts[id].node);
        match why {
            Restart::Diverged if is_correct => Err(Violation::new("agreement", why.to_string())),
            Restart::Store(_) => Err(Violation::new("storage", why.to_string())),
            _ => self.boot(id),
        }
    }

    fn tell_client(&mut self, id: HostId, output: troxy::Output) -> Checked {
        let host = &mut self.hosts[id];
        match output {
            troxy::Output::Answer(ORDER_TICKET, ..) => host.seen.requests -= 1,
            troxy::Output::Answer(ticket, answer, via) if watching::owns(ticket) => {
                host.seen.requests -= 1;
                return self.hear_keys(id, ticket, answer.ok(), via);
            }
            troxy::Output::Answer(ticket, answer, _) if dealing::owns(ticket) => {
                host.seen.requests -= 1;
                return self.hear_dealer(ticket, answer.ok());
            }
            troxy::Output::Woken(ticket, _) if dealing::owns(ticket) => self.wake_dealer(ticket),
            troxy::Output::Woken(ticket, spared_through) => {
                self.wake_watcher(ticket, spared_through)
            }
            troxy::Output::Revision(revision) => host.revision = revision,
            troxy::Output::Handover(handover) => return self.hand_over(id, &handover),
            troxy::Output::Answer(ticket, answer, via) => {
                self.witness.fast_reads += usize::from(via == Via::Cache);
                host.seen.requests -= 1;
                self.answered.push(ticket);
                self.clients.complete(ticket, answer)?;
            }
            troxy::Output::Status(status) => host.status = Some(status),
            troxy::Output::Health(health) => host.health = health,
            troxy::Output::Replica(_)
            | troxy::Output::DiskError(_)
            | troxy::Output::Cache(_)
            | troxy::Output::Pillar(_) => {}
        }
        Ok(())
    }

    fn transmit(&mut self, source: HostId, recipient: Recipient, packet: &Packet) {
        let (from, (port, bytes)) = (self.hosts[source].node, packet.port_and_bytes());
        let bytes: Rc<[u8]> = bytes.into();
        for target in 0..self.hosts.len() {
            let to = self.hosts[target].node;
            let is_addressed = if to == from {
                target == source && recipient == Recipient::Node(to)
            } else {
                recipient.includes(to)
            };
            let is_blocked = matches!((&self.blocked, packet), (Some(blocked), Packet::Lane(.., message)) if blocked(from, to, message));
            let is_deaf = self.network.deaf.contains(&(target, port));
            let terms = [source, target].map(|host| self.hosts[host].disk().is_in_next_term);
            if !is_addressed || is_blocked || is_deaf {
                continue;
            }
            if self.hosts[target].is_retired && terms == [false, true] {
                self.ask_for_news(source, target);
            } else if self.hosts[target].running.is_some() && terms != [false, true] {
                for delay in
                    self.network.transit(source, target, &mut self.rng).into_iter().flatten()
                {
                    let (delay, event) = match terms {
                        [true, false] => (delay + NEWS_DELAY, Event::News),
                        _ => (delay, Event::Packet { from, port, bytes: bytes.clone() }),
                    };
                    self.schedule(self.now + delay, target, event);
                }
            }
        }
    }

    /// A retired node calls nobody, so it is heard only by one that still calls it.
    fn ask_for_news(&mut self, asker: HostId, retired: HostId) {
        let [there, _] = self.network.transit(asker, retired, &mut self.rng);
        let [back, _] = self.network.transit(retired, asker, &mut self.rng);
        if let Some((there, back)) = there.zip(back) {
            self.schedule(self.now + there + back + NEWS_DELAY, asker, Event::News);
        }
    }

    pub(crate) fn post(&mut self, id: HostId, source: Port, message: Local) {
        if let (Local::Log(LogJob::Append(append)), Some(Node { disk, .. })) =
            (&message, &mut self.hosts[id].running)
        {
            disk.unsynced = Some(append.clone());
        }
        if let Local::Lane(_, LaneInput::Node(ToOrdering::Enter(certificate))) = &message {
            self.spring_ambush(id, certificate.epoch());
        }
        if let Local::Executor(execution::Input::Signed(..)) = &message {
            self.mind_signature(id);
        }
        let delay = match message.port() {
            Port::Log | Port::Database => self.network.disk_delay(&mut self.rng),
            _ => self.network.local_delay(&mut self.rng),
        };
        let arrival = self.hosts[id].channels.at(source).at(message.port());
        *arrival = (self.now + delay).max(*arrival);
        let arrival = *arrival;
        self.schedule(arrival, id, Event::Local(message));
    }

    fn end_turn_by(&mut self, id: HostId, port: Port, time: Time) {
        let Some(Node { turn_ends, .. }) = &mut self.hosts[id].running else { return };
        if turn_ends.at(port).is_none_or(|planned| time < planned) {
            *turn_ends.at(port) = Some(time);
            self.schedule(time, id, Event::EndTurn(port));
        }
    }

    fn schedule(&mut self, time: Time, id: HostId, event: Event) {
        self.events.add(time, (id, self.hosts[id].boots, event));
    }
}
