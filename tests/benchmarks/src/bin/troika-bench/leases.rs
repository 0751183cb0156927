//! How long after its TTL a lease ends, as a client sees it.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use hyper::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Bench;
use crate::keys::start_split;
use crate::peers::Peer;
use crate::target::BenchTarget;

const NAME: &str = "Lease expiry";
const LEASES: u32 = 12;
const TTL_SECONDS: u8 = 3;
/// Spreads the grants over the period of the nodes' clock readings.
const GRANT_INTERVAL: Duration = Duration::from_millis(370);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
        return Ok(());
    }
    let (cluster, etcd) = (start_split().await?, Peer::etcd().await?);
    let ([first, last], theirs) =
        (delays(&BenchTarget::troika(&cluster)).await?, delays(&etcd.target).await?);
    let report = &mut bench.report;
    report
        .add_measurement(format!("{NAME}: earliest after the TTL, s"), first)
        .with_etcd(theirs[0])
        .at_least(0.0);
    report
        .add_measurement(format!("{NAME}: latest after the TTL, s"), last)
        .with_etcd(theirs[1])
        .at_most(1.0);
    report.print_new_measurements();
    Ok(())
}

/// Returns the shortest and the longest.
async fn delays(target: &BenchTarget) -> anyhow::Result<[f64; 2]> {
    let mut all = try_join_all((1..=LEASES).map(|id| delay(target, id))).await?;
    all.sort_by(f64::total_cmp);
    Ok([all[0], all[all.len() - 1]])
}

async fn delay(target: &BenchTarget, id: u32) -> anyhow::Result<f64> {
    let mut connection = target.connect(id as usize).await?;
    let mut post = async |route: &str, body: Value| {
        let response = connection.send(Method::POST, route, body.to_string()).await?;
        ensure!(response.status().is_success(), "{route} failed: {response:?}");
        Ok(serde_json::from_slice::<Value>(response.body())?)
    };
    sleep(id * GRANT_INTERVAL).await;
    // Any four digits are valid base64.
    let (start, key) = (Instant::now(), format!("{id:04}"));
    post("/v3/lease/grant", json!({ "ID": id, "TTL": TTL_SECONDS })).await?;
    post("/v3/kv/put", json!({ "key": key, "lease": id })).await?;
    while post("/v3/kv/range", json!({ "key": key })).await?.get("kvs").is_some() {
        sleep(POLL_INTERVAL).await;
    }
    Ok(start.elapsed().as_secs_f64() - f64::from(TTL_SECONDS))
}
