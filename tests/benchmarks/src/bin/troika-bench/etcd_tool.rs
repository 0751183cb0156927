//! etcd's own `benchmark` program, as a client of etcd or of Troika.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::process::Command;
use troika_cluster_tests::binary_path;

use crate::cpu::CpuMeter;
use crate::report::RunSample;
use crate::target::BenchTarget;
use crate::wrk::PUT;

/// The only key that range requests read.
pub const READ_KEY: &str = "read";
pub const TRANSACTION_PUTS: u32 = 100;
const FILL_CLIENTS: usize = 16;
const RANGE_REQUESTS: u64 = 20;

#[derive(Clone, Copy)]
pub enum EtcdMethod {
    Put { keys: u32 },
    LinearizableRange,
}

pub struct EtcdTool<'a> {
    target: &'a BenchTarget,
    call: EtcdMethod,
    clients: usize,
    /// The previous run's rate. The tool takes a request count, not a duration, so this sizes the
    /// next run.
    rate: f64,
    requests_sent: u64,
}

impl<'a> EtcdTool<'a> {
    pub fn new(target: &'a BenchTarget, call: EtcdMethod, clients: usize) -> Self {
        Self { target, call, clients, rate: 500.0 * (clients as f64).sqrt(), requests_sent: 0 }
    }

    pub fn requests_sent(&self) -> u64 {
        self.requests_sent
    }

    pub async fn measure(&mut self, duration: Duration) -> anyhow::Result<RunSample> {
        let Self { target, call, clients, rate, .. } = *self;
        // The tool prints no 99th percentile for fewer than 100 requests.
        let total = ((rate * duration.as_secs_f64()) as u64).max(200);
        let mut tool = command(target, clients, total)?;
        match call {
            EtcdMethod::Put { keys } => tool.arg("put").args(put_flags(keys)),
            EtcdMethod::LinearizableRange => tool.args(["range", READ_KEY, "--consistency=l"]),
        };
        let sample = measure(tool, target, total).await?;
        self.rate = sample.requests_per_second;
        self.requests_sent += total;
        Ok(sample)
    }
}

/// Writes the keys that `EtcdMethod::Put` draws from. Returns the sample, whose requests are
/// transactions, and the seconds that it took.
pub async fn fill(target: &BenchTarget, keys: u32) -> anyhow::Result<(RunSample, f64)> {
    let total = u64::from(keys / TRANSACTION_PUTS);
    let mut tool = command(target, FILL_CLIENTS, total)?;
    tool.arg("txn-put").arg(format!("--txn-ops={TRANSACTION_PUTS}")).args(put_flags(keys));
    let sample = measure(tool, target, total).await?;
    let seconds = total as f64 / sample.requests_per_second;
    Ok((sample, seconds))
}

/// Returns the mean time of one client's range request over all keys.
pub async fn range_ms(target: &BenchTarget, flag: &str) -> anyhow::Result<f64> {
    let mut tool = command(target, 1, RANGE_REQUESTS)?;
    tool.args(["range", "--prefix", "--consistency=l", flag]);
    run(tool, |printed| Ok(number_after(printed, "Average:")? * 1e3)).await
}

fn command(target: &BenchTarget, clients: usize, total: u64) -> anyhow::Result<Command> {
    let endpoints: Vec<_> = (0..target.ports.len()).map(|node| target.url(node)).collect();
    let mut tool = Command::new(binary_path("etcd-benchmark")?);
    tool.kill_on_drop(true).arg("--precise").arg("--cacert").arg(&target.ca).args([
        format!("--endpoints={}", endpoints.join(",")),
        format!("--conns={clients}"),
        format!("--clients={clients}"),
        format!("--total={total}"),
    ]);
    tool.args(target.token.as_ref().map(|token| format!("--user=benchmark:{token}")));
    Ok(tool)
}

fn put_flags(keys: u32) -> [String; 2] {
    [format!("--val-size={}", PUT.bytes), format!("--key-space-size={keys}")]
}

async fn measure(tool: Command, target: &BenchTarget, total: u64) -> anyhow::Result<RunSample> {
    let meter = CpuMeter::start(&target.pids)?;
    run(tool, |printed| parse_summary(printed, meter.microseconds_per_request(total)?)).await
}

async fn run<T>(
    mut tool: Command,
    parse: impl FnOnce(&str) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let output = tool.output().await.context("cannot run etcd's benchmark")?;
    let printed = String::from_utf8(output.stdout)?;
    parse(&printed).with_context(|| {
        format!("etcd's benchmark said:\n{}{printed}", String::from_utf8_lossy(&output.stderr))
    })
}

fn parse_summary(printed: &str, cpu_us: Vec<f64>) -> anyhow::Result<RunSample> {
    Ok(RunSample {
        requests_per_second: number_after(printed, "Requests/sec:")?,
        p50_ms: number_after(printed, " 50% in")? * 1e3,
        p99_ms: number_after(printed, " 99% in")? * 1e3,
        cpu_us,
    })
}

fn number_after(printed: &str, label: &str) -> anyhow::Result<f64> {
    ensure!(!printed.contains("Error distribution"), "requests failed");
    let number = printed.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    number.and_then(|one| one.parse().ok()).with_context(|| format!("no {label}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_with_errors_gives_no_sample() {
        let printed = "  Requests/sec:\t250.5\n  50% in 5e-04 secs.\n  99% in 0.002 secs.\n  99.9% in 1 secs.\n";
        let sample = parse_summary(printed, Vec::new()).unwrap();
        assert_eq!((sample.requests_per_second, sample.p50_ms, sample.p99_ms), (250.5, 0.5, 2.0));
        assert!(parse_summary(&format!("{printed}Error distribution:\n"), Vec::new()).is_err());
        assert!(parse_summary("", Vec::new()).is_err());
    }
}
