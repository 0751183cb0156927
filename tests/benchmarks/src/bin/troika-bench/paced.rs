//! The Troxy paper's HTTP test: many clients at a low fixed rate, so that no server is saturated.

use std::time::Duration;

use bytes::Bytes;
use hdrhistogram::Histogram;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::client_pool::read;
use crate::cpu::CpuMeter;
use crate::peers::Peer;
use crate::report::{RunSample, median};
use crate::target::BenchTarget;
use crate::wrk::key_name;

const NAME: &str = "Troxy's HTTP test";
const CLIENTS: u32 = 100;
/// The interval between requests, over all clients: 500 requests a second.
const GAP: Duration = Duration::from_millis(2);
/// The pages are 4 to 18 KiB long.
const PAGES: u32 = 15;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
        return Ok(());
    }
    let (cluster, nginx) = (Cluster::start().await?, Peer::nginx().await?);
    let targets = [&BenchTarget::troika(&cluster), &nginx.target];
    for target in targets {
        target.fill(0..PAGES, page).await?;
    }
    let mut means_ms = [Vec::new(), Vec::new()];
    let run = async |system: usize, duration| {
        let (sample, mean_ms) = measure(targets[system], duration).await?;
        means_ms[system].push(mean_ms);
        Ok(sample)
    };
    bench.run_interleaved(NAME, targets.map(|target| &*target.name), ROUNDS, run).await?;
    let [ours, theirs] = means_ms.map(|runs| median(runs.into_iter().rev().take(ROUNDS)));
    bench
        .report
        .add_measurement(format!("{NAME}: mean latency above nginx's, ms"), ours - theirs)
        .at_most(1.0);
    Ok(())
}

fn page(number: u32) -> Bytes {
    vec![b'x'; (4 + number as usize) * 1024].into()
}

async fn measure(target: &BenchTarget, duration: Duration) -> anyhow::Result<(RunSample, f64)> {
    let mut connections = Vec::new();
    for client in 0..CLIENTS as usize {
        connections.push(target.client.connect(&target.url(client), None).await?);
    }
    let (meter, start, mut clients) =
        (CpuMeter::start(&target.pids)?, Instant::now(), JoinSet::new());
    for (first, mut connection) in (0..).zip(connections) {
        clients.spawn(async move {
            let mut latencies_us = Histogram::<u64>::new(3)?;
            for turn in
                (first..).step_by(CLIENTS as usize).take_while(|turn| GAP * *turn < duration)
            {
                sleep_until(start + GAP * turn).await;
                let (expected, sent) = (page(turn % PAGES), Instant::now());
                read(&mut connection, &key_name(turn % PAGES), &expected).await?;
                latencies_us.record(sent.elapsed().as_micros() as u64)?;
            }
            anyhow::Ok(latencies_us)
        });
    }
    let mut all = Histogram::new(3)?;
    for latencies_us in clients.join_all().await {
        all += latencies_us?;
    }
    Ok((RunSample::from_histogram(&all, start.elapsed(), &meter)?, all.mean() / 1e3))
}
