//! Tests starting and stopping nodes, and the error messages when that fails.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::time::timeout;
use troika_agent::NodeConfig;
use troika_agent::client::HostHttpsClient;
use troika_api::{CompartmentRole, Isolation, routes};
use troika_cluster_tests::{
    Cluster, Sandbox, binary_path, children, compartment_pid, eventually, is_running, stat,
};
use troika_provisioning::dev::DevOptions;
use troika_wire::Protocol;

use crate::TestResult;

pub async fn error_text(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().await?;
    ensure!(output.status.code().is_some_and(|code| code != 0), "it ended with {}", output.status);
    Ok(String::from_utf8(output.stderr)?)
}

#[tokio::test]
async fn dev_stops_its_nodes_on_a_signal_and_starts_again_in_its_folder() -> TestResult {
    let (mut sandbox, mut tokens) = (Sandbox::new()?, Vec::new());
    for (signal, epoch) in [(Signal::SIGINT, 1), (Signal::SIGTERM, 2)] {
        let cluster = Cluster::start_in(sandbox).await?;
        let mode = cluster.options.dir.join("cluster.json").metadata()?.permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
        tokens.push((cluster.file.token.clone(), std::fs::read(&cluster.file.ca)?));

        if epoch == 1 {
            cluster.put(0, "/index.html", "mine").await?;
        }
        assert_eq!(cluster.get(1, "/").await?.body(), "mine");

        let mut processes = Vec::new();
        for (node, entry) in cluster.file.nodes.iter().enumerate() {
            let status = cluster.status(node).await?;
            assert_eq!(
                (status.node.index(), status.mode, status.epoch),
                (node, cluster.options.enclave.mode.unwrap_or_default(), epoch)
            );
            assert_eq!(cluster.get(node, "/_troika/ready").await?.status(), 200);
            assert!(!cluster.log(node)?.contains("sqlcipher"), "{}", cluster.log(node)?);
            let group = [vec![entry.pid], children(entry.pid)].concat();
            let leaders: Vec<String> =
                group.iter().map(|pid| stat(*pid).unwrap()[2].clone()).collect();
            let compartments = match (status.attestation.isolation, cluster.options.protocol) {
                (Isolation::Single, _) => 1,
                (Isolation::Split, Some(Protocol::SplitBft)) => 5,
                (Isolation::Split, _) => 2,
            };
            assert_eq!(leaders, vec![entry.pid.to_string(); 1 + compartments]);
            processes.extend(group);
        }
        cluster.signal(1, Signal::SIGSTOP)?;
        let status;
        (status, sandbox) = cluster.stop(signal).await?;
        assert!(status.success());
        assert!(!processes.into_iter().any(is_running));
    }
    assert_eq!(tokens[0], tokens[1]);
    Ok(())
}

#[tokio::test]
async fn a_nodes_processes_die_together_and_only_its_agent_starts_them_again() -> TestResult {
    for victim in 0.. {
        let cluster = Cluster::start().await?;
        let agent = cluster.file.nodes[2].pid;
        let group = [vec![agent], children(agent)].concat();
        kill(Pid::from_raw(group[victim].cast_signed()), Signal::SIGKILL)?;
        eventually(async || {
            ensure!(!group[victim.min(1)..].iter().copied().any(is_running), "one of them lives");
            Ok(())
        })
        .await?;
        if victim > 0 {
            cluster.await_voting(2).await?;
            let events = cluster.troika(&["events"]).await?;
            assert!(events.contains("compartment crashed: it ended with signal: 9"), "{events}");
        }
        assert_eq!(cluster.put(0, "/page", "text").await?, 201);
        assert!(cluster.stop(Signal::SIGTERM).await?.0.success());
        if victim + 1 == group.len() {
            break;
        }
    }
    Ok(())
}

/// Crashes node 1, which then runs `script` as each compartment. Also returns its previous config.
async fn restart_with(script: &str) -> anyhow::Result<(Cluster, NodeConfig)> {
    let cluster =
        Cluster::start_with(|options| (options.enclave, options.policy) = Default::default())
            .await?;
    let (agent, dir) = (cluster.file.nodes[1].pid, &cluster.file.nodes[1].dir);
    let (usual, path) = (NodeConfig::load(dir)?, dir.join("script"));
    std::fs::write(&path, format!("#!/bin/sh\n{script}\n"))?;
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o700))?;
    NodeConfig { program: Some(path), ..NodeConfig::load(dir)? }.save(dir)?;
    kill(Pid::from_raw(children(agent)[0].cast_signed()), Signal::SIGKILL)?;
    Ok((cluster, usual))
}

#[tokio::test]
async fn a_node_that_keeps_crashing_serves_its_events_and_is_restarted() -> TestResult {
    let (cluster, usual) = restart_with("kill -TRAP $$").await?;
    let (node, reason) = (&cluster.file.nodes[1], "it ended with signal: 5");
    cluster.await_log(1, &format!("crashed: {reason}")).await?;
    let fetch = async {
        let mut console = HostHttpsClient::unauthenticated()?.connect(&node.console, None).await?;
        console.get_within(routes::EVENTS, 256 * 1024).await
    };
    let events = timeout(Duration::from_secs(60), fetch).await??.into_body();
    assert!(str::from_utf8(&events)?.contains(reason), "{events:?}");

    usual.save(&node.dir)?;
    cluster.await_voting(1).await?;
    assert_eq!(cluster.put(1, "/after", "text").await?, 201);
    Ok(())
}

#[tokio::test]
async fn a_compartment_that_does_not_read_its_input_dies_with_its_agent() -> TestResult {
    let (cluster, _) = restart_with("echo not reading >&2; exec sleep 300").await?;
    cluster.await_log(1, "not reading").await?;
    let agent = cluster.file.nodes[1].pid;
    let compartments = children(agent);
    assert!(!compartments.is_empty());
    kill(Pid::from_raw(agent.cast_signed()), Signal::SIGKILL)?;
    eventually(async || {
        ensure!(!compartments.iter().copied().any(is_running), "one of them lives");
        Ok(())
    })
    .await
}

async fn run_out_of_memory(role: CompartmentRole) -> TestResult {
    let mut sandbox = Sandbox::new()?;
    // An allocator that has already reserved a gigabyte would not hit the limit.
    sandbox.environment.push(("MALLOC_ARENA_MAX", "1".into()));
    let options = DevOptions { enclave: Default::default(), policy: None, ..sandbox.options() };
    let cluster = Cluster::start_program("troika", options, sandbox).await?;
    let (agent, events) =
        (cluster.file.nodes[1].pid, cluster.file.nodes[1].dir.join("events.jsonl"));
    let limited =
        compartment_pid(agent, role).or(compartment_pid(agent, CompartmentRole::Single))?;
    let mut limit = Command::new("prlimit");
    ensure!(limit.args(["--data=1", "--pid", &limited.to_string()]).status().await?.success());
    eventually(async || {
        cluster.put(1, "/page", crate::random_bytes(1, 20_000_000)).await.ok();
        ensure!(!is_running(limited), "it lives");
        Ok(())
    })
    .await?;
    cluster.await_voting(1).await?;
    assert_eq!(cluster.put(1, "/after", "text").await?, 201);
    let (event_text, log) = (cluster.troika(&["events"]).await?, cluster.log(1)?);
    assert!(event_text.contains("crashed: it ran out of memory"), "{event_text}\n{log}");
    assert!(!log.contains("damaged"), "{log}");
    // Remove the event, because dropping a cluster fails the test if a node ran out of memory.
    Ok(std::fs::remove_file(events)?)
}

#[tokio::test]
async fn a_troxy_that_runs_out_of_memory_is_started_again_and_the_event_says_so() -> TestResult {
    run_out_of_memory(CompartmentRole::Trusted).await
}

#[tokio::test]
async fn a_replica_reports_running_out_of_memory_and_not_file_damage() -> TestResult {
    run_out_of_memory(CompartmentRole::Replica).await
}

#[tokio::test]
async fn a_folder_in_use_is_refused() -> TestResult {
    let cluster = Cluster::start().await?;
    assert!(
        error_text(&mut Cluster::command(&cluster.options)?).await?.contains("in use by another")
    );
    let mut node = Command::new(binary_path("troika")?);
    node.arg("node").arg("--dir").arg(&cluster.file.nodes[0].dir);
    assert!(error_text(&mut node).await?.contains("in use by another"));
    assert!(cluster.options.dir.join("cluster.json").exists());
    assert_eq!(cluster.put(0, "/page", "text").await?, 201);
    Ok(())
}

#[tokio::test]
async fn a_start_that_fails_names_its_cause() -> TestResult {
    let sandbox = Sandbox::new()?;
    let mut options = sandbox.options();
    (options.protocol, options.replicas, options.pillars) = (None, None, None);
    let dev = async |flags: &[&str]| error_text(Cluster::command(&options)?.args(flags)).await;
    assert!(dev(&["--replicas=4"]).await?.contains("3, 5 or 7"));
    assert!(dev(&["--pillars=0"]).await?.contains("pillars must be from 1 to 16"));
    assert!(!options.dir.exists());

    let port = sandbox.base_port + 10;
    let taken = TcpListener::bind(("127.0.0.1", port))?;
    assert!(
        dev(&[])
            .await?
            .contains(&format!("node 1 did not start: cannot listen on 127.0.0.1:{port}"))
    );
    drop(taken);
    TcpListener::bind(("127.0.0.1", sandbox.base_port))?;
    assert!(dev(&["--replicas=5"]).await?.contains("has 3 replicas"));

    assert!(dev(&["--pillars=5"]).await?.contains("has 2 pillars"));

    let record = options.dir.join("dev.toml");
    std::fs::write(
        &record,
        std::fs::read_to_string(&record)?.replace("forming = true", "forming = false"),
    )?;
    let sealed = options.dir.join("node-0/identity.sealed");
    std::fs::write(&sealed, "junk")?;
    assert!(dev(&[]).await?.contains("node 0 did not start: the sealed state is damaged"));
    assert_eq!(std::fs::read(&sealed)?, b"junk");
    std::fs::remove_file(options.dir.join("administrator-key.pem"))?;
    assert!(dev(&[]).await?.contains("administrator-key.pem is missing"));

    let mut node = Command::new(binary_path("troika")?);
    node.arg("node").arg("--dir").arg(sandbox.dir.path());
    assert!(error_text(&mut node).await?.contains("there is no node.toml"));
    Ok(())
}
