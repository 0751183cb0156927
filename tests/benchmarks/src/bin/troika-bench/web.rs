//! PUT and GET over HTTPS, with wrk as the client of every server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;
use tokio::process::Command;
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::cpu::CpuMeter;
use crate::peers::Peer;
use crate::report::Sample;

/// In this order, because the writes store what the reads ask for.
const WORKS: [Work; 3] = [PUT, GET, MOSTLY_READS];
pub const PUT: Work = Work { name: "HTTPS PUT, 256 B", keys: 1000, write_percent: 100 };
pub const GET: Work = Work { name: "HTTPS GET, 256 B", keys: 1000, write_percent: 0 };
pub const MOSTLY_READS: Work =
    Work { name: "HTTPS, 1% writes, 16 pages", keys: 16, write_percent: 1 };

#[derive(Clone, Copy)]
pub struct Work {
    pub name: &'static str,
    pub keys: u32,
    pub write_percent: u8,
}

pub struct Target {
    pub name: String,
    ports: Vec<u16>,
    pids: Vec<u32>,
    dialect: &'static str,
    token: String,
    scratch: PathBuf,
}

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !WORKS.iter().any(|work| bench.wants(work.name)) {
        return Ok(());
    }
    let cluster = Cluster::start().await?;
    let troika = Target::troika(&cluster, 0);
    troika.rows(bench).await?;
    cluster.set(&["--cache-mode", "off"]).await?;
    bench
        .row(GET.name, "Troika, cache off", async |duration| troika.measure(GET, duration).await)
        .await?;
    drop(cluster);

    for dialect in ["", "etcd-"] {
        let peer = if dialect.is_empty() { Peer::nginx().await? } else { Peer::etcd().await? };
        Target::peer(&peer, dialect).rows(bench).await?;
    }
    Ok(())
}

impl Target {
    /// Its nodes from `first` on.
    pub fn troika(cluster: &Cluster, first: usize) -> Self {
        let nodes = &cluster.file.nodes[first..];
        Self {
            name: "Troika, three nodes".into(),
            ports: nodes
                .iter()
                .filter_map(|node| node.url.rsplit(':').next()?.parse().ok())
                .collect(),
            pids: nodes.iter().map(|node| node.pid).collect(),
            dialect: "",
            token: cluster.file.token.clone(),
            scratch: cluster.sandbox.dir.path().to_owned(),
        }
    }

    pub fn peer(peer: &Peer, dialect: &'static str) -> Self {
        let (name, ports, scratch) =
            (peer.name.clone(), peer.ports.clone(), peer.sandbox.dir.path().to_owned());
        Self { name, ports, pids: peer.pids(), dialect, token: "none".into(), scratch }
    }

    async fn rows(&self, bench: &mut Bench) -> anyhow::Result<()> {
        for work in WORKS {
            bench
                .row(work.name, &self.name, async |duration| self.measure(work, duration).await)
                .await?;
        }
        Ok(())
    }

    pub async fn measure(&self, work: Work, duration: Duration) -> anyhow::Result<Sample> {
        #[derive(Deserialize)]
        struct Summary {
            requests: u64,
            duration_us: f64,
            p50_us: f64,
            p99_us: f64,
            errors: u64,
        }
        std::fs::write(self.scratch.join("requests.lua"), include_str!("requests.lua"))?;
        let mut wrk = Command::new("wrk");
        wrk.current_dir(&self.scratch).args([
            "--threads=3",
            "--connections=63",
            "--timeout=5s",
            "--script=requests.lua",
        ]);
        wrk.arg(format!("--duration={}s", duration.as_secs()))
            .arg(format!("https://127.0.0.1:{}", self.ports[0]));
        wrk.env("PORTS", format!("{:?}", self.ports)).env("TOKEN", &self.token);
        wrk.env("DIALECT", self.dialect).env("KEYS", work.keys.to_string());
        wrk.env("WRITE_PERCENT", work.write_percent.to_string());

        let meter = CpuMeter::start(&self.pids)?;
        let output = String::from_utf8(wrk.output().await.context("cannot run wrk")?.stdout)?;
        let summary: Summary = serde_json::from_str(output.lines().last().unwrap_or_default())
            .with_context(|| format!("wrk said:\n{output}"))?;
        ensure!(
            summary.errors == 0 && summary.requests > 0,
            "requests to {} failed:\n{output}",
            self.name
        );
        Ok(Sample {
            requests_per_second: summary.requests as f64 * 1e6 / summary.duration_us,
            p50_ms: summary.p50_us / 1e3,
            p99_ms: summary.p99_us / 1e3,
            cpu_us: meter.microseconds_per_request(summary.requests)?,
        })
    }
}
