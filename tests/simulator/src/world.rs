//! The simulated cluster, network and clock, driven by a time-ordered event queue.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use troika_execution::{self as execution, LogJob, RestartReason};
use troika_hybster::messages::PillarMessage;
use troika_troxy::{self as troxy, ReplicaStatus, Ticket};
use troika_wire::cache::{CacheSettings, Via};
use troika_wire::epoch::ForcedStart;
use troika_wire::health::{Health, Phase};
use troika_wire::ordering::{LaneInput, ToOrdering};
use troika_wire::stage::{Recipient, Time};
use troika_wire::{Digest, Epoch, NodeId, Protocol, Settings, StreamDigest, View};

use crate::Rng;
use crate::admin::{self, AdminClients};
use crate::attacker::Attacker;
use crate::byzantine::ByzantineReplica;
use crate::checkers::{PageValue, Violation, check_linearizable, check_memory};
use crate::clients::PageClients;
use crate::disk::SimulatedDisk;
use crate::event_queue::EventQueue;
use crate::hosts::{ClusterSetup, SimulatedHost};
use crate::kv_clients::{self, KvClients};
use crate::network::{NetworkConditions, SimulatedNetwork};
use crate::node::{LocalMessage, NodeEffects, NodeInput, Packet, SimulatedNode, StagePort};
use crate::observer::Observer;
use crate::terms::RECONFIGURE_TICKET;
use crate::traffic_recorder::TrafficRecorder;
use crate::transactions::{self, TxnClients};
use crate::trinx_driver::TrinxDriver;

type Checked = Result<(), Violation>;
type Filter = Box<dyn Fn(NodeId, NodeId, &PillarMessage) -> bool>;
/// An event for one boot of one host.
type Planned = (HostId, u64, Event);
/// A node's original host has the node's number. Clones have higher numbers.
pub type HostId = usize;

const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
const GOSSIP_DELAY: Duration = Duration::from_millis(300);

enum Event {
    Packet {
        from: NodeId,
        port: StagePort,
        bytes: Rc<[u8]>,
    },
    Local(LocalMessage),
    EndTurn(StagePort),
    ReadClock {
        is_first: bool,
    },
    /// Gossip from a node in the next term, which has no link to this node.
    Gossip,
}

pub struct World {
    pub(crate) rng: Rng,
    pub(crate) network: SimulatedNetwork,
    pub(crate) clients: PageClients,
    pub(crate) kv_clients: KvClients,
    pub transactions: TxnClients,
    pub(crate) admin: Option<AdminClients>,
    pub(crate) byzantine_nodes: BTreeMap<NodeId, ByzantineReplica>,
    pub attacker: Attacker,
    pub recorder: Option<TrafficRecorder>,
    /// Tickets answered since the caller last cleared this list.
    pub(crate) answered: Vec<Ticket>,
    pub(crate) hosts: Vec<SimulatedHost>,
    pub(crate) observer: Observer,
    /// The delayed partition triggers when a node enters an epoch above this one.
    pub(crate) partition_after_epoch: Option<Epoch>,
    pub(crate) host_to_mute: Option<HostId>,
    /// Whether clocks are read periodically, not just at boot. Readings use order numbers, so
    /// scripts that count order numbers leave this off.
    pub clocks_run: bool,
    pub(crate) setup: ClusterSetup,
    now: Time,
    events: EventQueue<Planned>,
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
        Self::with_protocol(Protocol::Hybster, seed, size, settings, faulty)
    }

    /// Returns a cluster that has formed. Checkers ignore the replicas in `faulty`, but still check
    /// the replies to their clients.
    pub fn with_protocol(
        protocol: Protocol,
        seed: u64,
        size: u8,
        settings: Settings,
        faulty: &[NodeId],
    ) -> Result<Self, Violation> {
        let mut rng = Rng::seed_from_u64(seed);
        let setup = ClusterSetup::new(protocol, size, settings, &mut rng)?;
        let mut world = Self {
            hosts: (0..size)
                .map(|node| SimulatedHost::new(NodeId(node), SimulatedDisk::default()))
                .collect(),
            byzantine_nodes: faulty
                .iter()
                .map(|node| (*node, ByzantineReplica::default()))
                .collect(),
            network: SimulatedNetwork {
                conditions: NetworkConditions::HEALTHY,
                cuts: BTreeSet::new(),
                blocked_ports: BTreeSet::new(),
            },
            clients: PageClients::new(setup.credential),
            kv_clients: KvClients::default(),
            transactions: TxnClients::default(),
            admin: None,
            attacker: Attacker::default(),
            recorder: None,
            answered: Vec::new(),
            observer: Observer::default(),
            partition_after_epoch: None,
            host_to_mute: None,
            clocks_run: false,
            now: Time::ZERO,
            events: EventQueue::default(),
            blocked: None,
            trace: StreamDigest::default(),
            setup,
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
        self.setup.first_member_keys.protocol()
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// A digest of every packet delivered so far and its time.
    pub fn trace(&self) -> Digest {
        self.trace.clone().finish()
    }

    pub fn status(&self, node: NodeId) -> Option<ReplicaStatus> {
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

    pub fn result(&self, ticket: Ticket) -> Option<PageValue> {
        self.clients.result(ticket)
    }

    pub fn cut(&mut self, from: NodeId, to: NodeId) {
        self.network.cuts.insert((from.index(), to.index()));
    }

    pub fn heal(&mut self) {
        self.network.cuts.clear();
        self.network.blocked_ports.clear();
        (self.partition_after_epoch, self.host_to_mute) = (None, None);
    }

    /// Drops the pillar messages for which `filter(from, to, message)` is true.
    pub fn block(&mut self, filter: impl Fn(NodeId, NodeId, &PillarMessage) -> bool + 'static) {
        self.blocked = Some(Box::new(filter));
    }

    /// Delays the messages from one stage of a node to another.
    pub fn stall(&mut self, node: NodeId, from: StagePort, to: StagePort, duration: Duration) {
        *self.hosts[node.index()].channels.at(from).at(to) = self.now + duration;
    }

    pub fn crash(&mut self, node: NodeId) {
        self.power_off(node.index());
    }

    pub fn restart(&mut self, node: NodeId) -> Checked {
        self.boot(node.index())
    }

    pub fn start_clone(&mut self, node: NodeId) -> Checked {
        self.hosts.push(SimulatedHost::new(node, self.hosts[node.index()].disk().image()));
        self.boot(self.hosts.len() - 1)
    }

    /// Stops the node and its clones, and empties their disks.
    pub fn wipe(&mut self, node: NodeId) {
        for host in self.hosts.iter_mut().filter(|host| host.node == node) {
            *host = SimulatedHost {
                boots: host.boots,
                ..SimulatedHost::new(node, SimulatedDisk::default())
            };
        }
    }

    pub fn force_start(&mut self, node: NodeId, forced_start: ForcedStart) {
        self.post(
            node.index(),
            StagePort::Client,
            LocalMessage::Troxy(troxy::Input::ForceStart(forced_start)),
        );
    }

    pub fn transfer_leadership(&mut self, through: NodeId, view: View) {
        let command = troxy::Input::TransferLeadership(self.health(through).epoch, view);
        self.post(through.index(), StagePort::Client, LocalMessage::Troxy(command));
    }

    pub fn byzantine(&mut self, node: NodeId) -> &mut ByzantineReplica {
        self.byzantine_nodes.entry(node).or_default()
    }

    pub fn trinx_driver(&mut self, node: NodeId) -> Option<&mut TrinxDriver> {
        self.hosts[node.index()].running.as_mut().map(|node| &mut node.trinx_driver)
    }

    pub fn send(&mut self, from: NodeId, to: NodeId, pillar: u8, message: PillarMessage) {
        let epoch = self.health(from).epoch;
        self.transmit(from.index(), Recipient::Node(to), &Packet::Lane(pillar, epoch, message));
    }

    /// Delivers raw bytes on a link, whether or not they are a valid message.
    pub fn inject(&mut self, from: NodeId, to: NodeId, port: StagePort, bytes: &[u8]) {
        self.schedule(self.now, to.index(), Event::Packet { from, port, bytes: bytes.into() });
    }

    pub fn run_for(&mut self, duration: Duration) -> Checked {
        let end = self.now + duration;
        while let Some((time, (host, boots, event))) = self.events.pop_due(end) {
            self.now = time;
            if self.hosts[host].boots == boots && self.hosts[host].running.is_some() {
                self.deliver(host, event)?;
            }
        }
        self.now = end;
        self.setup.executions.borrow().violation.clone().map_or(Ok(()), Err)
    }

    pub fn check_history(&self) -> Checked {
        check_linearizable(self.clients.history())?;
        self.transactions.check()?;
        self.kv_clients.check()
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
        self.setup.boot(host, !self.byzantine_nodes.contains_key(&host.node), &mut self.rng)?;

        self.end_turn_by(id, StagePort::Executor, self.now);
        self.schedule(self.now, id, Event::ReadClock { is_first: true });
        self.boot_admin_stage(id)
    }

    /// Partitions `side` from the other hosts, and drops the packets in flight to it.
    pub(crate) fn partition(&mut self, side: &[HostId]) {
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
        if let Some(recorder) = self.recorder.as_mut().filter(|_| write) {
            recorder.record_write(request.operation.clone());
        }
        let input = if write { troxy::Input::Request } else { troxy::Input::Read };
        self.post(host, StagePort::Client, LocalMessage::Troxy(input(ticket, request)));
        ticket
    }

    pub(crate) fn configure_cache(&mut self, host: HostId, settings: CacheSettings) {
        self.post(host, StagePort::Client, LocalMessage::Troxy(troxy::Input::Configure(settings)));
    }

    fn deliver(&mut self, id: HostId, event: Event) -> Checked {
        let _span = tracing::info_span!("", now = ?self.now, host = id).entered();
        let (port, node_input) = match event {
            Event::Packet { from, port, bytes } => {
                self.trace.add(&(self.now.as_nanos() as u64).to_be_bytes());
                self.trace.add(&bytes[..bytes.len().min(8)]);
                let Some(packet) = Packet::decode(self.protocol(), port, &bytes) else {
                    return Ok(());
                };
                tracing::trace!(%from, ?packet);
                (port, NodeInput::Packet(from, packet))
            }
            Event::ReadClock { is_first } => {
                self.schedule(self.now + CLOCK_INTERVAL, id, Event::ReadClock { is_first: false });
                if !(is_first || self.clocks_run) {
                    return Ok(());
                }
                let reading = self.hosts[id].clock_offset_ms + self.now.as_millis() as u64;
                (
                    StagePort::Troxy,
                    NodeInput::Local(LocalMessage::Troxy(troxy::Input::Clock(reading))),
                )
            }
            Event::Gossip => return self.enter_next_term(id),
            Event::Local(LocalMessage::Client(output)) => {
                return self.handle_client_output(id, output);
            }
            Event::Local(LocalMessage::AdminDriver(output)) => {
                return self.handle_admin_output(id, output);
            }
            Event::Local(LocalMessage::Restart(why)) => return self.handle_restart(id, &why),
            Event::Local(message) => (message.port(), NodeInput::Local(message)),
            Event::EndTurn(port) => {
                let planned = self.hosts[id].running.as_mut().map(|node| node.turn_ends.at(port));
                if planned.and_then(|planned| planned.take_if(|time| *time == self.now)).is_none() {
                    return Ok(());
                }
                (port, NodeInput::EndTurn(port))
            }
        };
        self.process_input(id, port, node_input)
    }

    fn process_input(&mut self, id: HostId, port: StagePort, mut node_input: NodeInput) -> Checked {
        let ends_turn = matches!(node_input, NodeInput::EndTurn(_));
        let SimulatedHost { node: me, running: Some(node), seen, .. } = &mut self.hosts[id] else {
            return Ok(());
        };
        self.recorder.iter_mut().for_each(|recorder| recorder.record(port, &node_input));
        let is_compromised = self.attacker.brokers.contains(me);
        if let Some(own) = node.compartments.as_ref().filter(|_| is_compromised) {
            self.attacker.intercept(own, &mut node_input);
        }
        let mut effects = match self.byzantine_nodes.get_mut(me) {
            Some(byzantine) => byzantine.handle(node, self.now, node_input, &mut self.rng),
            None => {
                self.observer.observe(*me, seen, &node_input)?;
                node.handle(self.now, node_input)
            }
        };
        if let Some(own) = node.compartments.as_ref().filter(|_| is_compromised) {
            self.attacker.tamper(own, &mut effects, &mut self.rng);
        }
        let NodeEffects { sends, outputs } = effects;
        if let Some((deadline, retained)) = node.inspect(port) {
            if !self.byzantine_nodes.contains_key(me) {
                check_memory(&node.trinx_driver.context, port, retained, seen)?;
            }
            let turn = self.now + Duration::from_micros(self.rng.random_range(1..200));
            let next = if ends_turn { deadline.map(|time| time.max(turn)) } else { Some(turn) };
            next.into_iter().for_each(|time| self.end_turn_by(id, port, time));
        }
        outputs.into_iter().for_each(|message| self.post(id, port, message));
        sends.iter().for_each(|(recipient, packet)| self.transmit(id, *recipient, packet));
        Ok(())
    }

    /// Divergence and storage errors are violations: simulated disks are never damaged, and correct
    /// replicas are deterministic.
    fn handle_restart(&mut self, id: HostId, why: &RestartReason) -> Checked {
        tracing::info!("restarting: {why}");
        let is_correct = !self.byzantine_nodes.contains_key(&self.hosts[id].node);
        match why {
            RestartReason::Diverged if is_correct => {
                Err(Violation::new("agreement", why.to_string()))
            }
            RestartReason::Store(_) => Err(Violation::new("storage", why.to_string())),
            _ => self.boot(id),
        }
    }

    fn handle_client_output(&mut self, id: HostId, output: troxy::Output) -> Checked {
        let host = &mut self.hosts[id];
        match output {
            troxy::Output::Answer(RECONFIGURE_TICKET, ..) => host.seen.requests -= 1,
            troxy::Output::Answer(ticket, answer, via) if kv_clients::owns(ticket) => {
                host.seen.requests -= 1;
                return self.handle_kv_reply(id, ticket, answer.ok(), via);
            }
            troxy::Output::Answer(ticket, answer, _) if transactions::owns(ticket) => {
                host.seen.requests -= 1;
                return self.handle_txn_reply(ticket, answer.ok());
            }
            troxy::Output::Answer(ticket, answer, _) if admin::owns(ticket) => {
                host.seen.requests -= 1;
                return self.handle_admin_reply(id, ticket, answer.ok());
            }
            troxy::Output::Woken(ticket, _) if transactions::owns(ticket) => {
                self.wake_txn_client(ticket)
            }
            troxy::Output::Woken(ticket, unchanged_through) => {
                self.wake_watcher(ticket, unchanged_through)
            }
            troxy::Output::Revision(revision) => host.revision = revision,
            troxy::Output::Handover(handover) => return self.hand_over(id, &handover),
            troxy::Output::Answer(ticket, answer, via) => {
                self.observer.fast_reads += usize::from(via == Via::Cache);
                host.seen.requests -= 1;
                self.answered.push(ticket);
                self.clients.complete(ticket, answer)?;
            }
            troxy::Output::ReplicaStatus(status) => host.status = Some(status),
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
            let is_port_blocked = self.network.blocked_ports.contains(&(target, port));
            let terms = [source, target].map(|host| self.hosts[host].disk().is_in_next_term);
            if !is_addressed || is_blocked || is_port_blocked {
                continue;
            }
            if self.hosts[target].is_retired && terms == [false, true] {
                self.request_gossip(source, target);
            } else if self.hosts[target].running.is_some() && terms != [false, true] {
                for delay in
                    self.network.transit(source, target, &mut self.rng).into_iter().flatten()
                {
                    let (delay, event) = match terms {
                        [true, false] => (delay + GOSSIP_DELAY, Event::Gossip),
                        _ => (delay, Event::Packet { from, port, bytes: bytes.clone() }),
                    };
                    self.schedule(self.now + delay, target, event);
                }
            }
        }
    }

    /// A retired node opens no connections, so only nodes that still contact it receive its gossip.
    fn request_gossip(&mut self, asker: HostId, retired: HostId) {
        let [there, _] = self.network.transit(asker, retired, &mut self.rng);
        let [back, _] = self.network.transit(retired, asker, &mut self.rng);
        if let Some((there, back)) = there.zip(back) {
            self.schedule(self.now + there + back + GOSSIP_DELAY, asker, Event::Gossip);
        }
    }

    pub(crate) fn post(&mut self, id: HostId, source: StagePort, message: LocalMessage) {
        if let (LocalMessage::Log(LogJob::Append(append)), Some(SimulatedNode { disk, .. })) =
            (&message, &mut self.hosts[id].running)
        {
            disk.unsynced = Some(append.clone());
        }
        if let LocalMessage::Lane(_, LaneInput::Node(ToOrdering::Enter(certificate))) = &message {
            self.trigger_delayed_partition(id, certificate.epoch());
        }
        if let LocalMessage::Executor(execution::Input::Signed(..)) = &message {
            self.on_start_signed(id);
        }
        let delay = match message.port() {
            StagePort::Log | StagePort::Database => self.network.disk_delay(&mut self.rng),
            _ => self.network.local_delay(&mut self.rng),
        };
        let arrival = self.hosts[id].channels.at(source).at(message.port());
        *arrival = (self.now + delay).max(*arrival);
        let arrival = *arrival;
        self.schedule(arrival, id, Event::Local(message));
    }

    pub(crate) fn end_turn_by(&mut self, id: HostId, port: StagePort, time: Time) {
        let Some(SimulatedNode { turn_ends, .. }) = &mut self.hosts[id].running else { return };
        if turn_ends.at(port).is_none_or(|planned| time < planned) {
            *turn_ends.at(port) = Some(time);
            self.schedule(time, id, Event::EndTurn(port));
        }
    }

    fn schedule(&mut self, time: Time, id: HostId, event: Event) {
        self.events.add(time, (id, self.hosts[id].boots, event));
    }
}
