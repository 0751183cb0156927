//! How a row is measured.

use std::time::Duration;

use crate::report::{Report, Row, Sample};
use crate::target::Target;
use crate::wrk::Work;

const WARM_UP: Duration = Duration::from_secs(1);
pub const ROUNDS: usize = 3;

pub struct Bench {
    pub duration: Duration,
    only: Vec<String>,
    pub report: Report,
}

impl Bench {
    pub fn begin(seconds: u64, only: Vec<String>) -> Self {
        Self { duration: Duration::from_secs(seconds), only, report: Report::begin(seconds) }
    }

    pub fn wants(&self, work: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|text| work.contains(text))
    }

    /// Warms each system up, and reports the medians of its runs. The systems take turns, so that a
    /// change in the machine's speed falls on all.
    pub async fn contest<const N: usize>(
        &mut self,
        work: &str,
        systems: [&str; N],
        rounds: usize,
        mut run: impl AsyncFnMut(usize, Duration) -> anyhow::Result<Sample>,
    ) -> anyhow::Result<[Row; N]> {
        for system in 0..N {
            run(system, WARM_UP).await?;
        }
        let mut samples = systems.map(|system| (system, Vec::new()));
        for _ in 0..rounds {
            for (system, (_, samples)) in samples.iter_mut().enumerate() {
                samples.push(run(system, self.duration).await?);
            }
        }
        Ok(samples.map(|(system, samples)| self.report.add(work, system, &samples)))
    }

    /// With wrk as the client.
    pub async fn compare<const N: usize>(
        &mut self,
        name: &str,
        work: Work,
        targets: [&Target; N],
    ) -> anyhow::Result<[Row; N]> {
        let run = async |system: usize, duration| work.measure(targets[system], duration).await;
        self.contest(name, targets.map(|target| &*target.name), ROUNDS, run).await
    }
}
