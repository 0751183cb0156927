//! Compares GET and PUT over HTTPS with nginx and etcd.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::etcd_tool::{EtcdMethod, EtcdTool};
use crate::peers::Peer;
use crate::target::BenchTarget;
use crate::wrk::{GET, LoadSpec, PUT, format_size};

const WRITES: &str = "HTTPS PUT, 256 B";

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for bytes in [256, 4096] {
        let name = format!("HTTPS GET, {}", format_size(bytes));
        if bench.is_selected(&name) {
            reads(bench, &name, LoadSpec { bytes, ..GET }).await?;
        }
    }
    if bench.is_selected(WRITES) {
        writes(bench).await?;
    }
    Ok(())
}

async fn reads(bench: &mut Bench, name: &str, work: LoadSpec) -> anyhow::Result<()> {
    let (cluster, nginx) = (Cluster::start().await?, Peer::nginx().await?);
    let targets = [&BenchTarget::troika(&cluster), &nginx.target];
    for target in targets {
        work.prepare(target).await?;
    }
    let [ours, theirs] = bench.compare(name, work, targets).await?;
    let ratio = ours.requests_per_second / theirs.requests_per_second;
    bench.report.add_measurement(format!("{name}: rate over nginx's"), ratio).at_least(0.8);
    Ok(())
}

/// etcd is measured both through gRPC with its own client and through JSON with wrk. The faster
/// result counts.
async fn writes(bench: &mut Bench) -> anyhow::Result<()> {
    let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
    let (troika, json) = (BenchTarget::troika(&cluster), etcd.target.clone().with_label("JSON"));
    let grpc = etcd.target.clone().with_label("gRPC");
    let mut tool = EtcdTool::new(&grpc, EtcdMethod::Put { keys: PUT.keys }, PUT.connections);
    let run = async |system, duration| match system {
        0 => PUT.measure(&troika, duration).await,
        1 => PUT.measure(&json, duration).await,
        _ => tool.measure(duration).await,
    };
    let rows =
        bench.run_interleaved(WRITES, [&troika.name, &json.name, &grpc.name], ROUNDS, run).await?;
    let [ours, json, grpc] = rows.map(|row| row.requests_per_second);
    let what = format!("{WRITES}: rate over the better of etcd's");
    bench.report.add_measurement(what, ours / json.max(grpc)).at_least(4.0);
    Ok(())
}
