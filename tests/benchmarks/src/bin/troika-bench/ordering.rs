//! The Hybster paper's benchmark: empty requests.

use crate::Bench;
use crate::bench::ROUNDS;
use crate::cpu::ThreadMeter;
use crate::empty::EmptyCluster;

struct Work {
    name: &'static str,
    batching: bool,
    /// Enough to keep both cores busy. With many more, they queue until Troxy sends them again.
    outstanding: usize,
    /// The most CPU that a request may cost a replica.
    target_us: f64,
}

const WORKS: [Work; 2] = [
    Work { name: "Empty requests, unbatched", batching: false, outstanding: 768, target_us: 24.0 },
    Work { name: "Empty requests, batched", batching: true, outstanding: 4095, target_us: 0.6 },
];

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for Work { name: work, batching, outstanding, target_us } in WORKS {
        if !bench.wants(work) {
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
        let rows =
            bench.contest(work, ["Troika, 1 pillar", "Troika, 2 pillars"], ROUNDS, run).await?;
        for (row, pillars) in rows.into_iter().zip(["1 pillar", "2 pillars"]) {
            let what = format!("{work}, {pillars}: CPU µs a replica");
            bench.report.figure(what, row.cpu_us_busiest_node).at_most(target_us);
        }
        bench
            .report
            .figure(format!("{work}: CPU that pillars cannot share, %"), meter.unspread_percent());
        for cluster in both {
            cluster.stop().await;
        }
    }
    Ok(())
}
