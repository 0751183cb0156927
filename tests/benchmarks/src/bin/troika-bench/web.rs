//! GET and PUT over HTTPS, beside nginx and etcd.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::etcd_tool::{Call, EtcdTool};
use crate::peers::Peer;
use crate::target::Target;
use crate::wrk::{GET, PUT, Work, size_in_words};

const WRITES: &str = "HTTPS PUT, 256 B";

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for bytes in [256, 4096] {
        let name = format!("HTTPS GET, {}", size_in_words(bytes));
        if bench.wants(&name) {
            reads(bench, &name, Work { bytes, ..GET }).await?;
        }
    }
    if bench.wants(WRITES) {
        writes(bench).await?;
    }
    Ok(())
}

async fn reads(bench: &mut Bench, name: &str, work: Work) -> anyhow::Result<()> {
    let (cluster, nginx) = (Cluster::start().await?, Peer::nginx().await?);
    let targets = [&Target::troika(&cluster), &nginx.target];
    for target in targets {
        work.prepare(target).await?;
    }
    let [ours, theirs] = bench.compare(name, work, targets).await?;
    let ratio = ours.requests_per_second / theirs.requests_per_second;
    bench.report.figure(format!("{name}: rate over nginx's"), ratio).at_least(0.8);
    Ok(())
}

/// etcd is given the way in that suits it better: gRPC and its own client, or JSON and wrk.
async fn writes(bench: &mut Bench) -> anyhow::Result<()> {
    let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
    let (troika, json) = (Target::troika(&cluster), etcd.target.clone().with("JSON"));
    let grpc = etcd.target.clone().with("gRPC");
    let mut tool = EtcdTool::new(&grpc, Call::Put, PUT.connections);
    let run = async |system, duration| match system {
        0 => PUT.measure(&troika, duration).await,
        1 => PUT.measure(&json, duration).await,
        _ => tool.measure(duration).await,
    };
    let rows = bench.contest(WRITES, [&troika.name, &json.name, &grpc.name], ROUNDS, run).await?;
    let [ours, json, grpc] = rows.map(|row| row.requests_per_second);
    let what = format!("{WRITES}: rate over the better of etcd's");
    bench.report.figure(what, ours / json.max(grpc)).at_least(4.0);
    Ok(())
}
