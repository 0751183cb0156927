//! Scripted attacks by a hostile host with a clone. Random faults find these schedules only once in
//! thousands of runs. Each begins after a fault-free period in which the cluster forms and its
//! caches fill.

use rand::RngExt;
use rand::seq::IndexedRandom;
use troika_wire::NodeId;

use super::Run;
use crate::checkers::Violation;
use crate::{BrokerFaults, Rng};

#[derive(Clone, Copy, Debug)]
pub enum CloneAttack {
    /// See [`World::arm_delayed_partition`](crate::World::arm_delayed_partition).
    DelayedPartition,
    /// The node and its clone each collect the signatures for a cold start and withhold their own.
    /// The earlier start is then revealed, followed by the later one.
    TwoStarts,
    /// A correct node is partitioned off together with a clone that is not a member.
    IsolateWithClone,
}

impl CloneAttack {
    /// May pick an attack to end the run with, independently of any delayed partition.
    pub fn pick_last(rng: &mut Rng) -> Option<Self> {
        [Self::TwoStarts, Self::IsolateWithClone]
            .choose(rng)
            .copied()
            .filter(|_| rng.random_bool(0.2))
    }
}

impl Run {
    pub(super) fn run_attack(
        &mut self,
        attack: CloneAttack,
        node: NodeId,
    ) -> Result<(), Violation> {
        self.injector.stop_faults(&mut self.world, self.size)?;
        if self.world.hosts[node.index()].running.is_none() {
            self.world.boot(node.index())?;
        }
        self.steps(40)?;
        tracing::info!(now = ?self.world.now(), %node, ?attack);
        // Lift the client limit: clients that all block on an isolated node would never read a
        // stale page.
        let usual_clients = std::mem::replace(&mut self.clients_per_host, usize::MAX);
        match attack {
            CloneAttack::DelayedPartition => {
                self.injector.start_delayed_partition(&mut self.world, node)?;
                self.steps(100)?;
            }
            CloneAttack::TwoStarts => self.gather_two_starts(node)?,
            CloneAttack::IsolateWithClone => {
                self.world.start_clone(node)?;
                let victim = self.injector.pick_victim(&mut self.world);
                self.world.partition(&[victim.index(), self.world.hosts.len() - 1]);
                self.steps(50)?;
            }
        }
        self.clients_per_host = usual_clients;
        Ok(())
    }

    /// Whether more than f nodes have a faulty component. Only safety is guaranteed then.
    pub(super) fn exceeds_fault_bound(&self) -> bool {
        let (brokers, hosts) = (&self.world.attacker.brokers, &self.injector.hostile_hosts);
        let faulty = brokers.len() + hosts.iter().filter(|node| !brokers.contains(node)).count();
        faulty > self.world.protocol().faults(self.world.setup.first.node_keys.len())
    }

    /// Runs a last attack, then removes the attacker and restarts the compromised nodes.
    pub(super) fn final_equivocation(&mut self) -> Result<(), Violation> {
        self.injector.needs_everyone = true;
        self.injector.stop_faults(&mut self.world, self.size)?;
        self.world.attacker.broker_faults = BrokerFaults::default();
        self.steps(30)?;
        self.world.attacker.broker_faults.withholds_checkpoints = self.world.rng.random_bool(0.3);
        self.steps(10)?;
        self.world.equivocate();
        self.steps(15)?;
        self.world.attacker.stolen_keys.clear();
        let held = std::mem::take(&mut self.world.attacker.brokers);
        held.into_iter().try_for_each(|node| self.world.boot(node.index()))
    }

    fn gather_two_starts(&mut self, node: NodeId) -> Result<(), Violation> {
        self.injector.needs_everyone = true;
        (0..self.size).try_for_each(|host| self.world.boot(host))?;
        self.world.start_clone(node)?;
        let instances = [node.index(), self.world.hosts.len() - 1];
        self.world.power_off(instances[1]);
        for instance in instances {
            self.world.boot(instance)?;
            self.world.mute_after_signing(instance);
            self.steps(15)?;
        }
        for instance in instances {
            self.world.unmute(instance);
            self.steps(25)?;
        }
        Ok(())
    }

    fn steps(&mut self, count: usize) -> Result<(), Violation> {
        (0..count).try_for_each(|_| self.step())
    }
}
