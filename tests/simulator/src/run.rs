//! One seeded run: a storm of faults, and then a calm in which the cluster must make progress.
//! Byzantine replicas stay Byzantine in the calm, and crashed ones stay down.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::panic::catch_unwind;
use std::time::Duration;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use troika_troxy::Ticket;
use troika_wire::{Digest, NodeId, Settings};

use crate::checkers::Violation;
use crate::traitor::Tactics;
use crate::{Rng, Weather, World};

const STEP: Duration = Duration::from_millis(20);
/// Room for f+1 leaders to fail in a row at the longest timeout, twice over.
const CALM_MAX: Duration = Duration::from_secs(420);
const WRITES_IN_CALM: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub answered: usize,
    pub views: u64,
    pub state_transfers: u64,
    pub trace: Digest,
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub violation: Violation,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, violation: Violation { property, detail } } = self;
        writeln!(formatter, "seed {seed} violates {property}: {detail}")?;
        write!(
            formatter,
            "replay it with: cargo run -p troika-simulator -- --seed {seed} --log info"
        )
    }
}

pub fn run_seed(seed: u64) -> Result<Coverage, Failure> {
    catch_unwind(|| Run::new(seed)?.finish())
        .unwrap_or_else(|_| Err(Violation::new("no panic", "see the message above")))
        .map_err(|violation| Failure { seed, violation })
}

struct Run {
    world: World,
    nodes: Vec<NodeId>,
    correct: Vec<NodeId>,
    /// Will crash during the storm.
    doomed: Vec<NodeId>,
    pages: u8,
    /// The node of each client that has no request under way.
    idle: Vec<NodeId>,
    busy: BTreeMap<Ticket, NodeId>,
}

impl Run {
    fn new(seed: u64) -> Result<Self, Violation> {
        let mut rng = Rng::seed_from_u64(!seed);
        let size = *[3, 3, 3, 3, 5, 5, 7].choose(&mut rng).unwrap_or(&3);
        let checkpoint_interval = rng.random_range(1..=12);
        let settings = Settings {
            pillars: rng.random_range(1..=3),
            checkpoint_interval,
            window: checkpoint_interval * rng.random_range(2..=4),
            batching: rng.random_bool(0.8),
            ..Settings::default()
        };

        let nodes: Vec<NodeId> = (0..size).map(NodeId).collect();
        let mut correct = nodes.clone();
        correct.shuffle(&mut rng);
        let faults = if rng.random_bool(0.85) { size / 2 } else { rng.random_range(0..size / 2) };
        let mut traitors = correct.split_off(usize::from(size - faults));
        let doomed = traitors.extract_if(.., |_| rng.random_bool(0.25)).collect();

        let mut world = World::new(seed, size, settings, &traitors)
            .map_err(|error| Violation::new("set-up", error.to_string()))?;
        let tactics = Tactics::random(&mut rng, size);
        tracing::info!(?settings, ?traitors, ?doomed, ?tactics, "{size} nodes");
        traitors.iter().for_each(|node| world.traitor(*node).tactics = tactics.clone());

        let idle = nodes.repeat(rng.random_range(1..=3));
        let pages = rng.random_range(1..=40);
        Ok(Self { world, nodes, correct, doomed, pages, idle, busy: BTreeMap::new() })
    }

    fn finish(mut self) -> Result<Coverage, Violation> {
        for _ in 0..self.world.rng.random_range(2..=7) {
            self.change_weather();
            let steps = *[10, 50, 150, 300].choose(&mut self.world.rng).unwrap_or(&10);
            (0..steps).try_for_each(|_| self.step())?;
        }
        self.calm()?;
        self.world.check_history()?;

        let history = self.world.clients.history();
        Ok(Coverage {
            answered: history.iter().filter(|access| access.returned.is_some()).count(),
            views: self.highest_view(),
            state_transfers: self.world.state_transfers,
            trace: self.world.trace(),
        })
    }

    fn calm(&mut self) -> Result<(), Violation> {
        tracing::info!(now = ?self.world.now(), "calm");
        self.world.heal();
        self.world.network.weather = Weather::CALM;
        let executed =
            |world: &World, node: NodeId| world.status(node).map_or(0, |one| one.executed);
        let head = self.correct.iter().map(|node| executed(&self.world, *node)).max().unwrap_or(0);
        let first = self.world.clients.history().len() as Ticket;

        let end = self.world.now() + CALM_MAX;
        loop {
            let stuck = self.correct.iter().find(|node| {
                executed(&self.world, **node) < head
                    || self.world.clients.writes_done(**node, first) < WRITES_IN_CALM
            });
            match stuck {
                None => return Ok(()),
                Some(node) if self.world.now() >= end => {
                    let detail = format!("node {node} is stuck at {:?}", self.world.status(*node));
                    return Err(Violation::new("progress", detail));
                }
                Some(_) => self.step()?,
            }
        }
    }

    fn step(&mut self) -> Result<(), Violation> {
        let answered = std::mem::take(&mut self.world.answered);
        self.idle.extend(answered.iter().filter_map(|ticket| self.busy.remove(ticket)));
        for node in std::mem::take(&mut self.idle) {
            let rng = &mut self.world.rng;
            let (page, write) = (rng.random_range(0..self.pages), rng.random_bool(0.5));
            if rng.random_bool(0.7) {
                self.idle.push(node);
                continue;
            }
            let ticket =
                if write { self.world.write(node, page) } else { self.world.read(node, page) };
            self.busy.insert(ticket, node);
        }
        self.world.run_for(STEP)
    }

    fn change_weather(&mut self) {
        let view = self.highest_view();
        let world = &mut self.world;
        world.heal();
        world.network.weather = Weather::random(&mut world.rng);

        let pairs = || self.nodes.iter().flat_map(|a| self.nodes.iter().map(|b| (*a, *b)));
        let mut side = self.correct.clone();
        side.shuffle(&mut world.rng);
        side.truncate(world.rng.random_range(1..self.correct.len()));
        let side: BTreeSet<NodeId> = side.into_iter().collect();
        let mut victims = BTreeSet::new();
        let cuts: Vec<(NodeId, NodeId)> = match world.rng.random_range(0..7) {
            0 => Vec::new(),
            1 => pairs().filter(|(a, b)| a != b && world.rng.random_bool(0.3)).collect(),
            2 => pairs().filter(|(a, b)| side.contains(a) && !side.contains(b)).collect(),
            3 => pairs().filter(|(a, b)| side.contains(a) != side.contains(b)).collect(),
            // Only the traitors reach both sides.
            _ => {
                victims = side.clone();
                let both_correct = |a, b| self.correct.contains(&a) && self.correct.contains(&b);
                let apart = pairs().filter(|(a, b)| side.contains(a) != side.contains(b));
                apart.filter(|(a, b)| both_correct(*a, *b)).collect()
            }
        };
        world.traitors.values_mut().for_each(|traitor| traitor.deceive(victims.clone(), view));
        tracing::info!(now = ?world.now(), weather = ?world.network.weather, ?cuts, ?victims);
        for (from, to) in cuts {
            world.cut(from, to);
            if world.rng.random_bool(0.2) {
                world.report_link_lost(to, from);
            }
        }

        if let Some(node) = self.doomed.pop_if(|_| world.rng.random_bool(0.5)) {
            tracing::info!(%node, "crash");
            world.crash(node);
            if world.rng.random_bool(0.5) {
                self.correct.iter().for_each(|peer| world.report_link_lost(*peer, node));
            }
        }
    }

    fn highest_view(&self) -> u64 {
        let statuses = self.correct.iter().filter_map(|node| self.world.status(*node));
        statuses.map(|status| status.ordering.view).max().unwrap_or(0)
    }
}
