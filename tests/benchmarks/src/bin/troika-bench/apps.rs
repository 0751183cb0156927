//! Compares a small app that stores each request body with etcd's plain puts.

use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::peers::Peer;
use crate::target::BenchTarget;
use crate::wrk::{GET, PUT};

const WRITES: &str = "App, PUT of 256 B";
const READS: &str = "App, GET of 256 B";
const ROUNDS: usize = 5;
const APP: &str = "export default { async fetch(request, env) {
    const key = new URL(request.url).pathname;
    if (request.method === 'GET') return new Response(await env.kv.get(key));
    await env.kv.put(key, await request.text());
    return new Response(null, { status: 204 });
} };";

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(WRITES) && !bench.is_selected(READS) {
        return Ok(());
    }
    let (cluster, etcd) = (Cluster::start().await?, Peer::etcd().await?);
    std::fs::write(cluster.sandbox.dir.path().join("app.js"), APP)?;
    cluster.troika(&["app", "deploy", "app.js", "--at", "/"]).await?;
    let targets = [&BenchTarget::troika(&cluster), &etcd.target.clone().with_label("JSON")];
    GET.prepare(targets[0]).await?;
    let run = async |system: usize, duration| PUT.measure(targets[system], duration).await;
    let systems = targets.map(|target| &*target.name);
    let [app, plain] = bench.run_interleaved(WRITES, systems, ROUNDS, run).await?;
    bench.compare(READS, GET, [targets[0]]).await?;
    let ratio = app.requests_per_second / plain.requests_per_second;
    bench
        .report
        .add_measurement("Writes a second, an app over etcd's plain puts", ratio)
        .at_least(1.0);
    Ok(())
}
