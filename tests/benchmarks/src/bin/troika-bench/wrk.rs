//! Runs wrk, which keeps each of its connections busy.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde::Deserialize;
use tokio::process::Command;

use crate::cpu::CpuMeter;
use crate::report::RunSample;
use crate::target::{BenchTarget, WriteApi};

pub const PUT: LoadSpec =
    LoadSpec { keys: 1000, bytes: 256, write_percent: 100, is_zipfian: false, connections: 64 };
pub const GET: LoadSpec = LoadSpec { write_percent: 0, ..PUT };

#[derive(Clone, Copy)]
pub struct LoadSpec {
    pub keys: u32,
    pub bytes: usize,
    pub write_percent: u8,
    /// Whether keys follow YCSB's zipfian distribution instead of a uniform one.
    pub is_zipfian: bool,
    /// Rounded down to the same number for each node.
    pub connections: usize,
}

#[derive(Deserialize)]
struct Summary {
    requests: u64,
    /// Requests that were refused or late, and connections that broke.
    errors: u64,
    duration_us: f64,
    p50_us: f64,
    p99_us: f64,
}

/// Must match the key names in `requests.lua`.
pub fn key_name(number: u32) -> String {
    format!("/{}/{number}", number / 1000)
}

pub fn format_size(bytes: usize) -> String {
    if bytes < 1024 { format!("{bytes} B") } else { format!("{} KiB", bytes / 1024) }
}

impl LoadSpec {
    /// Writes every key, so that reads find a value.
    pub async fn prepare(self, target: &BenchTarget) -> anyhow::Result<()> {
        let value = Bytes::from(vec![b'x'; self.bytes]);
        target.fill(0..self.keys, move |_| value.clone()).await.map(drop)
    }

    pub async fn measure(
        self,
        target: &BenchTarget,
        duration: Duration,
    ) -> anyhow::Result<RunSample> {
        let meter = CpuMeter::start(&target.pids)?;
        let Summary { requests, errors, duration_us, p50_us, p99_us } =
            self.run_wrk(target, duration).await?;
        ensure!(errors == 0, "{errors} of {requests} requests to {} failed", target.name);
        Ok(RunSample {
            requests_per_second: requests as f64 * 1e6 / duration_us,
            p50_ms: p50_us / 1e3,
            p99_ms: p99_us / 1e3,
            cpu_us: meter.microseconds_per_request(requests)?,
        })
    }

    async fn run_wrk(self, target: &BenchTarget, duration: Duration) -> anyhow::Result<Summary> {
        let script = tempfile::NamedTempFile::new()?;
        std::fs::write(&script, include_str!("requests.lua"))?;
        let mut wrk = Command::new("wrk");
        wrk.arg("--script").arg(script.path()).args([
            format!("--threads={}", target.ports.len().min(self.connections)),
            format!("--connections={}", self.connections),
            format!("--duration={}s", duration.as_secs()),
            "--timeout=30s".into(),
            format!("https://127.0.0.1:{}", target.ports[0]),
        ]);
        wrk.kill_on_drop(true).envs([
            ("PORTS", format!("{:?}", target.ports)),
            ("TOKEN", target.token.clone().unwrap_or("none".into())),
            ("DIALECT", if target.write_api == WriteApi::Pages { "pages" } else { "etcd" }.into()),
            ("KEYS", self.keys.to_string()),
            ("BYTES", self.bytes.to_string()),
            ("IS_ZIPFIAN", self.is_zipfian.to_string()),
            ("WRITE_PERCENT", self.write_percent.to_string()),
        ]);
        let output = wrk.output().await.context("cannot run wrk")?;
        let printed = String::from_utf8([output.stderr, output.stdout].concat())?;
        let summary =
            serde_json::from_str::<Summary>(printed.lines().last().unwrap_or_default()).ok();
        summary.filter(|one| one.requests > 0).with_context(|| format!("wrk said:\n{printed}"))
    }
}
