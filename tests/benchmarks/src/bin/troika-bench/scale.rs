//! Measures scaling with the number of nodes, pillars and connections.

use std::time::Duration;

use futures_util::future::try_join_all;
use troika_agent::client::HostConnection;
use troika_api::ClientSettings;
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::client_pool::read;
use crate::cpu::{ThreadMeter, resident_mib};
use crate::peers::Peer;
use crate::target::BenchTarget;
use crate::wrk::{GET, PUT, key_name};

const NODES: &str = "By nodes";
const PILLARS: &str = "By pillars, PUT";
const OPEN_CONNECTIONS: &str = "10,000 open connections";
const CONNECTION_COUNT: usize = 10_000;
const CONCURRENT_HANDSHAKES: usize = 10;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if bench.is_selected(NODES) {
        nodes(bench).await?;
    }
    if bench.is_selected(PILLARS) {
        pillars(bench).await?;
    }
    if bench.is_selected(OPEN_CONNECTIONS) {
        open_connections(bench).await?;
    }
    Ok(())
}

async fn nodes(bench: &mut Bench) -> anyhow::Result<()> {
    let start = async |size| {
        let cluster = Cluster::start_with(|options| options.replicas = Some(size)).await?;
        let target = BenchTarget::troika(&cluster).with_label(format!("{size} nodes"));
        GET.prepare(&target).await?;
        anyhow::Ok((target, cluster))
    };
    let all = [start(3).await?, start(5).await?, start(7).await?];
    for (label, work) in [("GET", GET), ("PUT", PUT)] {
        bench.compare(&format!("{NODES}, {label}"), work, all.each_ref().map(|one| &one.0)).await?;
    }
    Ok(())
}

async fn pillars(bench: &mut Bench) -> anyhow::Result<()> {
    let start = async |count, words| {
        let cluster = Cluster::start_with(|options| options.pillars = Some(count)).await?;
        anyhow::Ok((BenchTarget::troika(&cluster).with_label(words), cluster))
    };
    let (one, two) = (start(1, "1 pillar").await?, start(2, "2 pillars").await?);
    let meter = ThreadMeter::start(&two.0.pids);
    bench.compare(PILLARS, PUT, [&one.0, &two.0]).await?;
    bench
        .report
        .add_measurement("HTTPS PUT: CPU that pillars cannot share, %", meter.serial_percent());
    Ok(())
}

/// Opens all connections to one node. Each is used once before the measurement and once after.
async fn open_connections(bench: &mut Bench) -> anyhow::Result<()> {
    let (mut cluster, nginx) = (Cluster::start().await?, Peer::nginx().await?);
    // One address may use half of a node's connections. They must stay open as long as nginx's.
    let clients = ClientSettings {
        connections_max: 32_768.try_into()?,
        idle_seconds: 600.try_into()?,
        memory_mib: Some(2048.try_into()?),
        ..ClientSettings::default()
    };
    cluster.reconfigure(0, |config| config.clients = clients).await?;
    cluster.await_voting(0).await?;
    for target in [&BenchTarget::troika(&cluster), &nginx.target] {
        GET.prepare(target).await?;
        let before = resident_mib(&target.pids[..1])?;
        let mut open_connections = Vec::new();
        while open_connections.len() < CONNECTION_COUNT {
            let mut more =
                try_join_all((0..CONCURRENT_HANDSHAKES).map(|_| target.connect(0))).await?;
            // nginx waits only a minute for a connection's first request.
            read_on_each(&mut more).await?;
            open_connections.append(&mut more);
        }
        let each_kib =
            (resident_mib(&target.pids[..1])? - before) * 1024.0 / open_connections.len() as f64;
        bench.compare(&format!("{OPEN_CONNECTIONS}, GET"), GET, [target]).await?;
        read_on_each(&mut open_connections).await?;
        bench.report.add_measurement(
            format!("{OPEN_CONNECTIONS}: KiB for each, {}", target.name),
            each_kib,
        );
        drop(open_connections);
        // Let these connections close before the next system is measured.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

async fn read_on_each(open_connections: &mut [HostConnection]) -> anyhow::Result<()> {
    for connection in open_connections {
        read(connection, &key_name(0), &[b'x'; GET.bytes]).await?;
    }
    Ok(())
}
