//! Prints the results as tables and writes them as JSON.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::cpu::CpuMeter;

pub struct RunSample {
    pub requests_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// The CPU time per request, for each node.
    pub cpu_us: Vec<f64>,
}

impl RunSample {
    pub fn from_histogram(
        latencies_us: &Histogram<u64>,
        took: Duration,
        meter: &CpuMeter,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            requests_per_second: latencies_us.len() as f64 / took.as_secs_f64(),
            p50_ms: latencies_us.value_at_quantile(0.5) as f64 / 1e3,
            p99_ms: latencies_us.value_at_quantile(0.99) as f64 / 1e3,
            cpu_us: meter.microseconds_per_request(latencies_us.len())?,
        })
    }
}

#[derive(Serialize)]
pub struct BenchReport {
    processor: String,
    cores: usize,
    seconds_per_run: u64,
    rows: Vec<Row>,
    figures: Vec<Measurement>,
    #[serde(skip)]
    figures_printed: usize,
}

#[derive(Clone, Serialize)]
pub struct Row {
    pub work: String,
    pub system: String,
    pub requests_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub cpu_us_busiest_node: f64,
    pub cpu_us_all_nodes: f64,
}

/// A single result that is not a throughput row, with an optional target.
#[derive(Serialize)]
pub struct Measurement {
    what: String,
    troika: f64,
    etcd: Option<f64>,
    limit: Option<Limit>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Limit {
    AtMost(f64),
    AtLeast(f64),
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Separates the thousands with commas.
pub fn format_count(count: u32) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}

impl Measurement {
    pub fn with_etcd(&mut self, theirs: f64) -> &mut Self {
        self.etcd = Some(theirs);
        self
    }

    pub fn at_most(&mut self, limit: f64) {
        self.limit = Some(Limit::AtMost(limit));
    }

    pub fn at_least(&mut self, limit: f64) {
        self.limit = Some(Limit::AtLeast(limit));
    }

    fn print(&self) {
        let Self { what, troika, etcd, .. } = self;
        let etcd = etcd.map(|etcd| format!("{etcd:.2}")).unwrap_or_default();
        println!("| {what:<62} | {troika:>9.2} | {etcd:>9} | {:<17} |", self.verdict());
    }

    fn verdict(&self) -> String {
        let (word, limit) = match self.limit {
            Some(Limit::AtMost(limit)) if self.troika <= limit => ("within", limit),
            Some(Limit::AtMost(limit)) => ("ABOVE", limit),
            Some(Limit::AtLeast(limit)) if self.troika >= limit => ("reaches", limit),
            Some(Limit::AtLeast(limit)) => ("BELOW", limit),
            None => return String::new(),
        };
        format!("{word} {}", (limit * 100.0).round() / 100.0)
    }
}

impl BenchReport {
    pub fn new(seconds_per_run: u64) -> Self {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let processor = model.map_or("an unknown processor", |(_, name)| name).to_owned();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        println!(
            "{cores} cores of {processor}, shared by servers and load; medians of runs of {seconds_per_run} s\n"
        );
        println!(
            "| {:<34} | {:<27} | Requests/s |  p50 ms |  p99 ms | CPU µs, busiest node | All nodes |",
            "Work", "System"
        );
        println!(
            "|{:-<36}|{:-<29}|-----------:|--------:|--------:|---------------------:|----------:|",
            "", ""
        );
        Self {
            processor,
            cores,
            seconds_per_run,
            rows: Vec::new(),
            figures: Vec::new(),
            figures_printed: 0,
        }
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn add_row(&mut self, work: &str, system: &str, samples: &[RunSample]) -> Row {
        let median = |figure: fn(&RunSample) -> f64| median(samples.iter().map(figure));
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
            "| {work:<34} | {system:<27} | {:>10.0} | {:>7.2} | {:>7.2} | {:>20.2} | {:>9.2} |",
            row.requests_per_second,
            row.p50_ms,
            row.p99_ms,
            row.cpu_us_busiest_node,
            row.cpu_us_all_nodes
        );
        self.rows.push(row.clone());
        row
    }

    pub fn add_measurement(&mut self, what: impl Into<String>, troika: f64) -> &mut Measurement {
        self.figures.push_mut(Measurement { what: what.into(), troika, etcd: None, limit: None })
    }

    /// Adds etcd's result to an earlier measurement, and prints that again.
    pub fn add_etcd_to(&mut self, what: &str, theirs: f64) -> anyhow::Result<()> {
        let figure = self.figures.iter_mut().rfind(|figure| figure.what == what);
        figure.with_context(|| format!("{what:?} was not measured"))?.with_etcd(theirs).print();
        Ok(())
    }

    /// Shows the results of a long benchmark early. The final table repeats them.
    pub fn print_new_measurements(&mut self) {
        self.figures[self.figures_printed..].iter().for_each(Measurement::print);
        self.figures_printed = self.figures.len();
    }

    pub fn finish(&self, json: &Path) -> anyhow::Result<()> {
        println!("\n| {:<62} |    Troika |      etcd | Target            |", "Measure");
        println!("|{:-<64}|----------:|----------:|-------------------|", "");
        self.figures.iter().for_each(Measurement::print);
        std::fs::write(json, serde_json::to_string_pretty(&self)? + "\n")?;
        println!("\nThe figures are also in {}.", json.display());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_have_commas() {
        assert_eq!([999, 1000, 10_020_003].map(format_count), ["999", "1,000", "10,020,003"]);
    }

    #[test]
    fn a_missed_or_unmeasured_target_is_reported_as_missed() {
        let verdict = |troika, limit| {
            Measurement { what: String::new(), troika, etcd: None, limit: Some(limit) }.verdict()
        };
        assert_eq!(verdict(0.6, Limit::AtMost(0.6)), "within 0.6");
        assert_eq!(verdict(0.601, Limit::AtMost(0.6)), "ABOVE 0.6");
        assert_eq!(verdict(3.999, Limit::AtLeast(4.0)), "BELOW 4");
        assert_eq!(verdict(median([]), Limit::AtMost(1.0)), "ABOVE 1");
        assert_eq!(verdict(median([]), Limit::AtLeast(1.0)), "BELOW 1");
    }
}
