//! The SplitBFT thesis's benchmarks: what compartments cost over the same code in one program.

use troika_api::Isolation;
use troika_cluster_tests::Cluster;
use troika_provisioning::dev::DevOptions;
use troika_wire::Protocol;

use crate::Bench;
use crate::empty::EmptyCluster;
use crate::report::{Measurement, Row};
use crate::target::BenchTarget;
use crate::wrk::{LoadSpec, PUT};

const SYSTEMS: [&str; 2] = ["Troika, one program", "Troika, compartments"];
const ROUNDS: usize = 5;
const SHARE_MIN: f64 = 0.5;

/// Each case has a name, whether to batch, and the number of outstanding requests.
const EMPTY: [(&str, bool, usize); 3] = [
    ("SplitBFT, empty requests, unbatched", false, 100),
    ("SplitBFT, empty requests, batched, 100 clients", true, 100),
    ("SplitBFT, empty requests, batched, 4,096 clients", true, 4096),
];
const YCSB: &str = "SplitBFT, YCSB A";
const YCSB_A: LoadSpec = LoadSpec { bytes: 1000, write_percent: 50, is_zipfian: true, ..PUT };

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for (work, batching, outstanding) in EMPTY {
        if !bench.is_selected(work) {
            continue;
        }
        let start = |isolation| EmptyCluster::start(batching, with(isolation));
        let mut both = [start(Isolation::Single).await?, start(Isolation::Split).await?];
        let run = async |system: usize, duration| both[system].measure(outstanding, duration).await;
        let rows = bench.run_interleaved(work, SYSTEMS, ROUNDS, run).await?;
        let share = report_share(bench, rows);
        if batching {
            share.at_least(SHARE_MIN);
        }
        for cluster in both {
            cluster.stop().await;
        }
    }
    if bench.is_selected(YCSB) {
        let start = async |isolation| {
            let cluster = Cluster::start_with(with(isolation)).await?;
            let target = BenchTarget::troika(&cluster);
            YCSB_A.prepare(&target).await.map(|()| (target, cluster))
        };
        let both = [start(Isolation::Single).await?, start(Isolation::Split).await?];
        let run = async |system: usize, duration| YCSB_A.measure(&both[system].0, duration).await;
        let rows = bench.run_interleaved(YCSB, SYSTEMS, ROUNDS, run).await?;
        report_share(bench, rows).at_least(SHARE_MIN);
    }
    Ok(())
}

fn with(isolation: Isolation) -> impl FnOnce(&mut DevOptions) {
    move |options| {
        (options.protocol, options.isolation) = (Some(Protocol::SplitBft), Some(isolation))
    }
}

fn report_share(bench: &mut Bench, [single, split]: [Row; 2]) -> &mut Measurement {
    let share = split.requests_per_second / single.requests_per_second;
    bench.report.add_measurement(format!("{}: compartments over one program", split.work), share)
}
