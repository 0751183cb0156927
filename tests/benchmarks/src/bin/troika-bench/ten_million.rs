//! Checks that a very large store stays fast, and within an enclave's memory.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use tokio::time::sleep;
use troika_cluster_tests::{Cluster, peak_memory_mib};
use troika_wire::health::Phase;

use crate::Bench;
use crate::keys::{ALL_KEYS, LONG_RUN_FACTOR, call_for_number, fill, puts, start_split};
use crate::meters::MemoryMeter;
use crate::peers::Peer;
use crate::report::format_count;
use crate::target::{BenchTarget, WriteApi};
use crate::wrk::PUT;

const NAME: &str = "Ten million keys";
const ENCLAVE_MIB: f64 = 512.0;
const REPAIR_TIMEOUT: Duration = Duration::from_secs(3600);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Takes so long that it runs only when it is named.
pub async fn run(bench: &mut Bench, large_keys: u32, keys: u32) -> anyhow::Result<()> {
    if !bench.is_named(NAME) {
        return Ok(());
    }
    let name = format!("{} keys", format_count(keys));
    let ratio_name = format!("{name}: puts over their rate at {}", format_count(large_keys));
    let mut cluster = start_split().await?;
    let troika = BenchTarget::troika(&cluster);

    let memory = MemoryMeter::start(&cluster).await?;
    let seconds = fill(bench, &troika, keys).await?.seconds;
    report_step(bench, &format!("{name}: filling"), seconds, &memory)?;

    let (smaller, memory) = (start_split().await?, MemoryMeter::start(&cluster).await?);
    let stores = [(&BenchTarget::troika(&smaller), large_keys), (&troika, keys)];
    let ratio = put_rate_ratio(bench, stores).await?;
    drop(smaller);
    bench.report.add_measurement(&ratio_name, ratio).at_least(0.5);
    report_memory(bench, &format!("{name}: puts"), &memory)?;

    repair(bench, &format!("{name}: repairing"), &mut cluster).await?;
    back_up(bench, &format!("{name}: backing up"), &cluster).await?;
    delete_all(bench, &format!("{name}: deleting"), &cluster, keys).await?;
    drop(cluster);

    // etcd needs gigabytes for each member, so it runs alone. It cannot refill an emptied member
    // by itself, and its request timeout is too short for such a deletion.
    let etcd = Peer::etcd().await?;
    let seconds = fill(bench, &etcd.target, keys).await?.seconds;
    let peak = etcd
        .target
        .pids
        .iter()
        .try_fold(0, |most, pid| peak_memory_mib(*pid).map(|mib| mib.max(most)))?;
    bench.report.add_etcd_to(&format!("{name}: filling, s"), seconds)?;
    bench.report.add_etcd_to(&format!("{name}: filling, replica's peak, MiB"), peak as f64)?;
    let smaller = Peer::etcd().await?;
    let ratio =
        put_rate_ratio(bench, [(&smaller.target, large_keys), (&etcd.target, keys)]).await?;
    bench.report.add_etcd_to(&ratio_name, ratio)
}

/// Fills the first store, and returns the second's rate over the first's.
async fn put_rate_ratio(
    bench: &mut Bench,
    stores: [(&BenchTarget, u32); 2],
) -> anyhow::Result<f64> {
    fill(bench, stores[0].0, stores[0].1).await?;
    let [smaller, larger] =
        stores.map(|(target, keys)| target.clone().with_label(format_count(keys)));
    let stores = [(&smaller, stores[0].1), (&larger, stores[1].1)];
    let [smaller, larger] =
        puts(bench, "By keys, put", stores, PUT.connections, LONG_RUN_FACTOR).await?;
    Ok(larger.row.requests_per_second / smaller.row.requests_per_second)
}

/// Empties a node's data folder, and waits until the node has caught up and votes.
async fn repair(bench: &mut Bench, step: &str, cluster: &mut Cluster) -> anyhow::Result<()> {
    let executed = cluster.status(0).await?.executed;
    cluster.kill(2..3).await?;
    std::fs::remove_dir_all(cluster.file.nodes[2].dir.join("data"))?;

    let start = Instant::now();
    cluster.restart(2..3)?;
    let memory = MemoryMeter::start(cluster).await?;
    loop {
        let status = cluster.status(2).await;
        if status.as_ref().is_ok_and(|now| now.phase == Phase::Voting && now.executed >= executed) {
            return report_step(bench, step, start.elapsed().as_secs_f64(), &memory);
        }
        ensure!(start.elapsed() < REPAIR_TIMEOUT, "the node was not repaired: {status:?}");
        // Each poll costs a TLS handshake and a look at every compartment.
        sleep(10 * POLL_INTERVAL).await;
        memory.peaks_mib()?;
    }
}

async fn back_up(bench: &mut Bench, step: &str, cluster: &Cluster) -> anyhow::Result<()> {
    let (memory, start) = (MemoryMeter::start(cluster).await?, Instant::now());
    cluster.troika(&["backup", "keys.backup"]).await?;
    report_step(bench, step, start.elapsed().as_secs_f64(), &memory)?;
    Ok(std::fs::remove_file(cluster.sandbox.dir.path().join("keys.backup"))?)
}

/// Deletes the empty prefix, while another client keeps writing through another node.
async fn delete_all(
    bench: &mut Bench,
    step: &str,
    cluster: &Cluster,
    keys: u32,
) -> anyhow::Result<()> {
    let (troika, memory) = (BenchTarget::troika(cluster), MemoryMeter::start(cluster).await?);
    let (mut connection, is_done) = (troika.connect(1).await?, Cell::new(false));
    let delete = async {
        let (request, start) = (json!({ "key": ALL_KEYS, "range_end": ALL_KEYS }), Instant::now());
        let deleted = call_for_number(&troika, "/v3/kv/deleterange", request, "deleted").await?;
        let seconds = start.elapsed().as_secs_f64();
        ensure!(deleted >= keys, "only {deleted} of {keys} keys were deleted");
        // The store may do most of the work after it has responded.
        sleep(LONG_RUN_FACTOR * bench.duration).await;
        is_done.set(true);
        Ok(seconds)
    };
    let write = async {
        let mut longest = Duration::ZERO;
        while !is_done.get() {
            let sent = Instant::now();
            WriteApi::EtcdJson.put_with_retries(&mut connection, "other", "small".into()).await?;
            longest = longest.max(sent.elapsed());
            sleep(POLL_INTERVAL).await;
        }
        anyhow::Ok(longest.as_secs_f64())
    };
    let (seconds, longest) = tokio::try_join!(delete, write)?;
    let what = format!("{step}, another client's longest wait, s");
    bench.report.add_measurement(what, longest).at_most(0.5);
    report_step(bench, step, seconds, &memory)
}

fn report_step(
    bench: &mut Bench,
    step: &str,
    seconds: f64,
    memory: &MemoryMeter,
) -> anyhow::Result<()> {
    bench.report.add_measurement(format!("{step}, s"), seconds);
    report_memory(bench, step, memory)
}

fn report_memory(bench: &mut Bench, step: &str, memory: &MemoryMeter) -> anyhow::Result<()> {
    for (role, mib) in memory.peaks_mib()? {
        let what = format!("{step}, {role}'s peak, MiB");
        bench.report.add_measurement(what, mib as f64).at_most(ENCLAVE_MIB);
    }
    bench.report.print_new_measurements();
    Ok(())
}
