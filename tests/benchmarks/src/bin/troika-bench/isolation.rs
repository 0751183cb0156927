//! What it costs to keep the trusted part in a compartment of its own.

use std::time::Duration;

use troika_api::Isolation;
use troika_cluster_tests::{Cluster, Sandbox};
use troika_provisioning::dev::Options;

use crate::Bench;
use crate::report::{Figure, Limit, median};
use crate::web::{PUT, Target};

const WORK: &str = "PUT by isolation, 256 B";

/// One round's ratio varies by a third on a shared machine.
const ROUNDS: usize = 9;

/// The two take turns, so that a change in the machine's speed falls on both.
pub async fn run(bench: &mut Bench) -> anyhow::Result<Option<Figure>> {
    if !bench.wants(WORK) {
        return Ok(None);
    }
    let start = async |isolation| {
        let sandbox = Sandbox::new()?;
        let options = Options { isolation: Some(isolation), ..sandbox.options() };
        let cluster = Cluster::start_by("troika", options, sandbox).await?;
        let target = Target::troika(&cluster, 0);
        target.measure(PUT, Duration::from_secs(1)).await?;
        anyhow::Ok((cluster, target))
    };
    let (single, split) = (start(Isolation::Single).await?, start(Isolation::Split).await?);
    let (mut singles, mut splits, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let one = single.1.measure(PUT, bench.duration).await?;
        let other = split.1.measure(PUT, bench.duration).await?;
        ratios.push(other.requests_per_second / one.requests_per_second);
        singles.push(one);
        splits.push(other);
    }

    let mode = single.0.options.enclave.mode.unwrap_or_default();
    bench.report.add(WORK, &format!("Troika, {mode}, single"), singles);
    bench.report.add(WORK, &format!("Troika, {mode}, split"), splits);
    let ratio = median(ratios);
    let what = "Writes a second, split over single".into();
    Ok(Some(Figure { what, troika: ratio, etcd: None, limit: Some(Limit::AtLeast(0.7)) }))
}
