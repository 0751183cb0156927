//! Measures the cost of running the trusted part in a separate compartment.

use troika_api::Isolation;
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::target::BenchTarget;
use crate::wrk::PUT;

const NAME: &str = "PUT by isolation, 256 B";
/// One round's ratio varies by a third on a shared machine.
const ROUNDS: usize = 9;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
        return Ok(());
    }
    let start = async |isolation| {
        let cluster = Cluster::start_with(|options| options.isolation = Some(isolation)).await?;
        let mode = cluster.options.enclave.mode.unwrap_or_default();
        anyhow::Ok((BenchTarget::troika(&cluster).with_label(mode).with_label(isolation), cluster))
    };
    let both = [start(Isolation::Single).await?, start(Isolation::Split).await?];
    let run = async |system: usize, duration| PUT.measure(&both[system].0, duration).await;
    let systems = both.each_ref().map(|(target, _)| &*target.name);
    let [single, split] = bench.run_interleaved(NAME, systems, ROUNDS, run).await?;
    let ratio = split.requests_per_second / single.requests_per_second;
    bench.report.add_measurement("Writes a second, split over single", ratio).at_least(0.7);
    Ok(())
}
