//! Runs etcd's benchmark tool against both Troika and etcd.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::etcd_tool::{EtcdMethod, EtcdTool, READ_KEY};
use crate::peers::Peer;
use crate::target::{BenchTarget, WriteApi};
use crate::wrk::PUT;

const CASES: [(&str, EtcdMethod, usize); 4] = [
    ("etcd's tool, put", EtcdMethod::Put { keys: PUT.keys }, PUT.connections),
    ("etcd's tool, range", EtcdMethod::LinearizableRange, PUT.connections),
    ("One client, put", EtcdMethod::Put { keys: PUT.keys }, 1),
    ("One client, range", EtcdMethod::LinearizableRange, 1),
];

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for (name, call, clients) in CASES {
        if !bench.is_selected(name) {
            continue;
        }
        let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
        let targets = [&BenchTarget::troika(&cluster), &etcd.target];
        for target in targets {
            let value = vec![b'x'; PUT.bytes].into();
            WriteApi::EtcdJson.put(&mut target.connect(0).await?, READ_KEY, value).await?;
        }
        let mut tools = targets.map(|target| EtcdTool::new(target, call, clients));
        let run = async |system: usize, duration| tools[system].measure(duration).await;
        let systems = targets.map(|target| &*target.name);
        let [ours, theirs] = bench.run_interleaved(name, systems, ROUNDS, run).await?;

        let report = &mut bench.report;
        if clients == 1 {
            for (label, ours, theirs) in
                [("p50", ours.p50_ms, theirs.p50_ms), ("p99", ours.p99_ms, theirs.p99_ms)]
            {
                report
                    .add_measurement(format!("{name}: {label}, ms"), ours)
                    .with_etcd(theirs)
                    .at_most(theirs);
            }
        } else {
            let cpu = ours.cpu_us_all_nodes / theirs.cpu_us_all_nodes;
            report.add_measurement(format!("{name}: CPU a request over etcd's"), cpu).at_most(0.25);
            // The target for the rate of puts is in `keys.rs`.
            if matches!(call, EtcdMethod::LinearizableRange) {
                let rate = ours.requests_per_second / theirs.requests_per_second;
                report.add_measurement(format!("{name}: rate over etcd's"), rate).at_least(1.0);
            }
        }
    }
    Ok(())
}
