//! One client program and one API, against Troika and against etcd.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::etcd_tool::{Call, EtcdTool, READ_KEY};
use crate::peers::Peer;
use crate::target::{Dialect, Target};
use crate::wrk::PUT;

const WORKS: [(&str, Call, usize); 4] = [
    ("etcd's tool, put", Call::Put, PUT.connections),
    ("etcd's tool, range", Call::LinearizableRange, PUT.connections),
    ("One client, put", Call::Put, 1),
    ("One client, range", Call::LinearizableRange, 1),
];

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for (name, call, clients) in WORKS {
        if !bench.wants(name) {
            continue;
        }
        let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
        let targets = [&Target::troika(&cluster), &etcd.target];
        for target in targets {
            let value = vec![b'x'; PUT.bytes].into();
            Dialect::EtcdJson.put(&mut target.connect(0).await?, READ_KEY, value).await?;
        }
        let mut tools = targets.map(|target| EtcdTool::new(target, call, clients));
        let run = async |system: usize, duration| tools[system].measure(duration).await;
        let systems = targets.map(|target| &*target.name);
        let [ours, theirs] = bench.contest(name, systems, ROUNDS, run).await?;

        let report = &mut bench.report;
        if clients == 1 {
            for (label, ours, theirs) in
                [("p50", ours.p50_ms, theirs.p50_ms), ("p99", ours.p99_ms, theirs.p99_ms)]
            {
                report
                    .figure(format!("{name}: {label}, ms"), ours)
                    .beside_etcd(theirs)
                    .at_most(theirs);
            }
        } else {
            let cpu = ours.cpu_us_all_nodes / theirs.cpu_us_all_nodes;
            report.figure(format!("{name}: CPU a request over etcd's"), cpu).at_most(0.25);
            let rate = ours.requests_per_second / theirs.requests_per_second;
            report.figure(format!("{name}: rate over etcd's"), rate).at_least(1.0);
        }
    }
    Ok(())
}
