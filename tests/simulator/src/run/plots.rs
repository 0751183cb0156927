//! What a hostile host does with a clone when it picks its moments. Chance alone finds these in
//! one run of thousands. Each begins after a lull, in which the cluster forms and its caches fill.

use rand::RngExt;
use rand::seq::IndexedRandom;
use troika_wire::NodeId;

use super::Run;
use crate::checkers::Violation;
use crate::{Mischief, Rng};

#[derive(Clone, Copy, Debug)]
pub enum Plot {
    /// See [`World::lay_ambush`](crate::World::lay_ambush).
    Ambush,
    /// Each twin gathers the signatures for a cold start and keeps its own back. The earlier start
    /// is then made known, and after it the later.
    TwoStarts,
    /// A correct node is cut off with a clone that is no member.
    Decoy,
}

impl Plot {
    /// One that a run ends with, whether or not it has had an ambush.
    pub fn pick_last(rng: &mut Rng) -> Option<Self> {
        [Self::TwoStarts, Self::Decoy].choose(rng).copied().filter(|_| rng.random_bool(0.2))
    }
}

impl Run {
    pub(super) fn carry_out(&mut self, plot: Plot, node: NodeId) -> Result<(), Violation> {
        self.storm.abate(&mut self.world, self.size)?;
        if self.world.hosts[node.index()].running.is_none() {
            self.world.boot(node.index())?;
        }
        self.steps(40)?;
        tracing::info!(now = ?self.world.now(), %node, ?plot);
        // Clients that all wait for a stranded node would never see a stale page there.
        let patient = std::mem::replace(&mut self.clients_per_host, usize::MAX);
        match plot {
            Plot::Ambush => {
                self.storm.ambush(&mut self.world, node)?;
                self.steps(100)?;
            }
            Plot::TwoStarts => self.gather_two_starts(node)?,
            Plot::Decoy => {
                self.world.start_clone(node)?;
                let victim = self.storm.pick_victim(&mut self.world);
                self.world.divide(&[victim.index(), self.world.hosts.len() - 1]);
                self.steps(50)?;
            }
        }
        self.clients_per_host = patient;
        Ok(())
    }

    /// Whether more than f nodes have something faulty on them. Then only safety is promised.
    pub(super) fn is_overrun(&self) -> bool {
        let (brokers, hosts) = (&self.world.takeover.brokers, &self.storm.hostile_hosts);
        let faulty = brokers.len() + hosts.iter().filter(|node| !brokers.contains(node)).count();
        faulty > self.world.protocol().faults(self.world.provision.first.node_keys.len())
    }

    /// The attacker then goes, and the nodes that it held start again.
    pub(super) fn last_heist(&mut self) -> Result<(), Violation> {
        self.storm.needs_everyone = true;
        self.storm.abate(&mut self.world, self.size)?;
        self.world.takeover.mischief = Mischief::default();
        self.steps(30)?;
        self.world.takeover.mischief.hoards_checkpoints = self.world.rng.random_bool(0.3);
        self.steps(10)?;
        self.world.heist();
        self.steps(15)?;
        self.world.takeover.stolen.clear();
        let held = std::mem::take(&mut self.world.takeover.brokers);
        held.into_iter().try_for_each(|node| self.world.boot(node.index()))
    }

    fn gather_two_starts(&mut self, node: NodeId) -> Result<(), Violation> {
        self.storm.needs_everyone = true;
        (0..self.size).try_for_each(|host| self.world.boot(host))?;
        self.world.start_clone(node)?;
        let twins = [node.index(), self.world.hosts.len() - 1];
        self.world.power_off(twins[1]);
        for twin in twins {
            self.world.boot(twin)?;
            self.world.gag_when_it_signs(twin);
            self.steps(15)?;
        }
        for twin in twins {
            self.world.ungag(twin);
            self.steps(25)?;
        }
        Ok(())
    }

    fn steps(&mut self, count: usize) -> Result<(), Violation> {
        (0..count).try_for_each(|_| self.step())
    }
}
