//! The Hybster paper's benchmark: empty requests.

use crate::Bench;
use crate::bench::ROUNDS;
use crate::cpu::ThreadMeter;
use crate::empty::EmptyCluster;

struct LoadSpec {
    name: &'static str,
    batching: bool,
    /// Enough to keep both cores busy. With many more, requests queue until Troxy resends them.
    outstanding: usize,
    /// The most CPU that a request may cost a replica.
    target_us: f64,
}

const CASES: [LoadSpec; 2] = [
    LoadSpec {
        name: "Empty requests, unbatched",
        batching: false,
        outstanding: 768,
        target_us: 24.0,
    },
    LoadSpec { name: "Empty requests, batched", batching: true, outstanding: 4095, target_us: 0.6 },
];

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for LoadSpec { name: work, batching, outstanding, target_us } in CASES {
        if !bench.is_selected(work) {
            continue;
        }
        let start = |pillars| {
            EmptyCluster::start(batching, move |options| {
                (options.replicas, options.pillars) = (Some(3), Some(pillars));
            })
        };
        let mut both = [start(1).await?, start(2).await?];
        let meter = ThreadMeter::start(&both[1].pids);
        let run = async |system: usize, duration| both[system].measure(outstanding, duration).await;
        let rows = bench
            .run_interleaved(work, ["Troika, 1 pillar", "Troika, 2 pillars"], ROUNDS, run)
            .await?;
        for (row, pillars) in rows.into_iter().zip(["1 pillar", "2 pillars"]) {
            let what = format!("{work}, {pillars}: CPU µs a replica");
            bench.report.add_measurement(what, row.cpu_us_busiest_node).at_most(target_us);
        }
        bench.report.add_measurement(
            format!("{work}: CPU that pillars cannot share, %"),
            meter.serial_percent(),
        );
        for cluster in both {
            cluster.stop().await;
        }
    }
    Ok(())
}
