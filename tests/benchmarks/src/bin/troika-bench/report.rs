//! The table and the JSON.

use std::path::Path;

use serde::Serialize;

use crate::ordering::{BATCHED, TARGET_CPU_US};

pub struct Sample {
    pub requests_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// Per request, on each node.
    pub cpu_us: Vec<f64>,
}

#[derive(Serialize)]
pub struct Report {
    processor: String,
    cores: usize,
    seconds_per_run: u64,
    rows: Vec<Row>,
    figures: Vec<Figure>,
}

/// A measurement that is no rate.
#[derive(Serialize)]
pub struct Figure {
    pub what: String,
    pub troika: f64,
    pub etcd: Option<f64>,
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    AtMost(f64),
    AtLeast(f64),
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().unwrap_or(f64::NAN)
}

#[derive(Serialize)]
struct Row {
    work: String,
    system: String,
    requests_per_second: f64,
    p50_ms: f64,
    p99_ms: f64,
    cpu_us_busiest_node: f64,
    cpu_us_all_nodes: f64,
}

impl Report {
    pub fn begin(seconds_per_run: u64) -> Self {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let processor = model.map_or("an unknown processor", |(_, name)| name).to_owned();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        println!(
            "{cores} cores of {processor}, shared by servers and load; medians of 3 runs of {seconds_per_run} s\n"
        );
        println!(
            "| {:<26} | {:<27} | Requests/s |  p50 ms |  p99 ms | CPU µs, busiest node | All nodes |",
            "Work", "System"
        );
        println!(
            "|{:-<28}|{:-<29}|-----------:|--------:|--------:|---------------------:|----------:|",
            "", ""
        );
        Self { processor, cores, seconds_per_run, rows: Vec::new(), figures: Vec::new() }
    }

    pub fn add(&mut self, work: &str, system: &str, samples: impl AsRef<[Sample]>) {
        let median = |figure: fn(&Sample) -> f64| median(samples.as_ref().iter().map(figure));
        let row = Row {
            work: work.to_owned(),
            system: system.to_owned(),
            requests_per_second: median(|sample| sample.requests_per_second),
            p50_ms: median(|sample| sample.p50_ms),
            p99_ms: median(|sample| sample.p99_ms),
            cpu_us_busiest_node: median(|sample| sample.cpu_us.iter().copied().fold(0.0, f64::max)),
            cpu_us_all_nodes: median(|sample| sample.cpu_us.iter().sum()),
        };
        println!(
            "| {work:<26} | {system:<27} | {:>10.0} | {:>7.2} | {:>7.2} | {:>20.2} | {:>9.2} |",
            row.requests_per_second,
            row.p50_ms,
            row.p99_ms,
            row.cpu_us_busiest_node,
            row.cpu_us_all_nodes
        );
        self.rows.push(row);
    }

    pub fn add_figure(&mut self, figure: Figure) {
        if self.figures.is_empty() {
            println!("\n| {:<52} |  Troika |    etcd | Target       |", "Measure");
            println!("|{:-<54}|--------:|--------:|--------------|", "");
        }
        let Figure { what, troika, etcd, limit } = &figure;
        let etcd = etcd.map(|etcd| format!("{etcd:.2}")).unwrap_or_default();
        let verdict = |limit| match limit {
            Limit::AtMost(limit) => {
                format!("{} {limit}", if *troika <= limit { "within" } else { "ABOVE" })
            }
            Limit::AtLeast(limit) => {
                format!("{} {limit}", if *troika >= limit { "reaches" } else { "BELOW" })
            }
        };
        let target = limit.map(verdict).unwrap_or_default();
        println!("| {what:<52} | {troika:>7.2} | {etcd:>7} | {target:<12} |");
        self.figures.push(figure);
    }

    pub fn finish(self, json: &Path) -> anyhow::Result<()> {
        let batched = self.rows.iter().filter(|row| row.work == BATCHED);
        if let Some(worst) = batched.map(|row| row.cpu_us_busiest_node).max_by(f64::total_cmp) {
            let verdict = if worst <= TARGET_CPU_US { "within" } else { "ABOVE" };
            println!(
                "\nBatched ordering costs a replica {worst:.2} µs a request: {verdict} the paper's {TARGET_CPU_US} µs."
            );
        }
        std::fs::write(json, serde_json::to_string_pretty(&self)? + "\n")?;
        println!("The figures are also in {}.", json.display());
        Ok(())
    }
}
