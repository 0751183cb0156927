//! A small app that stores what it is sent, beside etcd's plain puts.

use std::time::Duration;

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::peers::Peer;
use crate::report::{Figure, Limit, median};
use crate::web::{GET, PUT, Target};

const WRITES: &str = "App, PUT of 256 B";
const READS: &str = "App, GET of 256 B";
const ROUNDS: usize = 5;
const APP: &str = "export default { async fetch(request, env) {
    const key = new URL(request.url).pathname;
    if (request.method === 'GET') return new Response(await env.kv.get(key));
    await env.kv.put(key, await request.text());
    return new Response(null, { status: 204 });
} };";

/// The two take turns, so that a change in the machine's speed falls on both.
pub async fn run(bench: &mut Bench) -> anyhow::Result<Option<Figure>> {
    if !bench.wants(WRITES) && !bench.wants(READS) {
        return Ok(None);
    }
    let (cluster, peer) = (Cluster::start().await?, Peer::etcd().await?);
    std::fs::write(cluster.sandbox.dir.path().join("app.js"), APP)?;
    cluster.troika(&["app", "deploy", "app.js", "--at", "/"]).await?;
    let (troika, etcd) = (Target::troika(&cluster, 0), Target::peer(&peer, "etcd-"));
    for target in [&troika, &etcd] {
        target.measure(PUT, Duration::from_secs(1)).await?;
    }
    let (mut handlers, mut puts, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let handler = troika.measure(PUT, bench.duration).await?;
        let put = etcd.measure(PUT, bench.duration).await?;
        ratios.push(handler.requests_per_second / put.requests_per_second);
        handlers.push(handler);
        puts.push(put);
    }
    bench.report.add(WRITES, &troika.name, handlers);
    bench.report.add("The same as a plain put", &etcd.name, puts);
    bench.row(READS, &troika.name, async |duration| troika.measure(GET, duration).await).await?;
    let what = "Writes a second, an app over etcd's plain puts".into();
    Ok(Some(Figure { what, troika: median(ratios), etcd: None, limit: Some(Limit::AtLeast(1.0)) }))
}
