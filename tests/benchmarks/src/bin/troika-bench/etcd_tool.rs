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

#[derive(Clone, Copy)]
pub enum EtcdMethod {
    Put,
    LinearizableRange,
}

pub struct EtcdTool<'a> {
    target: &'a BenchTarget,
    call: EtcdMethod,
    clients: usize,
    /// The previous run's rate. The tool takes a request count, not a duration, so this sizes the
    /// next run.
    rate: f64,
}

impl<'a> EtcdTool<'a> {
    pub fn new(target: &'a BenchTarget, call: EtcdMethod, clients: usize) -> Self {
        Self { target, call, clients, rate: 500.0 * (clients as f64).sqrt() }
    }

    pub async fn measure(&mut self, duration: Duration) -> anyhow::Result<RunSample> {
        let Self { target, call, clients, rate } = *self;
        // The tool prints no 99th percentile for fewer than 100 requests.
        let total = ((rate * duration.as_secs_f64()) as u64).max(200);
        let endpoints: Vec<_> = (0..target.ports.len()).map(|node| target.url(node)).collect();
        let mut tool = Command::new(binary_path("etcd-benchmark")?);
        tool.kill_on_drop(true).arg("--precise").arg("--cacert").arg(&target.ca).args([
            format!("--endpoints={}", endpoints.join(",")),
            format!("--conns={clients}"),
            format!("--clients={clients}"),
            format!("--total={total}"),
        ]);
        tool.args(target.token.as_ref().map(|token| format!("--user=benchmark:{token}")));
        match call {
            EtcdMethod::Put => tool.arg("put").args([
                format!("--val-size={}", PUT.bytes),
                format!("--key-space-size={}", PUT.keys),
            ]),
            EtcdMethod::LinearizableRange => tool.args(["range", READ_KEY, "--consistency=l"]),
        };

        let meter = CpuMeter::start(&target.pids)?;
        let output = tool.output().await.context("cannot run etcd's benchmark")?;
        let cpu_us = meter.microseconds_per_request(total)?;
        let printed = String::from_utf8(output.stdout)?;
        let sample = parse_summary(&printed, cpu_us).with_context(|| {
            format!("etcd's benchmark said:\n{}{printed}", String::from_utf8_lossy(&output.stderr))
        })?;
        self.rate = sample.requests_per_second;
        Ok(sample)
    }
}

fn parse_summary(printed: &str, cpu_us: Vec<f64>) -> anyhow::Result<RunSample> {
    ensure!(!printed.contains("Error distribution"), "requests failed");
    let after = |label: &str| {
        let number = printed.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
        number.and_then(|one| one.parse::<f64>().ok()).with_context(|| format!("no {label}"))
    };
    Ok(RunSample {
        requests_per_second: after("Requests/sec:")?,
        p50_ms: after(" 50% in")? * 1e3,
        p99_ms: after(" 99% in")? * 1e3,
        cpu_us,
    })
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
