//! PUT and GET over HTTPS, with wrk as the client of every server.

use std::path::Path;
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
const WORKS: [(&str, &str); 2] = [("HTTPS PUT, 256 B", "put"), ("HTTPS GET, 256 B", "get")];

struct Target<'a> {
    name: &'a str,
    ports: &'a [u16],
    pids: &'a [u32],
    dialect: &'a str,
    token: &'a str,
    scratch: &'a Path,
}

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !WORKS.iter().any(|(work, _)| bench.wants(work)) {
        return Ok(());
    }
    let cluster = Cluster::start().await?;
    let port = |url: &str| url.rsplit(':').next()?.parse().ok();
    let ports: Vec<u16> = cluster.file.nodes.iter().filter_map(|node| port(&node.url)).collect();
    let pids: Vec<u32> = cluster.file.nodes.iter().map(|node| node.pid).collect();
    let (token, scratch) = (&cluster.file.token, cluster.sandbox.dir.path());
    Target { name: "Troika, three nodes", ports: &ports, pids: &pids, dialect: "", token, scratch }
        .rows(bench)
        .await?;
    drop(cluster);

    for dialect in ["", "etcd-"] {
        let peer = if dialect.is_empty() { Peer::nginx().await? } else { Peer::etcd().await? };
        let (pids, scratch) = (&peer.pids(), peer.sandbox.dir.path());
        Target { name: &peer.name, ports: &peer.ports, pids, dialect, token: "none", scratch }
            .rows(bench)
            .await?;
    }
    Ok(())
}

impl Target<'_> {
    async fn rows(&self, bench: &mut Bench) -> anyhow::Result<()> {
        std::fs::write(self.scratch.join("requests.lua"), include_str!("requests.lua"))?;
        for (work, kind) in WORKS {
            bench.row(work, self.name, async |duration| self.measure(kind, duration).await).await?;
        }
        Ok(())
    }

    async fn measure(&self, kind: &str, duration: Duration) -> anyhow::Result<Sample> {
        #[derive(Deserialize)]
        struct Summary {
            requests: u64,
            duration_us: f64,
            p50_us: f64,
            p99_us: f64,
            errors: u64,
        }
        let mut wrk = Command::new("wrk");
        wrk.current_dir(self.scratch).args([
            "--threads=3",
            "--connections=63",
            "--timeout=5s",
            "--script=requests.lua",
        ]);
        wrk.arg(format!("--duration={}s", duration.as_secs()))
            .arg(format!("https://127.0.0.1:{}", self.ports[0]));
        wrk.env("PORTS", format!("{:?}", self.ports)).env("TOKEN", self.token);
        wrk.env("KIND", format!("{}{kind}", self.dialect));

        let meter = CpuMeter::start(self.pids)?;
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
