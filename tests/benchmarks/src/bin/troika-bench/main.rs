//! Runs the benchmarks, prints a table, and writes the same as JSON.

mod apps;
mod cache;
mod cpu;
mod isolation;
mod ordering;
mod peers;
mod replay;
mod report;
mod storage;
mod web;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use crate::report::{Report, Sample};

#[derive(Parser)]
#[command(about = "Troika's benchmarks, each beside its peer")]
struct Arguments {
    /// Where to write the results
    #[arg(long)]
    json: PathBuf,
    /// The length of each of a row's three runs
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// Only the rows whose work has this text in its name
    #[arg(long, default_value = "")]
    only: String,
}

pub struct Bench {
    pub duration: Duration,
    only: String,
    report: Report,
}

impl Bench {
    pub fn wants(&self, work: &str) -> bool {
        work.contains(&self.only)
    }

    /// Warms up, and then reports the medians of three runs.
    pub async fn row(
        &mut self,
        work: &str,
        system: &str,
        mut run: impl AsyncFnMut(Duration) -> anyhow::Result<Sample>,
    ) -> anyhow::Result<()> {
        run(Duration::from_secs(1)).await?;
        let samples =
            [run(self.duration).await?, run(self.duration).await?, run(self.duration).await?];
        self.report.add(work, system, samples);
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { json, seconds, only } = Arguments::parse();
    let mut bench =
        Bench { duration: Duration::from_secs(seconds), only, report: Report::begin(seconds) };
    ordering::run(&mut bench).await?;
    web::run(&mut bench).await?;
    let apps = apps::run(&mut bench).await?;
    let split = isolation::run(&mut bench).await?;
    cache::run(&mut bench).await?;
    split.into_iter().chain(apps).for_each(|figure| bench.report.add_figure(figure));
    replay::run(&mut bench)?;
    storage::run(&mut bench).await?;
    bench.report.finish(&json)
}
