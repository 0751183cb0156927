//! Simulates loss, duplication and delay between nodes, and delay between the stages of a node.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngExt;

use crate::Rng;
use crate::node::StagePort;
use crate::world::HostId;

#[derive(Clone, Copy, Debug)]
pub struct NetworkConditions {
    pub loss: f64,
    pub duplication: f64,
    pub delay_max: Duration,
    /// The longest delay between stages of one node, or between a replica and its trusted part.
    pub local_delay_max: Duration,
    /// The longest time that an fsync takes.
    pub disk_delay_max: Duration,
    /// The probability that a message takes a hundred times as long.
    pub stalls: f64,
}

impl NetworkConditions {
    pub const HEALTHY: Self = Self {
        loss: 0.0,
        duplication: 0.0,
        delay_max: Duration::from_millis(2),
        local_delay_max: Duration::from_micros(200),
        disk_delay_max: Duration::from_millis(1),
        stalls: 0.0,
    };

    pub fn random(rng: &mut Rng) -> Self {
        let mut one_of = |choices: [f64; 4]| choices[rng.random_range(0..4)];
        Self {
            loss: one_of([0.0, 0.0, 0.02, 0.25]),
            duplication: one_of([0.0, 0.0, 0.02, 0.2]),
            delay_max: Duration::from_secs_f64(one_of([0.002, 0.002, 0.02, 0.3])),
            local_delay_max: Duration::from_secs_f64(one_of([0.0001, 0.0001, 0.002, 0.02])),
            disk_delay_max: Duration::from_secs_f64(one_of([0.001, 0.005, 0.05, 0.4])),
            stalls: one_of([0.0, 0.0, 0.001, 0.01]),
        }
    }
}

pub struct SimulatedNetwork {
    pub conditions: NetworkConditions,
    /// Directed (from, to) pairs on which all messages are lost.
    pub cuts: BTreeSet<(HostId, HostId)>,
    /// Stages that receive no messages from peers. Each stage has its own links.
    pub blocked_ports: BTreeSet<(HostId, StagePort)>,
}

impl SimulatedNetwork {
    /// Returns the delay of each copy of the message that arrives.
    pub fn transit(&self, from: HostId, to: HostId, rng: &mut Rng) -> [Option<Duration>; 2] {
        if self.cuts.contains(&(from, to)) || rng.random_bool(self.conditions.loss) {
            return [None; 2];
        }
        let arrives = [true, rng.random_bool(self.conditions.duplication)];
        arrives.map(|arrives| arrives.then(|| self.delay(self.conditions.delay_max, rng)))
    }

    pub fn local_delay(&self, rng: &mut Rng) -> Duration {
        self.delay(self.conditions.local_delay_max, rng)
    }

    pub fn disk_delay(&self, rng: &mut Rng) -> Duration {
        self.delay(self.conditions.disk_delay_max, rng)
    }

    fn delay(&self, max: Duration, rng: &mut Rng) -> Duration {
        let factor = if rng.random_bool(self.conditions.stalls) { 100.0 } else { 1.0 };
        max.mul_f64(rng.random_range(0.1..1.0) * factor)
    }
}
