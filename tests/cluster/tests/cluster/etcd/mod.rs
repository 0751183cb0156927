//! etcd's API, through etcdctl, curl and the Go tests in `tests/cluster/etcd`.

mod certificates;
mod import;
mod kubernetes;
mod kubernetes_storage;
mod libraries;
mod patroni;
mod programs;
mod services;

use std::collections::BTreeSet;
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use troika_cluster_tests::{Cluster, Sandbox, binary_path, eventually, peak_memory_mib};
use troika_provisioning::ClusterFile;

use self::programs::{cluster_with_certificate, etcd_urls, installed_clients, retry, serve, shell};
use crate::relays::Relays;
use crate::{TestResult, assert_fails, curl, header, random_bytes};

type OutputLines = Lines<BufReader<ChildStdout>>;

fn start(command: &mut Command) -> anyhow::Result<(Child, OutputLines)> {
    let command = command.env("no_proxy", "*").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let printed = BufReader::new(child.stdout.take().unwrap()).lines();
    Ok((child, printed))
}

/// Runs the Go tests with the name prefix `tests`, and injects the faults that they request.
async fn run_go_tests(
    cluster: &mut Cluster,
    tests: &str,
    environment: &[(&str, &str)],
) -> TestResult {
    let mut command = Command::new(binary_path("troika-etcd-tests")?);
    command.args([
        "-test.v",
        "-test.timeout=10m",
        "-test.parallel=4",
        "-test.run",
        &format!("^Test{tests}"),
    ]);
    command.env("CLUSTER_FILE", cluster.options.dir.join(ClusterFile::NAME));
    let (mut child, mut printed) = start(command.envs(environment.iter().copied()))?;
    let (mut report, mut victim, mut relays) = (String::new(), 0, None);
    while let Some(line) = printed.next_line().await? {
        report += &format!("{line}\n");
        if let Some(fault_command) = line.strip_prefix("ORDER ") {
            execute_command(cluster, fault_command, &mut victim, &mut relays).await?;
            child.stdin.as_mut().unwrap().write_all(b"\n").await?;
        }
    }
    ensure!(child.wait().await?.success() && report.contains("--- PASS"), "{report}");
    Ok(())
}

async fn execute_command(
    cluster: &mut Cluster,
    fault_command: &str,
    victim: &mut usize,
    relays: &mut Option<Relays>,
) -> TestResult {
    match fault_command {
        "kill the leader" => {
            *victim = cluster.leader(*victim).await?;
            cluster.kill(*victim..*victim + 1).await
        }
        "revive it" => {
            cluster.restart(*victim..*victim + 1)?;
            cluster.await_voting(*victim).await
        }
        "restart another node" => {
            *victim = (*victim + 1) % cluster.nodes().len();
            cluster.reconfigure(*victim, |_| {}).await?;
            cluster.await_voting(*victim).await
        }
        "give a node a wrong clock" => cluster.swap_program(1, "troika-wrong-clock-replica").await,
        "relay all links" => {
            *relays = Some(Relays::insert(cluster).await?);
            cluster.await_voting(0).await
        }
        "cut all links" | "mend all links" => {
            let pairs = cluster.nodes().flat_map(|from| cluster.nodes().map(move |to| (from, to)));
            let cuts = pairs.filter(|_| fault_command.starts_with("cut")).collect();
            relays.as_ref().context("no relays")?.cuts.send_replace(cuts);
            Ok(())
        }
        "kill all" => cluster.kill(cluster.nodes()).await,
        "revive all" => cluster.restart(cluster.nodes()),
        _ => bail!("no such order: {fault_command}"),
    }
}

struct RealEtcd {
    url: String,
    command: Command,
    process: Child,
    _sandbox: Sandbox,
}

impl RealEtcd {
    fn start(scheme: &str, flags: &[&str]) -> anyhow::Result<Self> {
        let sandbox = Sandbox::new()?;
        let url = format!("{scheme}://127.0.0.1:{}", sandbox.base_port);
        let mut etcd = Command::new("etcd");
        etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]).args(flags);
        etcd.args(["--listen-peer-urls", &format!("http://127.0.0.1:{}", sandbox.base_port + 1)]);
        let (process, _) = start(etcd.current_dir(sandbox.dir.path()).stderr(Stdio::null()))?;
        Ok(Self { url, command: etcd, process, _sandbox: sandbox })
    }

    async fn restart(&mut self) -> TestResult {
        self.process.kill().await?;
        (self.process, _) = start(&mut self.command)?;
        Ok(())
    }
}

/// Writes NAME.pem and NAME-key.pem. Without an issuer, it is a CA's.
async fn make_certificate(
    cluster: &Cluster,
    name: &str,
    subject: &str,
    issuer: Option<(&str, &str)>,
) -> TestResult {
    let issued = issuer.map(|(issuer, extension)| {
        format!("-CA {issuer}.pem -CAkey {issuer}-key.pem -addext basicConstraints=CA:false -addext {extension}")
    });
    let request = "openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let files = format!("-out {name}.pem -keyout {name}-key.pem");
    shell(cluster, &format!("{request} {files} -subj /CN={subject} {}", issued.unwrap_or_default()))
        .await
        .map(drop)
}

async fn compare_with_etcd(seed: u64, steps: u32) -> TestResult {
    let (mut cluster, etcd) = (Cluster::start().await?, RealEtcd::start("http", &[])?);
    let (seed, steps) = (seed.to_string(), steps.to_string());
    run_go_tests(
        &mut cluster,
        "AnswersAgree",
        &[("ETCD_URL", &etcd.url), ("SEED", &seed), ("STEPS", &steps)],
    )
    .await
}

#[tokio::test]
async fn random_operations_get_the_answers_of_a_real_etcd() -> TestResult {
    compare_with_etcd(1, 1500).await
}

#[tokio::test]
#[ignore = "slow"]
async fn many_random_operations_get_the_answers_of_a_real_etcd() -> TestResult {
    for seed in 2..6 {
        compare_with_etcd(seed, 4000).await?;
    }
    Ok(())
}

#[tokio::test]
async fn etcds_go_client_works() -> TestResult {
    run_go_tests(&mut Cluster::start().await?, "Client", &[]).await
}

#[tokio::test]
async fn a_lock_is_never_held_twice_and_watchers_miss_nothing_while_nodes_die() -> TestResult {
    run_go_tests(&mut Cluster::start().await?, "LockOutlasts", &[]).await
}

#[tokio::test]
#[ignore = "slow"]
async fn neither_a_wrong_clock_nor_a_cold_start_ends_a_lease_early() -> TestResult {
    run_go_tests(&mut Cluster::start().await?, "LeaseOutlastsACold", &[]).await
}

#[tokio::test]
#[ignore = "slow"]
async fn a_lease_barely_counts_down_without_a_quorum() -> TestResult {
    run_go_tests(&mut Cluster::start().await?, "LeaseOutlastsALost", &[]).await
}

#[tokio::test]
async fn a_watcher_that_stops_reading_is_cancelled_and_a_quiet_one_is_not() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let short_idle_timeout =
        |config: &mut troika_agent::NodeConfig| config.clients.idle_seconds = 3.try_into().unwrap();
    cluster.reconfigure(1, short_idle_timeout).await?;
    cluster.await_voting(1).await?;
    let (_quiet, mut printed) = watch_by_curl(&cluster, 1, json!({ "key": "cQ==" })).await?;
    run_go_tests(&mut cluster, "WatcherThatStops", &[]).await?;
    post(&cluster, "kv/put", json!({ "key": "cQ==" })).await?;
    assert_eq!(next_json(&mut printed).await?["result"]["events"][0]["kv"]["key"], "cQ==");
    Ok(())
}

#[tokio::test]
#[ignore = "slow"]
async fn a_thousand_watchers_and_100_000_keys_fit_in_512_mib() -> TestResult {
    let mut cluster = Cluster::start().await?;
    run_go_tests(&mut cluster, "Crowd", &[]).await?;
    for node in &cluster.file.nodes {
        let mib = peak_memory_mib(node.pid)?;
        println!("node {} has taken {mib} MiB", node.id);
        assert!(mib <= 512);
    }
    Ok(())
}

fn etcdctl(cluster: &Cluster, line: &str) -> Command {
    let urls: Vec<&str> = cluster.file.nodes.iter().map(|node| &node.url[..]).collect();
    let mut command = Command::new("etcdctl");
    command.args(["--endpoints", &urls.join(","), "--dial-timeout=60s", "--command-timeout=60s"]);
    command
        .arg("--cacert")
        .arg(&cluster.file.ca)
        .arg(format!("--user=root:{}", cluster.file.token));
    command.args(line.split(' '));
    command
}

#[tokio::test]
async fn etcdctl_works() -> TestResult {
    let cluster = Cluster::start().await?;
    let with_input = async |line: &str, input: &str| {
        let mut command = etcdctl(&cluster, line);
        command
            .env("no_proxy", "*")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        child.stdin.take().unwrap().write_all(input.as_bytes()).await?;
        let output = child.wait_with_output().await?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "{text}");
        Ok(text.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    let run = async |line: &str| with_input(line, "").await;

    assert_eq!(run("endpoint health").await?.matches("is healthy").count(), cluster.nodes().len());
    assert!(run("member list").await?.contains(&cluster.file.nodes[2].url));
    assert_eq!([run("put a 1").await?, run("put a 2").await?, run("put b 3").await?], ["OK"; 3]);
    assert_eq!([run("get a c").await?, run("get a --rev 2").await?], ["a 2 b 3", "a 1"]);
    let txn = "value(\"a\") = \"2\"\n\nput c 4\nget b\n\nput c wrong\n\n";
    assert_eq!(with_input("txn", txn).await?, "SUCCESS OK b 3");
    // etcdctl 3.7 adds a warning about any range.
    assert_eq!(run("del a c --prev-kv").await?.split(" Warning:").next(), Some("2 a 2 b 3"));

    let (_watch, mut events) = start(&mut etcdctl(&cluster, "watch --rev 5 b z"))?;
    let lease = run("lease grant 600").await?.split(' ').nth(1).context("no lease")?.to_owned();
    run(&format!("put d 5 --lease {lease}")).await?;
    assert!(run(&format!("lease keep-alive --once {lease}")).await?.ends_with("TTL(600)"));
    assert!(
        run(&format!("lease timetolive --keys {lease}")).await?.ends_with("attached keys([d])")
    );
    assert_eq!(run("lease list").await?, format!("found 1 leases {lease}"));
    run(&format!("lease revoke {lease}")).await?;
    for expected in "PUT,c,4,DELETE,b,,PUT,d,5,DELETE,d,".split(',') {
        assert_eq!(events.next_line().await?.unwrap(), expected);
    }

    assert_eq!(run("lock door echo inside").await?, "inside");
    let (_candidate, mut elected) = start(&mut etcdctl(&cluster, "elect office me"))?;
    assert!(elected.next_line().await?.unwrap().starts_with("office/"));
    let (_listener, mut received) = start(&mut etcdctl(&cluster, "elect --listen office"))?;
    received.next_line().await?;
    assert_eq!(received.next_line().await?.unwrap(), "me");

    run("compact 4").await?;
    assert_fails(run("get a --rev 3").await, "required revision has been compacted");
    assert_eq!(run("defrag").await?.matches("Finished").count(), cluster.nodes().len());
    assert_eq!(
        run("endpoint health --cluster").await?.matches("is healthy").count(),
        cluster.nodes().len()
    );
    let hashes = async |revision: u8| {
        let printed = run(&format!("endpoint hashkv --rev {revision}")).await?;
        let hashes = printed.split("https://").filter_map(|row| row.split(' ').nth(1));
        anyhow::Ok(BTreeSet::from_iter(hashes.map(str::to_owned)))
    };
    let (earlier, later) = (hashes(4).await?, hashes(5).await?);
    assert!(earlier.len() == 1 && later.len() == 1 && earlier != later, "{earlier:?} {later:?}");
    assert_fails(hashes(3).await, "required revision has been compacted");
    assert_fails(run("member remove 1").await, "change the members with `troika cluster`");
    Ok(())
}

async fn post(cluster: &Cluster, route: &str, body: Value) -> anyhow::Result<Value> {
    let token = [("authorization", &cluster.file.token[..])];
    let response =
        cluster.request(0, &format!("POST /v3/{route}"), &token, body.to_string()).await?;
    assert_eq!(header(&response, "content-type"), "application/json");
    ensure!(response.status() == 200, "{} {:?}", response.status(), response.body());
    Ok(serde_json::from_slice(response.body())?)
}

#[tokio::test]
async fn a_long_put_succeeds_while_the_site_is_full() -> TestResult {
    let cluster = Cluster::start().await?;
    cluster.set_settings(&["--storage-bytes", "1MB"]).await?;
    assert_eq!(cluster.put(1, "/fills-it", random_bytes(1, 900_000)).await?, 201);
    let value = "AAAA".repeat(200_000);
    post(&cluster, "kv/put", json!({ "key": "YQ==", "value": value })).await?;
    assert!(
        post(&cluster, "kv/range", json!({ "key": "YQ==" })).await?["kvs"][0]["value"] == value
    );
    Ok(())
}

async fn next_json(printed: &mut OutputLines) -> anyhow::Result<Value> {
    Ok(serde_json::from_str(&printed.next_line().await?.context("the stream has ended")?)?)
}

async fn watch_by_curl(
    cluster: &Cluster,
    node: usize,
    create: Value,
) -> anyhow::Result<(Child, OutputLines)> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--no-buffer", "--http1.1", "--cacert"]).arg(&cluster.file.ca);
    curl.args(["--user", &format!("anyone:{}", cluster.file.token)]);
    curl.args(["--data", &json!({ "create_request": create }).to_string()]);
    let (child, mut printed) =
        start(curl.arg(format!("{}/v3/watch", cluster.file.nodes[node].url)))?;
    assert_eq!(next_json(&mut printed).await?["result"]["created"], true);
    Ok((child, printed))
}

#[tokio::test]
async fn the_json_gateway_works() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let signed_in = json!({ "name": "anyone", "password": cluster.file.token }).to_string();
    assert!(
        curl(&cluster, 1, "/v3/auth/authenticate", &["--data", &signed_in])
            .await?
            .contains("\"token\"")
    );
    let (_watch, mut printed) =
        watch_by_curl(&cluster, 2, json!({ "key": "YQ==", "filters": ["NOPUT"] })).await?;

    let lease = post(&cluster, "lease/grant", json!({ "TTL": 600, "ID": "7" })).await?;
    assert_eq!([&lease["ID"], &lease["TTL"]], ["7", "600"]);
    post(
        &cluster,
        "kv/put",
        json!({ "key": "YQ==", "value": "/\r\nw\n", "lease": 7, "prev_kv": null }),
    )
    .await?;
    let range =
        post(&cluster, "kv/range", json!({ "key": "AA==", "rangeEnd": "AA==", "sort_order": 2 }))
            .await?;
    let stored = json!({ "key": "YQ==", "value": "/w==", "lease": "7", "version": "1", "create_revision": "2", "mod_revision": "2" });
    assert_eq!((&range["kvs"], &range["count"]), (&json!([stored]), &json!("1")));
    assert_eq!(
        post(&cluster, "lease/keepalive", json!({ "ID": 7 })).await?["result"]["TTL"],
        "600"
    );
    let txn = json!({
        "compare": [{ "key": "YQ==", "target": "CREATE", "result": "GREATER", "createRevision": "1" }],
        "success": [{ "requestDeleteRange": { "key": "YQ==" } }],
    });
    assert_eq!(
        post(&cluster, "kv/txn", txn).await?["responses"][0]["response_delete_range"]["deleted"],
        "1"
    );
    let deletion = json!([{ "type": "DELETE", "kv": { "key": "YQ==", "mod_revision": "3" } }]);
    assert_eq!(next_json(&mut printed).await?["result"]["events"], deletion);

    assert_fails(post(&cluster, "kv/put", json!({ "key": "?" })).await, "400 Bad Request");
    assert_fails(post(&cluster, "kv/put", json!({})).await, "etcdserver: key is not provided");
    assert_fails(post(&cluster, "lease/revoke", json!({ "ID": 8 })).await, "404 Not Found");
    assert_fails(post(&cluster, "auth/user/list", json!({})).await, "use `troika token`");
    let by_grpc = [("content-type", "application/grpc"), ("token", &cluster.file.token[..])];
    for seed in 0..200 {
        let garbage = [&[0, 0, 0, 0, 6][..], &random_bytes(seed, 6 - seed as usize % 2)].concat();
        let response = cluster.request(0, "POST /etcdserverpb.KV/Range", &by_grpc, garbage).await?;
        assert_eq!(header(&response, "grpc-status"), "3");
    }
    let oversized = json!({ "unknown": vec![json!({}); 100_000] });
    assert_fails(post(&cluster, "kv/txn", oversized).await, "too many operations");
    let nested = (0..60).fold(json!({}), |txn, _| json!({ "success": [{ "request_txn": txn }] }));
    assert_fails(post(&cluster, "kv/txn", nested).await, "recursion limit");
    let user = format!("anyone:{}", cluster.file.token);
    let by_a_form =
        ["--user", &user, "--header", "Origin: https://a.example", "--data", r#"{"key":"YQ=="}"#];
    assert!(curl(&cluster, 0, "/v3/kv/put", &by_a_form).await?.contains("user name is empty"));

    cluster.set_settings(&["--cache-mode", "on"]).await?;
    let read_on_last = async |cluster: &Cluster, serializable: bool| {
        let range =
            json!({ "key": "YQ==", "revision": 2, "serializable": serializable }).to_string();
        curl(cluster, 2, "/v3beta/kv/range", &["--user", &user, "--data", &range]).await
    };
    assert!(read_on_last(&cluster, false).await?.ends_with("200"));

    // A watcher on a node without a quorum gets an error, so that it can switch nodes.
    cluster.kill(0..2).await?;
    cluster.kill(3..cluster.nodes().len()).await?;
    let (error, linearizable, serializable, health) = tokio::try_join!(
        next_json(&mut printed),
        read_on_last(&cluster, false),
        read_on_last(&cluster, true),
        services::health_of(&cluster, 2),
    )?;
    assert_eq!(["code", "grpc_code", "http_code"].map(|name| &error["error"][name]), [14, 14, 503]);
    assert!(linearizable.ends_with("503") && serializable.contains("/w=="), "{serializable}");
    assert_eq!(health, [200, 503, 200, 503]);
    cluster.restart(0..2)?;
    cluster.restart(3..cluster.nodes().len())?;
    let past = eventually(async || {
        post(&cluster, "kv/range", json!({ "key": "YQ==", "revision": 2 })).await
    });
    assert_eq!(past.await?["kvs"][0], stored);
    Ok(())
}
