//! Injects the random faults of one run.
//!
//! Up to f nodes are faulty for the whole run: Byzantine, or on a host that crashes, rolls their
//! disk back, clones them and falsifies their clock. Any node may lose power.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use troika_wire::NodeId;
use troika_wire::cache::{CacheMode, CacheSettings};

use crate::checkers::Violation;
use crate::disk::SimulatedDisk;
use crate::hosts::SimulatedHost;
use crate::node::StagePort;
use crate::world::HostId;
use crate::{NetworkConditions, World};

pub struct FaultInjector {
    pub correct: Vec<NodeId>,
    pub hostile_hosts: Vec<NodeId>,
    /// The probability, at each step, of a power failure or an attack by a hostile host.
    pub fault_rate: f64,
    /// Whether a correct node has lost power. The cluster may then need every node to continue.
    pub needs_everyone: bool,
    old_images: Vec<(NodeId, SimulatedDisk)>,
}

impl FaultInjector {
    pub fn new(correct: Vec<NodeId>, hostile_hosts: Vec<NodeId>, fault_rate: f64) -> Self {
        Self { correct, hostile_hosts, fault_rate, needs_everyone: false, old_images: Vec::new() }
    }

    /// Picks new network conditions and partitions. Returns whether Byzantine replicas now hide
    /// their commits from some correct nodes.
    pub fn next_phase(&mut self, world: &mut World) -> bool {
        world.heal();
        world.network.conditions = NetworkConditions::random(&mut world.rng);
        let hosts = world.hosts.len();
        if world.rng.random_bool(0.3) {
            randomize_cache_settings(world);
        }
        let pairs =
            || (0..hosts).flat_map(|a| (0..hosts).map(move |b| (a, b))).filter(|(a, b)| a != b);
        let is_correct = |host: &HostId| self.correct.iter().any(|node| node.index() == *host);

        let mut side = self.correct.clone();
        side.shuffle(&mut world.rng);
        side.truncate(world.rng.random_range(1..self.correct.len()));
        // Clones join `side`, so that both halves of the partition may have a quorum of hosts.
        let size = world.hosts.iter().map(|host| host.node.index() + 1).max().unwrap_or(0);
        let inside = |host: &HostId| *host >= size || side.iter().any(|node| node.index() == *host);
        let mut victims = BTreeSet::new();
        let cuts: BTreeSet<(HostId, HostId)> = match world.rng.random_range(0..7) {
            0 => BTreeSet::new(),
            1 => pairs().filter(|_| world.rng.random_bool(0.3)).collect(),
            2 => pairs().filter(|(a, b)| inside(a) && !inside(b)).collect(),
            3 => pairs().filter(|(a, b)| inside(a) != inside(b)).collect(),
            _ if world.byzantine_nodes.is_empty() && world.rng.random_bool(0.6) => BTreeSet::new(),
            // Only faulty nodes can reach both sides.
            _ => {
                victims.extend(side.iter().copied());
                pairs()
                    .filter(|(a, b)| inside(a) != inside(b) && is_correct(a) && is_correct(b))
                    .collect()
            }
        };
        let statuses = self.correct.iter().filter_map(|node| world.status(*node));
        let view = statuses.map(|status| status.ordering.view).max().unwrap_or(0);
        world
            .byzantine_nodes
            .values_mut()
            .for_each(|byzantine| byzantine.set_victims(victims.clone(), view));
        tracing::info!(now = ?world.now(), weather = ?world.network.conditions, ?cuts, ?victims);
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
        !victims.is_empty()
            && world.byzantine_nodes.values().any(|one| one.behavior.conceal.is_some())
    }

    /// Called at every step, so that a fault can occur during an epoch change or a cold start.
    pub fn inject(&mut self, world: &mut World) -> Result<(), Violation> {
        for host in 0..world.hosts.len() {
            if world.hosts[host].running.is_none()
                && world.rng.random_bool((8.0 * self.fault_rate).min(1.0))
            {
                world.boot(host)?;
            }
        }
        if !world.rng.random_bool(self.fault_rate) {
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
                self.next_phase(world);
            }
            _ => {
                let host = world.rng.random_range(0..world.hosts.len());
                self.cut_power(world, host);
            }
        }
        Ok(())
    }

    pub fn pick_node_to_hide(&self, world: &mut World) -> Option<NodeId> {
        let chance = if self.correct.len() == 2 { 0.7 } else { 0.2 };
        self.hostile_hosts.choose(&mut world.rng).copied().filter(|_| world.rng.random_bool(chance))
    }

    pub fn pick_victim(&self, world: &mut World) -> NodeId {
        self.correct[world.rng.random_range(0..self.correct.len())]
    }

    /// See [`World::arm_delayed_partition`].
    pub fn start_delayed_partition(
        &mut self,
        world: &mut World,
        node: NodeId,
    ) -> Result<(), Violation> {
        self.clone_node(world, node);
        world.boot(world.hosts.len() - 1)?;
        world.arm_delayed_partition(node.index());
        let victim = self.pick_victim(world);
        if world.rng.random_bool(0.5) {
            self.cut_power(world, victim.index());
            world.boot(victim.index())?;
        } else {
            // Neither node learns of the next epoch, though both may help to end this one.
            world
                .network
                .blocked_ports
                .extend([node, victim].map(|one| (one.index(), StagePort::Executor)));
        }
        Ok(())
    }

    /// Restarts correct nodes. Faulty nodes stay faulty, unless a cold start may need them.
    pub fn stop_faults(&self, world: &mut World, size: usize) -> Result<(), Violation> {
        world.heal();
        world.network.conditions = NetworkConditions::HEALTHY;
        (size..world.hosts.len()).for_each(|clone| world.power_off(clone));
        if self.needs_everyone {
            world
                .byzantine_nodes
                .values_mut()
                .for_each(|byzantine| byzantine.behavior = Default::default());
            world.attacker.broker_faults = Default::default();
            for host in 0..size {
                // A Byzantine replica may have skipped counter values or dropped its own messages.
                if world.hosts[host].running.is_none()
                    || world.byzantine_nodes.contains_key(&NodeId(host as u8))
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
        world.hosts.push(SimulatedHost::new(node, disk));
    }

    /// A random earlier image of the node's disk, possibly the empty one.
    fn old_image(&self, world: &mut World, node: NodeId) -> SimulatedDisk {
        let images: Vec<&SimulatedDisk> =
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

/// Changes only one host's settings, because hosts apply a change at different times.
fn randomize_cache_settings(world: &mut World) {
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
