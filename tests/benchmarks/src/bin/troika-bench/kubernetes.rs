//! kube-apiserver creates ConfigMaps and lists them in pages, on Troika and on etcd.

use std::fs::File;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::process::Command;
use troika_agent::client::{HostConnection, HostHttpsClient, full_body};
use troika_cluster_tests::{Sandbox, eventually};
use troika_platform::certificates::generate_tls_key;

use crate::Bench;
use crate::bench::ROUNDS;
use crate::keys::start_split;
use crate::peers::Peer;
use crate::report::median;

const NAME: &str = "Kubernetes";
const ROUTE: &str = "/api/v1/namespaces/default/configmaps";
const TOKEN: &str = "benchmark";
const MAPS: usize = 10_000;
const CLIENTS: usize = 32;
const LISTINGS: usize = 5;

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

pub async fn run(bench: &mut Bench, program: Option<&Path>) -> anyhow::Result<()> {
    let Some(program) = program.filter(|_| bench.is_selected(NAME)) else { return Ok(()) };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([on_troika(program).await?, on_etcd(program).await?]);
    }
    for (index, what) in ["create 10,000 ConfigMaps", "list them, 500 to a page"].iter().enumerate()
    {
        let [troika, etcd] = [0, 1].map(|system| median(rounds.iter().map(|it| it[system][index])));
        bench
            .report
            .add_measurement(format!("{NAME}: {what}, s"), troika)
            .with_etcd(etcd)
            .at_most(etcd);
    }
    bench.report.print_new_measurements();
    Ok(())
}

async fn on_troika(program: &Path) -> anyhow::Result<[f64; 2]> {
    let cluster = start_split().await?;
    cluster
        .troika(&["token", "create", "it", "--write", "--keys", "", "--certificate", "."])
        .await?;
    let urls = Vec::from_iter(cluster.file.nodes.iter().filter_map(|node| node.etcd.clone()));
    let dir = cluster.sandbox.dir.path().display();
    let flags = [
        format!("--etcd-certfile={dir}/client.pem"),
        format!("--etcd-keyfile={dir}/client-key.pem"),
    ];
    measure(program, &urls, &cluster.file.ca, &flags).await
}

async fn on_etcd(program: &Path) -> anyhow::Result<[f64; 2]> {
    let etcd = Peer::etcd().await?;
    let urls = Vec::from_iter((0..etcd.target.ports.len()).map(|member| etcd.target.url(member)));
    measure(program, &urls, &etcd.target.ca, &[]).await
}

/// Returns the seconds for creating all, and for one listing.
async fn measure(
    program: &Path,
    urls: &[String],
    ca: &Path,
    flags: &[String],
) -> anyhow::Result<[f64; 2]> {
    let sandbox = Sandbox::new()?;
    let (dir, port) = (sandbox.dir.path(), sandbox.base_port);
    let key = generate_tls_key()?;
    std::fs::write(dir.join("key.pem"), key.private_key_to_pem_pkcs8()?)?;
    std::fs::write(dir.join("public.pem"), key.public_key_to_pem()?)?;
    std::fs::write(dir.join("users.csv"), format!("{TOKEN},admin,1,system:masters"))?;
    let settings = format!(
        "--etcd-servers={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} \
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --cert-dir=. \
        --token-auth-file=users.csv --service-account-issuer=benchmark \
        --service-account-key-file=public.pem --service-account-signing-key-file=key.pem",
        urls.join(",")
    );
    let mut server = Command::new(program.canonicalize()?);
    server.args(settings.split(' ')).args(flags).arg("--etcd-cafile").arg(ca).env("no_proxy", "*");
    let mut server = server
        .current_dir(dir)
        .stderr(File::create(dir.join("log"))?)
        .kill_on_drop(true)
        .spawn()?;

    let (client, url) = (HostHttpsClient::unauthenticated()?, format!("https://127.0.0.1:{port}"));
    let connect = || client.connect(&url, Some(TOKEN));
    for route in ["/readyz", "/api/v1/namespaces/default"] {
        let ready = eventually(async || get(&mut connect().await?, route).await).await;
        ready.with_context(|| {
            let log = std::fs::read_to_string(dir.join("log")).unwrap_or_default();
            format!("kube-apiserver last logged {:?}", log.lines().last().unwrap_or_default())
        })?;
    }
    let mut connections = try_join_all((0..CLIENTS).map(|_| connect())).await?;
    let start = Instant::now();
    try_join_all(connections.iter_mut().enumerate().map(create)).await?;
    let creating = start.elapsed().as_secs_f64();
    let mut listings = Vec::new();
    for _ in 0..LISTINGS {
        let start = Instant::now();
        list(&mut connections[0]).await?;
        listings.push(start.elapsed().as_secs_f64());
    }
    server.kill().await?;
    Ok([creating, median(listings)])
}

async fn create((first, connection): (usize, &mut HostConnection)) -> anyhow::Result<()> {
    for number in (first..MAPS).step_by(CLIENTS) {
        let map = json!({ "metadata": { "name": format!("map-{number}") }, "data": { "value": "x".repeat(256) } });
        let request = Request::post(ROUTE).header(CONTENT_TYPE, "application/json");
        let response = connection.exchange(request.body(full_body(map.to_string()))?).await?;
        ensure!(response.status().is_success(), "a ConfigMap was not created: {response:?}");
    }
    Ok(())
}

async fn list(connection: &mut HostConnection) -> anyhow::Result<()> {
    let (mut count, mut next) = (0, String::new());
    while count == 0 || !next.is_empty() {
        let body = get(connection, &format!("{ROUTE}?limit=500&continue={next}")).await?;
        let page: Page = serde_json::from_slice(&body)?;
        ensure!(!page.items.is_empty(), "a page is empty");
        (count, next) = (count + page.items.len(), page.metadata.next);
    }
    ensure!(count == MAPS, "{count} ConfigMaps were listed");
    Ok(())
}

async fn get(connection: &mut HostConnection, route: &str) -> anyhow::Result<bytes::Bytes> {
    let response = connection.send(Method::GET, route, "").await?;
    ensure!(response.status().is_success(), "kube-apiserver answered {response:?}");
    Ok(response.into_body())
}
