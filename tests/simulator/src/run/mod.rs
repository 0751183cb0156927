//! One seeded run: fault phases, and then a recovery phase in which the cluster must make progress.

mod attacks;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::catch_unwind;
use std::time::Duration;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use troika_troxy::Ticket;
use troika_wire::health::Phase;
use troika_wire::{Digest, NodeId, Protocol, Settings};

use self::attacks::CloneAttack;
use crate::byzantine::ByzantineBehavior;
use crate::checkers::Violation;
use crate::faults::FaultInjector;
use crate::kv_clients::KvClients;
use crate::transactions::LOCKS_LEFT;
use crate::world::HostId;
use crate::{Attacker, Rng, TermChange, World};

const STEP: Duration = Duration::from_millis(20);
/// Twice the time that f+1 consecutive leaders need to fail at the longest timeout.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(420);
const RECOVERY_WRITES: usize = 3;
/// Few transactions commit during the fault phases, so clients continue this long into recovery.
const RECOVERY_TXN_DURATION: Duration = Duration::from_secs(2);
/// The same for administrators.
const RECOVERY_ADMIN_DURATION: Duration = Duration::from_millis(700);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub answered: usize,
    pub fast_reads: usize,
    pub watch_events: usize,
    pub commits: usize,
    pub lock_waits: usize,
    pub views: u64,
    pub epoch_changes: usize,
    /// Excludes the first start of each term.
    pub cold_starts: usize,
    pub state_transfers: u64,
    pub term_changes: u64,
    pub attack_commits: usize,
    pub admin_commands: usize,
    pub trace: Digest,
}

#[derive(Debug)]
pub struct SeedFailure {
    pub protocol: Protocol,
    pub seed: u64,
    pub violation: Violation,
}

impl fmt::Display for SeedFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { protocol, seed, violation: Violation { property, detail } } = self;
        let flag = if *protocol == Protocol::SplitBft { "--protocol splitbft " } else { "" };
        writeln!(formatter, "seed {seed} violates {property}: {detail}")?;
        write!(
            formatter,
            "replay it with: cargo run -p troika-simulator -- {flag}--seed {seed} --log info"
        )
    }
}

pub fn run_seed(protocol: Protocol, seed: u64) -> Result<Coverage, SeedFailure> {
    catch_unwind(|| Run::new(protocol, seed)?.finish())
        .unwrap_or_else(|_| Err(Violation::new("no panic", "see the message above")))
        .map_err(|violation| SeedFailure { protocol, seed, violation })
}

struct Run {
    world: World,
    injector: FaultInjector,
    size: usize,
    pages: u8,
    clients_per_host: usize,
    write_share: f64,
    /// The probability that an idle client sends a request in a step.
    request_chance: f64,
    /// The host and boot number of each request in flight.
    busy: BTreeMap<Ticket, (HostId, u64)>,
    /// The reconfiguration, and the time from which it is requested.
    change: Option<(TermChange, Duration)>,
    last_attack: Option<(CloneAttack, NodeId)>,
}

impl Run {
    fn new(protocol: Protocol, seed: u64) -> Result<Self, Violation> {
        let mut rng = Rng::seed_from_u64(!seed);
        // A run's cost is about quadratic in the cluster size, so these weights give each size
        // similar time.
        let size = match (rng.random_range(0..20), protocol) {
            (0, _) => 7,
            (1, Protocol::SplitBft) => 6,
            (1..4, _) => 5,
            (_, Protocol::SplitBft) => 4,
            (_, Protocol::Hybster) => 3,
        };
        let checkpoint_interval = rng.random_range(1..=12);
        let settings = Settings {
            pillars: rng.random_range(1..=3),
            checkpoint_interval,
            window: checkpoint_interval * rng.random_range(2..=4),
            batching: rng.random_bool(0.8),
            ..Settings::default()
        };

        let mut correct: Vec<NodeId> = (0..size).map(NodeId).collect();
        correct.shuffle(&mut rng);
        let tolerated = protocol.faults(size.into()) as u8;
        let faults = if rng.random_bool(0.85) { tolerated } else { rng.random_range(0..tolerated) };
        let mut byzantine_nodes = correct.split_off(usize::from(size - faults));
        let fault_rate = *[0.0, 0.0, 0.01, 0.03].choose(&mut rng).unwrap_or(&0.0);
        let honest_share = if fault_rate > 0.0 { 0.7 } else { 0.1 };
        let hostile_hosts: Vec<_> =
            byzantine_nodes.extract_if(.., |_| rng.random_bool(honest_share)).collect();

        let mut world = World::with_protocol(protocol, seed, size, settings, &byzantine_nodes)?;
        world.clocks_run = true;
        if seed % 4 == 3 {
            world.start_transactions(1)?;
        }
        let mut attacker = Attacker::default();
        let behavior = match protocol {
            Protocol::Hybster => {
                ByzantineBehavior::random(&mut rng, size, byzantine_nodes.contains(&NodeId(1)))
            }
            Protocol::SplitBft => {
                attacker = Attacker::random(&mut rng, size, &byzantine_nodes);
                let Attacker { brokers, stolen_keys, broker_faults, .. } = &attacker;
                tracing::info!(?brokers, ?stolen_keys, ?broker_faults);
                ByzantineBehavior::random_generic(&mut rng, size)
            }
        };
        tracing::info!(
            ?settings,
            ?byzantine_nodes,
            ?hostile_hosts,
            fault_rate,
            ?behavior,
            "{size} nodes"
        );

        // In half of the runs many clients read a few pages, which exercises the cache.
        let (pages, clients_per_host, write_share, probability) = match rng.random_bool(0.5) {
            true => (rng.random_range(1..=20), rng.random_range(1..=2), 0.5, 0.9),
            false => (rng.random_range(1..=4), rng.random_range(2..=6), 0.2, 2.0),
        };
        let change = rng.random_bool(0.2).then(|| {
            let change = match protocol {
                Protocol::Hybster => TermChange::random(
                    &mut rng,
                    size,
                    &[&byzantine_nodes[..], &hostile_hosts].concat(),
                ),
                Protocol::SplitBft => TermChange::random_under_splitbft(&mut rng, size),
            };
            tracing::info!(?change);
            world.prepare_term(change);
            correct.extend((size..change.size).map(NodeId));
            (change, world.now() + Duration::from_millis(rng.random_range(0..4000)))
        });
        if seed % 4 == 1 && change.is_none() {
            world.start_admin()?;
        }
        world.attacker = attacker;
        byzantine_nodes.iter().for_each(|node| world.byzantine(*node).behavior = behavior.clone());
        // The watch checker must know every write, so it cannot run together with transactions.
        if rng.random_bool(0.25) && !world.transactions.is_enabled() {
            world.kv_clients = KvClients::begin();
        }
        let last_attack = CloneAttack::pick_last(&mut rng).zip(hostile_hosts.first().copied());
        let mut injector = FaultInjector::new(correct, hostile_hosts, fault_rate);
        // The first start of a term needs every node.
        injector.needs_everyone = change.is_some();
        let (size, probability, busy) =
            (world.hosts.len(), probability / f64::from(size), BTreeMap::new());
        Ok(Self {
            world,
            injector,
            size,
            pages,
            clients_per_host,
            write_share,
            request_chance: probability,
            busy,
            change,
            last_attack,
        })
    }

    fn finish(mut self) -> Result<Coverage, Violation> {
        for _ in 0..self.world.rng.random_range(1..=4) {
            // Concealing a commit may take two view changes.
            let conceals = self.injector.next_phase(&mut self.world);
            let lengths = if conceals { [50, 100, 250, 250] } else { [10, 50, 100, 250] };
            for _ in 0..*lengths.choose(&mut self.world.rng).unwrap_or(&10) {
                self.injector.inject(&mut self.world)?;
                if self.exceeds_fault_bound() && self.world.rng.random_bool(0.002) {
                    self.world.equivocate();
                }
                self.step()?;
            }
        }
        if self.exceeds_fault_bound() {
            self.final_equivocation()?;
        }
        if let Some(node) = self.injector.pick_node_to_hide(&mut self.world) {
            self.run_attack(CloneAttack::DelayedPartition, node)?;
        }
        if let Some((attack, node)) = self.last_attack {
            self.run_attack(attack, node)?;
        }
        self.recover()?;
        self.world.check_history()?;

        let World { clients, observer, .. } = &self.world;
        let cold = observer.epochs.values().filter(|start| start.is_cold()).count();
        Ok(Coverage {
            answered: clients.history().iter().filter(|access| access.returned.is_some()).count(),
            fast_reads: observer.fast_reads,
            watch_events: self.world.kv_clients.events(),
            commits: self.world.transactions.commits(),
            lock_waits: self.world.transactions.waits,
            views: observer.views,
            epoch_changes: observer.epochs.len() - cold,
            cold_starts: cold.saturating_sub(1 + usize::from(self.change.is_some())),
            term_changes: self.change.is_some().into(),
            state_transfers: observer.state_transfers,
            attack_commits: self.world.attacker.attack_commits,
            admin_commands: self.world.admin.as_ref().and_then(|admin| admin.logged).unwrap_or(0),
            trace: self.world.trace(),
        })
    }

    fn recover(&mut self) -> Result<(), Violation> {
        tracing::info!(now = ?self.world.now(), "calm");
        self.injector.stop_faults(&mut self.world, self.size)?;
        let (first, end) =
            (self.world.clients.history().len() as Ticket, self.world.now() + RECOVERY_TIMEOUT);
        let executed =
            |world: &World, node: NodeId| world.status(node).map_or(0, |one| one.executed);
        let size = self.change.map_or(u8::MAX, |(change, _)| change.size);
        self.injector.correct.retain(|node| node.0 < size);
        let head = self
            .injector
            .correct
            .iter()
            .map(|node| executed(&self.world, *node))
            .max()
            .unwrap_or(0);

        let revision = self.world.kv_clients.latest;
        let transactions_end = self.world.now() + RECOVERY_TXN_DURATION;
        let commands_end = self.world.now() + RECOVERY_ADMIN_DURATION;

        // Read every page once more, to detect lost writes.
        let mut last_reads: Vec<Option<Ticket>> = vec![None; self.pages.into()];
        loop {
            if self.world.now() >= transactions_end {
                self.world.transactions.stop();
            }
            if self.world.now() >= commands_end {
                self.world.admin.iter_mut().for_each(|admin| admin.is_stopped = true);
            }
            let has_one_config = self.world.finish_admin(&self.injector.correct)?;
            let stuck = self.injector.correct.iter().find(|node| {
                executed(&self.world, **node) < head
                    || self.world.is_in_next_term(**node) != self.change.is_some()
                    || self.world.health(**node).phase != Phase::Voting
                    || self.world.clients.writes_done(**node, first) < RECOVERY_WRITES
            });
            let reader = self.injector.correct[0].index();
            for (page, read) in (0..).zip(&mut last_reads).filter(|_| stuck.is_none()) {
                if read.is_none_or(|read| {
                    self.world.result(read).is_none() && !self.busy.contains_key(&read)
                }) {
                    let ticket = *read.insert(self.world.request(reader, page, false));
                    self.busy.insert(ticket, (reader, self.world.hosts[reader].boots));
                }
            }
            if last_reads
                .iter()
                .all(|read| read.is_some_and(|read| self.world.result(read).is_some()))
                && self.world.kv_clients.through() >= revision
                && self.world.transactions.is_finished()
                && has_one_config
            {
                return Ok(());
            }
            if self.world.now() >= end && stuck.is_none() && !self.world.transactions.is_finished()
            {
                return Err(Violation::new(LOCKS_LEFT, "a transaction does not end"));
            }
            if self.world.now() >= end && stuck.is_none() && !has_one_config {
                return Err(Violation::new(
                    "one config",
                    "the nodes' sealed configs differ, or the audit log cannot be read",
                ));
            }
            if self.world.now() >= end {
                let node = *stuck.unwrap_or(&self.injector.correct[0]);
                let detail = format!(
                    "node {node} is stuck at {:?}, {:?}",
                    self.world.status(node),
                    self.world.health(node)
                );
                return Err(Violation::new("progress", detail));
            }
            self.step()?;
        }
    }

    fn step(&mut self) -> Result<(), Violation> {
        let World { answered, hosts, .. } = &mut self.world;
        self.busy.retain(|ticket, (host, boots)| {
            !answered.contains(ticket) && hosts[*host].boots == *boots
        });
        answered.clear();
        for host in 0..self.world.hosts.len() {
            let is_free =
                self.busy.values().filter(|(at, _)| *at == host).count() < self.clients_per_host;
            if is_free
                && self.world.hosts[host].running.is_some()
                && self.world.rng.random_bool(self.request_chance)
            {
                let (page, write) = (
                    self.world.rng.random_range(0..self.pages),
                    self.world.rng.random_bool(self.write_share),
                );
                let ticket = self.world.request(host, page, write);
                self.busy.insert(ticket, (host, self.world.hosts[host].boots));
            }
        }
        if self.change.is_some_and(|(_, from)| from <= self.world.now())
            && self.world.rng.random_bool(0.03)
        {
            let node = NodeId(self.world.rng.random_range(0..self.size) as u8);
            if !self.world.is_in_next_term(node) && self.world.hosts[node.index()].running.is_some()
            {
                self.world.request_reconfiguration(node);
            }
        }
        self.world.step_kv_clients();
        self.world.step_transactions();
        self.world.step_admin()?;
        self.world.run_for(STEP)
    }
}
