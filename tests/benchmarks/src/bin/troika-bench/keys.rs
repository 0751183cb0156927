//! Compares a small and a large store of keys with etcd, using etcd's benchmark tool.

use std::time::Duration;

use anyhow::{Context, ensure};
use hyper::Method;
use serde_json::{Value, json};
use troika_api::Isolation;
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::etcd_tool::{self, EtcdMethod, EtcdTool};
use crate::meters::DiskMeter;
use crate::peers::Peer;
use crate::report::{Row, format_count};
use crate::target::BenchTarget;
use crate::wrk::PUT;

const SMALL: &str = "Small store";
const LARGE: &str = "Large store";
/// A large store does some of its work in occasional bursts, which a short run would miss.
pub const LONG_RUN_FACTOR: u32 = 5;
/// etcd's way to write the empty prefix, which all keys have: both bounds are a zero byte.
pub const ALL_KEYS: &str = "AA==";

pub struct PutResult {
    pub row: Row,
    disk_kb_per_put: f64,
}

pub async fn run(bench: &mut Bench, large_keys: u32) -> anyhow::Result<()> {
    if bench.is_selected(SMALL) {
        small(bench).await?;
    }
    if bench.is_selected(LARGE) {
        large(bench, large_keys).await?;
    }
    Ok(())
}

pub async fn start_split() -> anyhow::Result<Cluster> {
    Cluster::start_with(|options| options.isolation = Some(Isolation::Split)).await
}

async fn small(bench: &mut Bench) -> anyhow::Result<()> {
    let (cluster, etcd) = (start_split().await?, Peer::etcd().await?);
    let stores = [(&BenchTarget::troika(&cluster), PUT.keys), (&etcd.target, PUT.keys)];

    let [ours, theirs] = puts(bench, &format!("{SMALL}, lone client's put"), stores, 1, 1).await?;
    let what = format!("{SMALL}: disk writes for a lone client's put, KB");
    let figure = bench.report.add_measurement(what, ours.disk_kb_per_put);
    figure.with_etcd(theirs.disk_kb_per_put).at_most(1.5 * theirs.disk_kb_per_put);
    bench.report.print_new_measurements();

    let results = puts(bench, &format!("{SMALL}, put"), stores, PUT.connections, 1).await?;
    let [ours, theirs] = results.map(|result| result.row.requests_per_second);
    let figure = bench.report.add_measurement(format!("{SMALL}: puts a second"), ours);
    figure.with_etcd(theirs).at_least(2.5 * theirs);
    bench.report.print_new_measurements();
    Ok(())
}

async fn large(bench: &mut Bench, keys: u32) -> anyhow::Result<()> {
    let (cluster, etcd) = (start_split().await?, Peer::etcd().await?);
    let troika = BenchTarget::troika(&cluster);
    let name = format!("{} keys", format_count(keys));

    let (ours, theirs) =
        (fill(bench, &troika, keys).await?, fill(bench, &etcd.target, keys).await?);
    let [our_rate, their_rate] = [&ours, &theirs].map(|fill| f64::from(keys) / fill.seconds);
    let report = &mut bench.report;
    let figure = report.add_measurement(format!("{name}: filling, keys a second"), our_rate);
    figure.with_etcd(their_rate).at_least(2.0 * their_rate);
    let what = format!("{name}: filling, GB written");
    report.add_measurement(what, ours.disk_gb).with_etcd(theirs.disk_gb);
    report.print_new_measurements();

    for (label, flag) in [("a page of 500", "--limit=500"), ("a count", "--count-only")] {
        let ours = etcd_tool::range_ms(&troika, flag).await?;
        let theirs = etcd_tool::range_ms(&etcd.target, flag).await?;
        let figure = bench.report.add_measurement(format!("{name}: {label}, ms"), ours);
        figure.with_etcd(theirs).at_most(0.5 * theirs);
        bench.report.print_new_measurements();
    }

    let (work, stores) = (format!("{name}, put"), [(&troika, keys), (&etcd.target, keys)]);
    let [ours, theirs] = puts(bench, &work, stores, PUT.connections, LONG_RUN_FACTOR).await?;
    let (report, their_rate) = (&mut bench.report, theirs.row.requests_per_second);
    report
        .add_measurement(format!("{name}: puts a second"), ours.row.requests_per_second)
        .with_etcd(their_rate)
        .at_least(2.0 * their_rate);
    report
        .add_measurement(format!("{name}: a put's p99, ms"), ours.row.p99_ms)
        .with_etcd(theirs.row.p99_ms)
        .at_most(theirs.row.p99_ms);
    report
        .add_measurement(format!("{name}: disk writes for a put, KB"), ours.disk_kb_per_put)
        .with_etcd(theirs.disk_kb_per_put)
        .at_most(1.5 * theirs.disk_kb_per_put);
    report.print_new_measurements();
    Ok(())
}

pub struct FillResult {
    pub seconds: f64,
    pub disk_gb: f64,
}

/// Fills an empty store, and checks that it then has all the keys.
pub async fn fill(
    bench: &mut Bench,
    target: &BenchTarget,
    keys: u32,
) -> anyhow::Result<FillResult> {
    let meter = DiskMeter::start(&target.pids)?;
    let (sample, seconds) = etcd_tool::fill(target, keys).await?;
    let work = format!("Filling {} keys, Txn", format_count(keys));
    bench.report.add_row(&work, &target.name, &[sample]);
    let disk_gb = meter.finish().await? as f64 / 1e9;

    let request = json!({ "key": ALL_KEYS, "range_end": ALL_KEYS, "count_only": true });
    let count = call_for_number(target, "/v3/kv/range", request, "count").await?;
    ensure!(count == keys, "{} has {count} of {keys} keys", target.name);
    Ok(FillResult { seconds, disk_gb })
}

/// Overwrites random keys of two stores in alternation. Each store comes with its number of keys.
pub async fn puts(
    bench: &mut Bench,
    work: &str,
    stores: [(&BenchTarget, u32); 2],
    clients: usize,
    duration_factor: u32,
) -> anyhow::Result<[PutResult; 2]> {
    let mut tools =
        stores.map(|(target, keys)| EtcdTool::new(target, EtcdMethod::Put { keys }, clients));
    let mut written = [0; 2];
    let run = async |system: usize, duration: Duration| {
        let meter = DiskMeter::start(&stores[system].0.pids)?;
        let sample = tools[system].measure(duration_factor * duration).await?;
        written[system] += meter.finish().await?;
        Ok(sample)
    };
    let systems = stores.map(|(target, _)| &*target.name);
    let rows = bench.run_interleaved(work, systems, ROUNDS, run).await?;
    Ok([0, 1].map(|system| PutResult {
        row: rows[system].clone(),
        disk_kb_per_put: written[system] as f64 / 1e3 / tools[system].requests_sent() as f64,
    }))
}

/// Calls etcd's JSON gateway, and returns one field of the response.
pub async fn call_for_number(
    target: &BenchTarget,
    path: &str,
    request: Value,
    field: &str,
) -> anyhow::Result<u32> {
    let response = target.connect(0).await?.send(Method::POST, path, request.to_string()).await?;
    ensure!(response.status().is_success(), "{path} failed on {}: {response:?}", target.name);
    let body: Value = serde_json::from_slice(response.body())?;
    Ok(body[field].as_str().with_context(|| format!("{body} has no {field}"))?.parse()?)
}
