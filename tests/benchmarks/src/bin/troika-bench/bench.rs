//! Measures one row of the results table.

use std::time::Duration;

use crate::report::{BenchReport, Row, RunSample};
use crate::target::BenchTarget;
use crate::wrk::LoadSpec;

const WARM_UP: Duration = Duration::from_secs(1);
pub const ROUNDS: usize = 3;

pub struct Bench {
    pub duration: Duration,
    only: Vec<String>,
    pub report: BenchReport,
}

impl Bench {
    pub fn new(seconds: u64, only: Vec<String>) -> Self {
        Self { duration: Duration::from_secs(seconds), only, report: BenchReport::new(seconds) }
    }

    pub fn is_selected(&self, work: &str) -> bool {
        self.only.is_empty()
            || self.is_named(work)
            || self.only.iter().any(|text| work.contains(text))
    }

    /// Returns whether `--only` gives the whole name, in upper or lower case.
    pub fn is_named(&self, work: &str) -> bool {
        self.only.iter().any(|text| text.eq_ignore_ascii_case(work))
    }

    /// Warms each system up, and reports the medians of its runs. The runs are interleaved, so that
    /// a change in the machine's speed affects all systems equally.
    pub async fn run_interleaved<const N: usize>(
        &mut self,
        work: &str,
        systems: [&str; N],
        rounds: usize,
        mut run: impl AsyncFnMut(usize, Duration) -> anyhow::Result<RunSample>,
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
        Ok(samples.map(|(system, samples)| self.report.add_row(work, system, &samples)))
    }

    /// Measures `work` on each target, with wrk as the client.
    pub async fn compare<const N: usize>(
        &mut self,
        name: &str,
        work: LoadSpec,
        targets: [&BenchTarget; N],
    ) -> anyhow::Result<[Row; N]> {
        let run = async |system: usize, duration| work.measure(targets[system], duration).await;
        self.run_interleaved(name, targets.map(|target| &*target.name), ROUNDS, run).await
    }
}
