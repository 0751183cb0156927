//! Runs seeded hostile clients from a few loopback addresses, and checks that two normal clients
//! and the owner are still served.

mod attacks;

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::select;
use hyper::Method;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use troika_agent::client::HostHttpsClient;
use troika_cluster_tests::{Cluster, children, eventually, memory_kib};

use self::attacks::{Attack, KINDS, Transport};
use crate::apps::deploy;
use crate::raw::{Http2, Route};
use crate::{TestResult, random_bytes};

const VICTIM: usize = 1;
const ADDRESSES: u8 = 3;
const CONNECTIONS: usize = 3000;
const CONNECTION_INTERVAL: Duration = Duration::from_millis(5);
/// Longer than 10 s, after which an idle connection may be closed unless its client is among those
/// that use the least.
const PAUSE: Duration = Duration::from_secs(14);
/// The memory left in a 512 MiB enclave after the program and its libraries.
const COMPARTMENT_MIB: u64 = 448;
const APP: &str = r#"export default { async fetch(request) {
  return new Response(request.method === "GET" ? "x".repeat(1.5e6) : await request.arrayBuffer());
} };"#;

#[tokio::test]
#[ignore = "it needs both cores, so `make test` runs it alone"]
async fn hostile_clients_neither_kill_nor_starve_a_node() -> TestResult {
    run_attack(&Cluster::start().await?, 1, Duration::from_secs(15)).await
}

#[tokio::test]
#[ignore = "takes ten minutes"]
async fn hostile_clients_neither_kill_nor_starve_a_node_in_ten_minutes() -> TestResult {
    run_attack(&Cluster::start().await?, 2, Duration::from_secs(600)).await
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn ten_times_the_connection_limit_locks_no_normal_client_out() -> TestResult {
    let (mut cluster, limit) = (Cluster::start().await?, (CONNECTIONS as u32 / 10).try_into()?);
    cluster.reconfigure(VICTIM, |config| config.clients.connections_max = limit).await?;
    cluster.await_voting(VICTIM).await?;
    run_attack(&cluster, 3, Duration::from_secs(60)).await
}

async fn run_attack(cluster: &Cluster, seed: u64, duration: Duration) -> TestResult {
    let (_, files_max) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, files_max, files_max)?;
    let (hostile_token, own_token) = prepare(cluster).await?;
    let compartments = |node: usize| children(cluster.file.nodes[node].pid);
    let (before, programs) = (cluster.status(VICTIM).await?, compartments(VICTIM));

    let (route, peer_port) = (Route::to(cluster, VICTIM), cluster.file.nodes[VICTIM].peer.parse()?);
    let mut owners = Route { from: hostile_address(0), ..route }.http2().await?;
    run_owner_client(cluster, &mut owners, Instant::now()).await?;
    let readers = Route { from: Ipv4Addr::new(127, 0, 2, 1), ..route }.http2().await?;

    // The attackers run on their own thread, so that they do not delay the test's other clients.
    let until = Instant::now() + duration;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (stop, stopped) = oneshot::channel::<()>();
    let attackers = tokio::task::spawn_blocking(move || {
        runtime.block_on(select(pin!(attack(seed, route, peer_port, &hostile_token)), stopped));
    });
    let served = tokio::try_join!(
        run_normal_client(cluster, &own_token, until),
        run_owner_client(cluster, &mut owners, until),
        read_with_pauses(readers, until)
    );
    drop(stop);
    attackers.await?;
    drop(owners);

    let events = cluster.troika(&["events"]).await?;
    assert_eq!(compartments(VICTIM), programs, "a compartment has ended:\n{events}");
    let (rounds, owner_rounds, ()) = served.context(events)?;
    ensure!(rounds > 0 && owner_rounds > 0);
    let after = cluster.status(VICTIM).await?;
    assert_eq!((after.epoch, after.view), (before.epoch, before.view));
    // An enclave allocates all of its memory at startup, and exits if it needs more.
    if cluster.options.enclave.bundle.is_none() {
        let limit = COMPARTMENT_MIB * if programs.len() == 1 { 2 } else { 1 };
        for program in cluster.nodes().flat_map(compartments) {
            let peak = memory_kib(program, "VmHWM:")? >> 10;
            println!("a compartment's peak: {peak} MiB");
            assert!(peak <= limit);
        }
    }
    let rejected = metric(cluster, "refusals_total").await?;
    let shed = metric(cluster, "shed_connections_total").await?;
    println!("{rejected} refusals, {shed} connections shed");
    assert!(rejected > 0 && shed > 0, "the attack has not reached the budget");
    eventually(async || {
        let held = metric(cluster, "client_memory_bytes").await?;
        ensure!(held < 1 << 20, "{held} bytes are still counted");
        Ok(())
    })
    .await
}

/// Returns a token for the hostile clients, and one for the normal client.
async fn prepare(cluster: &Cluster) -> anyhow::Result<(String, String)> {
    deploy(cluster, APP).await?;
    cluster.set_settings(&["--access-log", "on"]).await?;
    cluster.put(0, "/short.bin", random_bytes(1, 16_000)).await?;
    cluster.put(0, "/long.bin", random_bytes(2, 1_000_000)).await?;
    cluster.put(0, "/long.txt", hex::encode(random_bytes(3, 3_000_000))).await?;
    let owner = [("authorization", &cluster.bearer()[..])];
    for (key, bytes) in [("value", 16_000), ("long", 200_000)] {
        let put = json!({ "key": STANDARD.encode(key), "value": STANDARD.encode(random_bytes(4, bytes)) });
        let stored = cluster.request(0, "POST /v3/kv/put", &owner, put.to_string()).await?;
        ensure!(stored.status().is_success(), "{stored:?}");
    }
    let create = async |name| {
        cluster.troika(&["token", "create", name, "--write", "--prefix", "/", "--keys", ""]).await
    };
    Ok((create("hostile").await?, create("friendly").await?))
}

async fn attack(seed: u64, route: Route, peer_port: SocketAddr, token: &str) {
    let (mut random, mut connections) = (ChaCha8Rng::seed_from_u64(seed), JoinSet::new());
    // Attacks are mostly mixed. Phases of a single kind fill the heap with one allocation size.
    let (mut only, mut next_change) = (None, Instant::now());
    loop {
        if Instant::now() > next_change {
            only = only.xor(Some(random.random_range(0..KINDS.len())));
            println!("now {}", only.map_or("all kinds", |kind: usize| KINDS[kind].0));
            next_change += Duration::from_secs(if only.is_some() { 4 } else { 8 });
        }
        while connections.try_join_next().is_some() {}
        if connections.len() < CONNECTIONS {
            let kind = only.unwrap_or(random.random_range(0..KINDS.len()));
            let Attack { transport, bytes } = attacks::generate(kind, &mut random, token);
            let route = Route { from: hostile_address(random.random_range(0..ADDRESSES)), ..route };
            let hold_time = Duration::from_millis(random.random_range(0..30_000));
            connections.spawn(timeout(hold_time, async move {
                match transport {
                    Transport::Tls(protocol) => {
                        send_and_hold_open(route.tls(protocol).await?, bytes).await
                    }
                    Transport::Plain => send_and_hold_open(route.tcp().await?, bytes).await,
                    Transport::PeerPort => {
                        send_and_hold_open(Route { to: peer_port, ..route }.tcp().await?, bytes)
                            .await
                    }
                }
            }));
        }
        sleep(CONNECTION_INTERVAL).await;
    }
}

async fn send_and_hold_open(mut stream: impl AsyncWriteExt + Unpin, bytes: Vec<u8>) -> TestResult {
    stream.write_all(&bytes).await?;
    drop(bytes);
    std::future::pending().await
}

fn hostile_address(index: u8) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, 1, 1 + index)
}

/// Sends requests over one persistent connection and over new ones. Returns the round count.
async fn run_normal_client(cluster: &Cluster, token: &str, until: Instant) -> anyhow::Result<u64> {
    let connect = || cluster.client.connect(&cluster.file.nodes[VICTIM].url, Some(token));
    let (mut persistent, mut rounds, mut longest) = (connect().await?, 0, Duration::ZERO);
    while Instant::now() < until {
        let began = Instant::now();
        let page = random_bytes(rounds, if rounds % 8 == 7 { 600_000 } else { 100 });
        let put = json!({ "key": "a2V5", "value": "" }).to_string();
        let answers = [
            persistent.send(Method::PUT, "/own", page.clone()).await.context("PUT")?,
            persistent.send(Method::POST, "/v3/kv/put", put).await.context("put")?,
            persistent.send(Method::POST, "/app/echo", "hello").await.context("app")?,
            connect().await?.send(Method::GET, "/own", "").await.context("GET")?,
        ];
        if let Some(failed) = answers.iter().find(|answer| !answer.status().is_success()) {
            anyhow::bail!("in round {rounds}: {failed:?}");
        }
        ensure!(*answers[3].body() == page);
        (rounds, longest) = (rounds + 1, longest.max(began.elapsed()));
        sleep(Duration::from_millis(50)).await;
    }
    println!("{rounds} rounds of four requests, the longest in {longest:?}");
    Ok(rounds)
}

/// Reads like a browser: without a token, on a connection that is mostly idle.
async fn read_with_pauses(mut connection: Http2, until: Instant) -> TestResult {
    loop {
        let request = hyper::Request::head("https://a/short.bin").body("".into())?;
        let response = connection.send_request(request).await;
        let status = response.context("an idle connection is closed")?.status();
        ensure!(status.is_success(), "the reader gets {status}");
        if Instant::now() >= until {
            return Ok(());
        }
        sleep_until(until.min(Instant::now() + PAUSE)).await;
    }
}

/// Writes as the owner, on a persistent connection from a hostile address and on new connections
/// from another. Also runs an administrator's command.
async fn run_owner_client(
    cluster: &Cluster,
    connection: &mut Http2,
    until: Instant,
) -> anyhow::Result<u64> {
    let mut owner_rounds = 0;
    while owner_rounds == 0 || Instant::now() < until {
        let request =
            hyper::Request::put("https://a/owned").header("authorization", cluster.bearer());
        let response = connection.send_request(request.body("text".into())?).await;
        let status = response.context("the owner is cut off")?.status();
        ensure!(status.is_success(), "the owner gets {status}");
        ensure!(cluster.put(VICTIM, "/owned", "text").await? / 100 == 2);
        if owner_rounds % 8 == 0 {
            cluster.troika(&["token", "list"]).await?;
        }
        owner_rounds += 1;
        sleep(Duration::from_millis(500)).await;
    }
    println!("{owner_rounds} visits of the owner");
    Ok(owner_rounds)
}

/// Returns the sum of a metric over its labels.
async fn metric(cluster: &Cluster, name: &str) -> anyhow::Result<u64> {
    let console = &cluster.file.nodes[VICTIM].console;
    let mut connection = HostHttpsClient::unauthenticated()?.connect(console, None).await?;
    let page = connection.send(Method::GET, "/metrics", "").await?.into_body();
    let lines =
        str::from_utf8(&page)?.lines().filter(|it| it.starts_with(&format!("troika_{name}")));
    let values: Vec<u64> = lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect();
    ensure!(!values.is_empty(), "there is no metric {name}");
    Ok(values.iter().sum())
}
