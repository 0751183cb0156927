//! What happens to a message between two nodes, and between two stages of one.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngExt;

use crate::Rng;
use crate::node::Port;
use crate::world::HostId;

#[derive(Clone, Copy, Debug)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    pub delay_max: Duration,
    /// Between stages of one node, and between a replica and its trusted part.
    pub local_delay_max: Duration,
    /// For an fsync.
    pub disk_delay_max: Duration,
    /// How often a message takes a hundred times as long.
    pub stalls: f64,
}

impl Weather {
    pub const CALM: Self = Self {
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

pub struct Network {
    pub weather: Weather,
    /// From the first to the second, nothing arrives.
    pub cuts: BTreeSet<(HostId, HostId)>,
    /// Each stage has links of its own, and these receive nothing.
    pub deaf: BTreeSet<(HostId, Port)>,
}

impl Network {
    /// The delay of each copy that arrives.
    pub fn transit(&self, from: HostId, to: HostId, rng: &mut Rng) -> [Option<Duration>; 2] {
        if self.cuts.contains(&(from, to)) || rng.random_bool(self.weather.loss) {
            return [None; 2];
        }
        let arrives = [true, rng.random_bool(self.weather.duplication)];
        arrives.map(|arrives| arrives.then(|| self.delay(self.weather.delay_max, rng)))
    }

    pub fn local_delay(&self, rng: &mut Rng) -> Duration {
        self.delay(self.weather.local_delay_max, rng)
    }

    pub fn disk_delay(&self, rng: &mut Rng) -> Duration {
        self.delay(self.weather.disk_delay_max, rng)
    }

    fn delay(&self, max: Duration, rng: &mut Rng) -> Duration {
        let factor = if rng.random_bool(self.weather.stalls) { 100.0 } else { 1.0 };
        max.mul_f64(rng.random_range(0.1..1.0) * factor)
    }
}
