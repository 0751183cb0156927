//! Storage benchmarks: restarting after a crash, joining a large store, and writing to one.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hdrhistogram::Histogram;
use hyper::Method;
use serde_json::json;
use troika_agent::client::HostConnection;
use troika_cluster_tests::{Cluster, eventually, peak_memory_mib};

use crate::Bench;
use crate::bench::ROUNDS;
use crate::keys::{LONG_RUN_FACTOR, start_split};
use crate::meters::DiskMeter;
use crate::peers::Peer;
use crate::report::{format_count, median};
use crate::target::{BenchTarget, WriteApi};
use crate::wrk::{GET, LoadSpec, PUT, key_name};

const RESTART: &str = "Restart after kill -9, until it votes";
const JOIN: &str = "Joining a 2 GiB store";
const GROWTH: &str = "Million pages";
const VALUE_BYTES: usize = 256;
/// etcd's limit on operations in one transaction.
const ETCD_TRANSACTION_PUTS: u32 = 128;

pub async fn run(bench: &mut Bench, pages: u32) -> anyhow::Result<()> {
    if bench.is_selected(RESTART) {
        restart(bench).await?;
    }
    if bench.is_selected(JOIN) {
        join(bench).await?;
    }
    if bench.is_selected(GROWTH) {
        growth(bench, pages).await?;
    }
    Ok(())
}

/// Restarts each node in turn, including the leader, straight after 20,000 writes.
async fn restart(bench: &mut Bench) -> anyhow::Result<()> {
    let (mut cluster, mut ours) = (Cluster::start().await?, [0.0; 3]);
    for (node, seconds) in ours.iter_mut().enumerate() {
        fill(&cluster, 0..20_000, VALUE_BYTES).await?;
        cluster.kill(node..node + 1).await?;
        let start = Instant::now();
        cluster.restart(node..node + 1)?;
        cluster.await_voting(node).await?;
        *seconds = start.elapsed().as_secs_f64();
    }
    drop(cluster);

    let (mut etcd, mut theirs) = (Peer::etcd().await?, [0.0; 3]);
    for (member, seconds) in theirs.iter_mut().enumerate() {
        fill_etcd(&etcd, 0..20_000).await?;
        *seconds = etcd.restart(member).await?.as_secs_f64();
    }
    let figure = bench.report.add_measurement(format!("{RESTART}, s"), median(ours));
    figure.with_etcd(median(theirs)).at_most(3.0);
    Ok(())
}

async fn join(bench: &mut Bench) -> anyhow::Result<()> {
    const PAGE_BYTES: usize = 1 << 20;
    let mut cluster = Cluster::start().await?;
    cluster.kill(2..3).await?;
    std::fs::remove_dir_all(cluster.file.nodes[2].dir.join("data"))?;
    fill(&cluster, 0..2048, PAGE_BYTES).await?;

    let start = Instant::now();
    cluster.restart(2..3)?;
    while cluster.await_voting(2).await.is_err() {
        ensure!(start.elapsed() < Duration::from_secs(600), "the node did not join");
    }
    let seconds = start.elapsed().as_secs_f64();
    // Now every quorum needs the node that joined.
    cluster.kill(1..2).await?;
    eventually(async || {
        ensure!(*cluster.get(2, &key_name(2047)).await?.body() == value(2047, PAGE_BYTES));
        Ok(())
    })
    .await?;

    let peak = |node: usize| peak_memory_mib(cluster.file.nodes[node].pid).map(|mib| mib as f64);
    bench.report.add_measurement(format!("{JOIN}, s"), seconds);
    bench.report.add_measurement(format!("{JOIN}, its peak memory, MiB"), peak(2)?).at_most(512.0);
    bench.report.add_measurement(format!("{JOIN}, a peer's peak memory, MiB"), peak(0)?);
    Ok(())
}

async fn growth(bench: &mut Bench, pages: u32) -> anyhow::Result<()> {
    let steps = [0..pages / 10, pages / 10..pages];
    let counts = steps.each_ref().map(|keys| format_count(keys.end));
    let (cluster, mut ours) = (start_split().await?, Vec::new());
    let troika = BenchTarget::troika(&cluster);
    for (keys, count) in steps.clone().into_iter().zip(&counts) {
        let (meter, start) = (DiskMeter::start(&troika.pids)?, Instant::now());
        let retries = fill(&cluster, keys.clone(), VALUE_BYTES).await?;
        let rate = keys.len() as f64 / start.elapsed().as_secs_f64();
        let report = &mut bench.report;
        report.add_measurement(format!("Filling to {count} pages: writes a second"), rate);
        report.add_measurement(format!("Filling to {count} pages: writes refused"), retries.into());
        report.print_new_measurements();
        meter.finish().await?;
        let mut connection = cluster.connect(0).await?;
        let write = async |key, seed| {
            WriteApi::Pages.put(&mut connection, &key_name(key), value(seed, VALUE_BYTES)).await
        };
        ours.push(latencies_us(bench.duration, keys.end, write).await?);
    }
    let reads = LoadSpec { keys: pages, ..GET };
    bench.compare(&format!("{} pages, GET", counts[1]), reads, [&troika]).await?;
    let smaller = start_split().await?;
    let ratio = put_rate_ratio(bench, &BenchTarget::troika(&smaller), &troika, pages).await?;
    let ratio_name =
        format!("{} pages: PUT over its rate at {}", counts[1], format_count(PUT.keys));
    bench.report.add_measurement(&ratio_name, ratio).at_least(0.7);
    bench.report.print_new_measurements();
    drop((cluster, smaller));

    let (etcd, mut theirs) = (Peer::etcd().await?, Vec::new());
    for keys in steps {
        let meter = DiskMeter::start(&etcd.target.pids)?;
        fill_etcd(&etcd, keys.clone()).await?;
        meter.finish().await?;
        let mut connection = etcd.target.connect(0).await?;
        let write = async |key, _| put_etcd(&mut connection, key..key + 1).await;
        theirs.push(latencies_us(bench.duration, keys.end, write).await?);
    }
    let smaller = Peer::etcd().await?;
    let ratio = put_rate_ratio(bench, &smaller.target, &etcd.target, pages).await?;
    bench.report.add_etcd_to(&ratio_name, ratio)?;

    for (label, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        let [ours, theirs] = [&ours, &theirs]
            .map(|runs| [0, 1].map(|run| runs[run].value_at_quantile(quantile) as f64 / 1e3));
        for (step, count) in counts.iter().enumerate() {
            let what = format!("Write latency with {count} pages, {label}, ms");
            bench.report.add_measurement(what, ours[step]).with_etcd(theirs[step]);
        }
        let what = format!("Write latency, the larger over the smaller, {label}");
        bench
            .report
            .add_measurement(what, ours[1] / ours[0])
            .with_etcd(theirs[1] / theirs[0])
            .at_most(1.5);
    }
    bench.report.print_new_measurements();
    Ok(())
}

/// Returns the rate of PUTs over all of a large store's `keys`, divided by that of a small store.
async fn put_rate_ratio(
    bench: &mut Bench,
    small: &BenchTarget,
    large: &BenchTarget,
    keys: u32,
) -> anyhow::Result<f64> {
    let stores = [(small, PUT.keys), (large, keys)]
        .map(|(target, keys)| (target.clone().with_label(format_count(keys)), keys));
    let run = async |system: usize, duration: Duration| {
        let (target, keys) = &stores[system];
        let meter = DiskMeter::start(&target.pids)?;
        let work = LoadSpec { keys: *keys, ..PUT };
        let sample = work.measure(target, LONG_RUN_FACTOR * duration).await?;
        meter.finish().await?;
        Ok(sample)
    };
    let systems = stores.each_ref().map(|(target, _)| &*target.name);
    let [small, large] = bench.run_interleaved("By pages, PUT", systems, ROUNDS, run).await?;
    Ok(large.requests_per_second / small.requests_per_second)
}

/// Measures one client that overwrites keys across the store for three times `duration`.
async fn latencies_us(
    duration: Duration,
    keys: u32,
    mut write: impl AsyncFnMut(u32, u32) -> anyhow::Result<()>,
) -> anyhow::Result<Histogram<u64>> {
    let (mut latencies, end) = (Histogram::new(3)?, Instant::now() + 3 * duration);
    for number in (keys..).take_while(|_| Instant::now() < end) {
        let sent = Instant::now();
        write(number.wrapping_mul(2_654_435_761) % keys, number).await?;
        latencies.record(sent.elapsed().as_micros() as u64)?;
    }
    Ok(latencies)
}

async fn fill(cluster: &Cluster, keys: Range<u32>, bytes: usize) -> anyhow::Result<u32> {
    BenchTarget::troika(cluster).fill(keys, move |key| value(key, bytes)).await
}

async fn fill_etcd(etcd: &Peer, keys: Range<u32>) -> anyhow::Result<()> {
    let mut connection = etcd.target.connect(0).await?;
    for first in keys.clone().step_by(ETCD_TRANSACTION_PUTS as usize) {
        put_etcd(&mut connection, first..keys.end.min(first + ETCD_TRANSACTION_PUTS)).await?;
    }
    Ok(())
}

async fn put_etcd(connection: &mut HostConnection, keys: Range<u32>) -> anyhow::Result<()> {
    let put = |key: u32| {
        // These must be the keys of `requests.lua`. Any eight digits are valid Base64.
        let (key, value) = (format!("{key:08}"), STANDARD.encode(value(key, VALUE_BYTES)));
        json!({ "requestPut": { "key": key, "value": value } })
    };
    let body = json!({ "success": keys.map(put).collect::<Vec<_>>() }).to_string();
    let response = connection.send(Method::POST, "/v3/kv/txn", body).await?;
    ensure!(response.status().is_success(), "a write to etcd failed: {response:?}");
    Ok(())
}

fn value(seed: u32, bytes: usize) -> Bytes {
    seed.to_be_bytes().repeat(bytes / 4).into()
}
