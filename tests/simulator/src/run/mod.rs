//! One seeded run: a storm of faults, and then a calm in which the cluster must make progress.

mod plots;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::catch_unwind;
use std::time::Duration;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use troika_troxy::Ticket;
use troika_wire::health::Phase;
use troika_wire::{Digest, NodeId, Protocol, Settings};

use self::plots::Plot;
use crate::checkers::Violation;
use crate::dealing::LOCKS_LEFT;
use crate::storm::Storm;
use crate::traitor::Tactics;
use crate::watching::Watching;
use crate::world::HostId;
use crate::{Change, Rng, Takeover, World};

const STEP: Duration = Duration::from_millis(20);
/// Room for f+1 leaders to fail in a row at the longest timeout, twice over.
const CALM_MAX: Duration = Duration::from_secs(420);
const WRITES_IN_CALM: usize = 3;
/// A storm lets few transactions through.
const DEALING_IN_CALM: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub answered: usize,
    pub fast_reads: usize,
    pub watch_events: usize,
    pub commits: usize,
    pub lock_waits: usize,
    pub views: u64,
    pub epoch_changes: usize,
    /// Besides the first start of each term.
    pub cold_starts: usize,
    pub state_transfers: u64,
    pub term_changes: u64,
    pub commits_extorted: usize,
    pub trace: Digest,
}

#[derive(Debug)]
pub struct Failure {
    pub protocol: Protocol,
    pub seed: u64,
    pub violation: Violation,
}

impl fmt::Display for Failure {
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

pub fn run_seed(protocol: Protocol, seed: u64) -> Result<Coverage, Failure> {
    catch_unwind(|| Run::new(protocol, seed)?.finish())
        .unwrap_or_else(|_| Err(Violation::new("no panic", "see the message above")))
        .map_err(|violation| Failure { protocol, seed, violation })
}

struct Run {
    world: World,
    storm: Storm,
    size: usize,
    pages: u8,
    clients_per_host: usize,
    write_share: f64,
    /// The chance that an idle client asks something in a step.
    eagerness: f64,
    /// The host of each request under way, and which of its starts that went to.
    busy: BTreeMap<Ticket, (HostId, u64)>,
    /// With the time from which it is ordered.
    change: Option<(Change, Duration)>,
    last_plot: Option<(Plot, NodeId)>,
}

impl Run {
    fn new(protocol: Protocol, seed: u64) -> Result<Self, Violation> {
        let mut rng = Rng::seed_from_u64(!seed);
        // A run costs about the square of the size, so each size gets a like share of the time.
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
        let mut traitors = correct.split_off(usize::from(size - faults));
        let upsets = *[0.0, 0.0, 0.01, 0.03].choose(&mut rng).unwrap_or(&0.0);
        let honest_share = if upsets > 0.0 { 0.7 } else { 0.1 };
        let hostile_hosts: Vec<_> =
            traitors.extract_if(.., |_| rng.random_bool(honest_share)).collect();

        let mut world = World::running(protocol, seed, size, settings, &traitors)?;
        world.clocks_run = true;
        if seed % 4 == 3 {
            world.begin_dealing(1)?;
        }
        let tactics = match protocol {
            Protocol::Hybster => Tactics::random(&mut rng, size, traitors.contains(&NodeId(1))),
            Protocol::SplitBft => {
                world.takeover = Takeover::random(&mut rng, size, &traitors);
                let Takeover { brokers, stolen, mischief, .. } = &world.takeover;
                tracing::info!(?brokers, ?stolen, ?mischief);
                Tactics::random_vandalism(&mut rng, size)
            }
        };
        tracing::info!(?settings, ?traitors, ?hostile_hosts, upsets, ?tactics, "{size} nodes");
        traitors.iter().for_each(|node| world.traitor(*node).tactics = tactics.clone());

        // Half of the runs are crowds that read a few pages, which is when the cache is at work.
        let (pages, clients_per_host, write_share, eagerness) = match rng.random_bool(0.5) {
            true => (rng.random_range(1..=20), rng.random_range(1..=2), 0.5, 0.9),
            false => (rng.random_range(1..=4), rng.random_range(2..=6), 0.2, 2.0),
        };
        let change = rng.random_bool(0.2).then(|| {
            let change = match protocol {
                Protocol::Hybster => {
                    Change::random(&mut rng, size, &[&traitors[..], &hostile_hosts].concat())
                }
                Protocol::SplitBft => Change::random_under_splitbft(&mut rng, size),
            };
            tracing::info!(?change);
            world.prepare_term(change);
            correct.extend((size..change.size).map(NodeId));
            (change, world.now() + Duration::from_millis(rng.random_range(0..4000)))
        });
        // The watchers' checker must know every write.
        if rng.random_bool(0.25) && !world.dealing.is_on() {
            world.watching = Watching::begin();
        }
        let last_plot = Plot::pick_last(&mut rng).zip(hostile_hosts.first().copied());
        let mut storm = Storm::new(correct, hostile_hosts, upsets);
        // A term's first start does.
        storm.needs_everyone = change.is_some();
        let (size, eagerness, busy) =
            (world.hosts.len(), eagerness / f64::from(size), BTreeMap::new());
        Ok(Self {
            world,
            storm,
            size,
            pages,
            clients_per_host,
            write_share,
            eagerness,
            busy,
            change,
            last_plot,
        })
    }

    fn finish(mut self) -> Result<Coverage, Violation> {
        for _ in 0..self.world.rng.random_range(1..=4) {
            // A deception may take two view changes.
            let deceives = self.storm.change_weather(&mut self.world);
            let lengths = if deceives { [50, 100, 250, 250] } else { [10, 50, 100, 250] };
            for _ in 0..*lengths.choose(&mut self.world.rng).unwrap_or(&10) {
                self.storm.upset(&mut self.world)?;
                if self.is_overrun() && self.world.rng.random_bool(0.002) {
                    self.world.heist();
                }
                self.step()?;
            }
        }
        if self.is_overrun() {
            self.last_heist()?;
        }
        if let Some(node) = self.storm.pick_ambusher(&mut self.world) {
            self.carry_out(Plot::Ambush, node)?;
        }
        if let Some((plot, node)) = self.last_plot {
            self.carry_out(plot, node)?;
        }
        self.calm()?;
        self.world.check_history()?;

        let World { clients, witness, .. } = &self.world;
        let cold = witness.epochs.values().filter(|start| start.is_cold()).count();
        Ok(Coverage {
            answered: clients.history().iter().filter(|access| access.returned.is_some()).count(),
            fast_reads: witness.fast_reads,
            watch_events: self.world.watching.events(),
            commits: self.world.dealing.commits(),
            lock_waits: self.world.dealing.waits,
            views: witness.views,
            epoch_changes: witness.epochs.len() - cold,
            cold_starts: cold.saturating_sub(1 + usize::from(self.change.is_some())),
            term_changes: self.change.is_some().into(),
            state_transfers: witness.state_transfers,
            commits_extorted: self.world.takeover.commits_extorted,
            trace: self.world.trace(),
        })
    }

    fn calm(&mut self) -> Result<(), Violation> {
        tracing::info!(now = ?self.world.now(), "calm");
        self.storm.abate(&mut self.world, self.size)?;
        let (first, end) =
            (self.world.clients.history().len() as Ticket, self.world.now() + CALM_MAX);
        let executed =
            |world: &World, node: NodeId| world.status(node).map_or(0, |one| one.executed);
        let size = self.change.map_or(u8::MAX, |(change, _)| change.size);
        self.storm.correct.retain(|node| node.0 < size);
        let head =
            self.storm.correct.iter().map(|node| executed(&self.world, *node)).max().unwrap_or(0);

        let revision = self.world.watching.latest;
        let last_orders = self.world.now() + DEALING_IN_CALM;

        // Every page is read once more, so that no lost write goes unseen.
        let mut last_reads: Vec<Option<Ticket>> = vec![None; self.pages.into()];
        loop {
            if self.world.now() >= last_orders {
                self.world.dealing.wind_up();
            }
            let stuck = self.storm.correct.iter().find(|node| {
                executed(&self.world, **node) < head
                    || self.world.is_in_next_term(**node) != self.change.is_some()
                    || self.world.health(**node).phase != Phase::Voting
                    || self.world.clients.writes_done(**node, first) < WRITES_IN_CALM
            });
            let reader = self.storm.correct[0].index();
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
                && self.world.watching.through() >= revision
                && self.world.dealing.is_settled()
            {
                return Ok(());
            }
            if self.world.now() >= end && stuck.is_none() && !self.world.dealing.is_settled() {
                return Err(Violation::new(LOCKS_LEFT, "a transaction does not end"));
            }
            if self.world.now() >= end {
                let node = *stuck.unwrap_or(&self.storm.correct[0]);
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
                && self.world.rng.random_bool(self.eagerness)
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
                self.world.order_term(node);
            }
        }
        self.world.step_keys();
        self.world.step_dealers();
        self.world.run_for(STEP)
    }
}
