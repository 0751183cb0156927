//! The faults of one run.
//!
//! Up to f nodes are faulty for the whole run: Byzantine, or on a host that crashes, rolls their
//! disk back, clones them and falsifies their clock. Any node at all may lose power.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use troika_wire::NodeId;
use troika_wire::cache::{CacheMode, CacheSettings};

use crate::checkers::Violation;
use crate::disk::Disk;
use crate::hosts::Host;
use crate::node::Port;
use crate::world::HostId;
use crate::{Weather, World};

pub struct Storm {
    pub correct: Vec<NodeId>,
    pub hostile_hosts: Vec<NodeId>,
    /// The chance, at each step, of a power failure or a host's trick.
    pub upsets: f64,
    /// Whether a correct node has lost power. Then the cluster may need every node to go on.
    pub needs_everyone: bool,
    old_images: Vec<(NodeId, Disk)>,
}

impl Storm {
    pub fn new(correct: Vec<NodeId>, hostile_hosts: Vec<NodeId>, upsets: f64) -> Self {
        Self { correct, hostile_hosts, upsets, needs_everyone: false, old_images: Vec::new() }
    }

    /// Returns whether traitors now hide what they commit from some correct nodes.
    pub fn change_weather(&mut self, world: &mut World) -> bool {
        world.heal();
        world.network.weather = Weather::random(&mut world.rng);
        let hosts = world.hosts.len();
        if world.rng.random_bool(0.3) {
            retune_cache(world);
        }
        let pairs =
            || (0..hosts).flat_map(|a| (0..hosts).map(move |b| (a, b))).filter(|(a, b)| a != b);
        let is_correct = |host: &HostId| self.correct.iter().any(|node| node.index() == *host);

        let mut side = self.correct.clone();
        side.shuffle(&mut world.rng);
        side.truncate(world.rng.random_range(1..self.correct.len()));
        // Clones go with the side, so that both halves may have a quorum of hosts.
        let size = world.hosts.iter().map(|host| host.node.index() + 1).max().unwrap_or(0);
        let inside = |host: &HostId| *host >= size || side.iter().any(|node| node.index() == *host);
        let mut victims = BTreeSet::new();
        let cuts: BTreeSet<(HostId, HostId)> = match world.rng.random_range(0..7) {
            0 => BTreeSet::new(),
            1 => pairs().filter(|_| world.rng.random_bool(0.3)).collect(),
            2 => pairs().filter(|(a, b)| inside(a) && !inside(b)).collect(),
            3 => pairs().filter(|(a, b)| inside(a) != inside(b)).collect(),
            _ if world.traitors.is_empty() && world.rng.random_bool(0.6) => BTreeSet::new(),
            // Only the faulty reach both sides.
            _ => {
                victims.extend(side.iter().copied());
                pairs()
                    .filter(|(a, b)| inside(a) != inside(b) && is_correct(a) && is_correct(b))
                    .collect()
            }
        };
        let statuses = self.correct.iter().filter_map(|node| world.status(*node));
        let view = statuses.map(|status| status.ordering.view).max().unwrap_or(0);
        world.traitors.values_mut().for_each(|traitor| traitor.deceive(victims.clone(), view));
        tracing::info!(now = ?world.now(), weather = ?world.network.weather, ?cuts, ?victims);
        for (from, to) in &cuts {
            if world.rng.random_bool(0.2) {
                world.report_link_lost(*to, world.hosts[*from].node);
            }
        }
        world.network.cuts = cuts;

        if let Some(node) = self
            .hostile_hosts
            .choose(&mut world.rng)
            .copied()
            .filter(|_| world.rng.random_bool(0.3))
        {
            self.cut_power(world, node.index());
        }
        !victims.is_empty() && world.traitors.values().any(|one| one.tactics.conceal.is_some())
    }

    /// Called at every step, so an upset can land inside an epoch change or a cold start.
    pub fn upset(&mut self, world: &mut World) -> Result<(), Violation> {
        for host in 0..world.hosts.len() {
            if world.hosts[host].running.is_none()
                && world.rng.random_bool((8.0 * self.upsets).min(1.0))
            {
                world.boot(host)?;
            }
        }
        if !world.rng.random_bool(self.upsets) {
            return Ok(());
        }
        let hostile = self.hostile_hosts.choose(&mut world.rng).copied();
        match (world.rng.random_range(0..8), hostile) {
            (0 | 1, _) => (0..world.hosts.len()).for_each(|host| self.cut_power(world, host)),
            (2, Some(node)) => {
                self.old_images.push((node, world.hosts[node.index()].disk().image()));
                world.hosts[node.index()].clock_offset_ms = world.rng.random_range(0..1 << 41);
            }
            (3 | 4, Some(node)) => {
                tracing::info!(now = ?world.now(), %node, "rollback");
                world.power_off(node.index());
                world.hosts[node.index()].disk = self.old_image(world, node);
            }
            (5, Some(node)) if !is_cloned(world, node) => {
                self.clone_node(world, node);
                self.change_weather(world);
            }
            _ => {
                let host = world.rng.random_range(0..world.hosts.len());
                self.cut_power(world, host);
            }
        }
        Ok(())
    }

    pub fn pick_ambusher(&self, world: &mut World) -> Option<NodeId> {
        let chance = if self.correct.len() == 2 { 0.7 } else { 0.2 };
        self.hostile_hosts.choose(&mut world.rng).copied().filter(|_| world.rng.random_bool(chance))
    }

    pub fn pick_victim(&self, world: &mut World) -> NodeId {
        self.correct[world.rng.random_range(0..self.correct.len())]
    }

    /// See [`World::lay_ambush`].
    pub fn ambush(&mut self, world: &mut World, node: NodeId) -> Result<(), Violation> {
        self.clone_node(world, node);
        world.boot(world.hosts.len() - 1)?;
        world.lay_ambush(node.index());
        let victim = self.pick_victim(world);
        if world.rng.random_bool(0.5) {
            self.cut_power(world, victim.index());
            world.boot(victim.index())?;
        } else {
            // Neither hears of the next epoch, though both may help to end this one.
            world.network.deaf.extend([node, victim].map(|one| (one.index(), Port::Executor)));
        }
        Ok(())
    }

    /// Correct nodes come back. The faulty stay faulty, unless a cold start may need them.
    pub fn abate(&self, world: &mut World, size: usize) -> Result<(), Violation> {
        world.heal();
        world.network.weather = Weather::CALM;
        (size..world.hosts.len()).for_each(|clone| world.power_off(clone));
        if self.needs_everyone {
            world.traitors.values_mut().for_each(|traitor| traitor.tactics = Default::default());
            world.takeover.mischief = Default::default();
            for host in 0..size {
                // A traitor may have burnt its counters or dropped what its own stages sent.
                if world.hosts[host].running.is_none()
                    || world.traitors.contains_key(&NodeId(host as u8))
                {
                    world.boot(host)?;
                }
            }
        }
        Ok(())
    }

    fn clone_node(&self, world: &mut World, node: NodeId) {
        tracing::info!(now = ?world.now(), %node, "clone");
        let disk = self.old_image(world, node);
        world.hosts.push(Host::new(node, disk));
    }

    /// Any earlier state of its disk, the empty one included.
    fn old_image(&self, world: &mut World, node: NodeId) -> Disk {
        let images: Vec<&Disk> =
            self.old_images.iter().filter(|(of, _)| *of == node).map(|(_, disk)| disk).collect();
        images
            .get(world.rng.random_range(0..=images.len()))
            .map(|disk| disk.image())
            .unwrap_or_default()
    }

    fn cut_power(&mut self, world: &mut World, host: HostId) {
        tracing::info!(now = ?world.now(), host, "power failure");
        let node = world.hosts[host].node;
        self.needs_everyone |= self.correct.contains(&node);
        world.power_off(host);
        if world.rng.random_bool(0.5) {
            (0..world.hosts.len())
                .filter(|peer| *peer != host)
                .for_each(|peer| world.report_link_lost(peer, node));
        }
    }
}

/// One host's, because each learns of a change in its own time.
fn retune_cache(world: &mut World) {
    let rng = &mut world.rng;
    let settings = CacheSettings {
        mode: [CacheMode::Auto, CacheMode::On, CacheMode::Off][rng.random_range(0..3)],
        threshold_percent: rng.random_range(0..=100),
        window_ms: rng.random_range(100..5000),
        bytes: rng.random_range(0..8000),
    };
    let host = rng.random_range(0..world.hosts.len());
    world.configure_cache(host, settings);
}

fn is_cloned(world: &World, node: NodeId) -> bool {
    world.hosts.iter().filter(|host| host.node == node).count() > 1
}
