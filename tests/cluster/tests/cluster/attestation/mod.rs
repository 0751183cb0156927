//! Clusters in `sgx` mode, with quotes and collateral from a mock of Intel.

mod admission;
mod collateral;
mod policies;
mod sites;

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use hyper::Method;
use tokio::time::timeout;
use troika_agent::{CollateralSource, NodeConfig};
use troika_api::{
    Action, Addresses, AttestationStatus, ClusterSpec, ClusterStatus, Collateral, Evidence,
    Isolation, Mode, Policy, routes,
};
use troika_cluster_tests::mock_sgx::{self, Machine, Pccs, Pki, SIGNER};
use troika_cluster_tests::{Cluster, Sandbox, built, eventually};
use troika_platform::SigningKey;
use troika_platform::certificates::{Purpose, generate_tls_key, self_signed};
use troika_provisioning::EnclaveFlags;
use troika_provisioning::agent::{Agent, sign};
use troika_provisioning::dev::{Options, Plan};
use troika_wire::health::Phase;
use troika_wire::{Digest, NodeId, Protocol};

use crate::lifecycle::complaint;
use crate::{Outcome, assert_fails, preload, run, write_files};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const NEW: Digest = Digest([0xb1; 32]);
const OLD_POLICY: [Digest; 2] =
    [Machine::GOOD.trusted.measurement, Machine::GOOD.replica.measurement];

type Spoil = fn(&mut Machine);

/// Each with the reason for its refusal.
const UNFIT: [(Spoil, &str); 5] = [
    (|machine| machine.trusted.measurement = NEW, "its measurement b1b1"),
    (|machine| machine.replica.measurement = Digest([0xb2; 32]), "its measurement b2b2"),
    (
        |machine| (machine.trusted.is_debug, machine.replica.is_debug) = (true, true),
        "it is a debug enclave",
    ),
    (|machine| machine.borrows_quote = true, "its quote was made for another key"),
    (|machine| machine.platform_svn = 1, "TCB status OutOfDate is not allowed"),
];

pub fn lasting(duration: Duration) -> Collateral {
    Pki::new().unwrap().collateral(SystemTime::now() - DAY..SystemTime::now() + duration).unwrap()
}

pub fn expired() -> Collateral {
    Pki::new().unwrap().collateral(SystemTime::now() - 31 * DAY..SystemTime::now() - DAY).unwrap()
}

fn machine(change: impl FnOnce(&mut Machine)) -> Machine {
    let mut machine = Machine::GOOD;
    change(&mut machine);
    machine
}

fn policy_file(measurements: &[Digest]) -> String {
    let json = |digests: &[Digest]| serde_json::to_string(digests).unwrap();
    format!("signers = {}\nmeasurements = {}\n", json(&[SIGNER]), json(measurements))
}

fn pccs_port(sandbox: &Sandbox) -> u16 {
    sandbox.base_port + 99
}

fn prepare() -> anyhow::Result<(Sandbox, Options, Pccs, Plan)> {
    prepare_for(Protocol::Hybster, &OLD_POLICY)
}

fn prepare_for(
    protocol: Protocol,
    measurements: &[Digest],
) -> anyhow::Result<(Sandbox, Options, Pccs, Plan)> {
    let sandbox = Sandbox::new()?;
    let (policy, port) = (sandbox.dir.path().join("policy.toml"), pccs_port(&sandbox));
    std::fs::write(&policy, policy_file(measurements))?;
    let mut options = Options {
        replicas: None,
        pillars: None,
        protocol: Some(protocol),
        isolation: Some(Isolation::Split),
        policy: Some(policy),
        ..sandbox.options()
    };
    options.enclave = EnclaveFlags {
        mode: Some(Mode::Sgx),
        pccs: Some(Pccs::url(port)),
        ..EnclaveFlags::default()
    };
    // `dev` leaves a program that a node.toml names already.
    let scratch = Options {
        dir: sandbox.dir.path().join("scratch"),
        enclave: EnclaveFlags::default(),
        ..options.clone()
    };
    for (id, (_, config)) in Plan::prepare(&scratch)?.nodes.into_iter().enumerate() {
        let dir = options.dir.join(format!("node-{id}"));
        std::fs::create_dir_all(&dir)?;
        NodeConfig { program: Some(built(mock_sgx::PROGRAM)?), ..config }.save(&dir)?;
        Machine::GOOD.save(&dir)?;
    }
    let plan = Plan::prepare(&options)?;
    Ok((sandbox, options, Pccs::start(port, lasting(30 * DAY))?, plan))
}

async fn start() -> anyhow::Result<(Cluster, Pccs)> {
    let (sandbox, options, pccs, plan) = prepare()?;
    drop(plan);
    let cluster = Cluster::start_by(mock_sgx::PROGRAM, options, sandbox).await?;
    assert_eq!(cluster.put(0, "/page", "kept").await?, 201);
    Ok((cluster, pccs))
}

async fn restart_as(cluster: &mut Cluster, node: usize, machine: Machine) -> Outcome {
    machine.save(&cluster.file.nodes[node].dir)?;
    cluster.reconfigure(node, |_| ()).await
}

async fn await_words(
    cluster: &Cluster,
    node: usize,
    words: &str,
    field: fn(AttestationStatus) -> Option<String>,
) -> Outcome {
    eventually(async || {
        let status = cluster.status(node).await?.attestation;
        ensure!(field(status.clone()).is_some_and(|text| text.contains(words)), "{status:?}");
        Ok(())
    })
    .await
}

async fn assert_last_is_kept_out(cluster: &Cluster, reason: &str) -> Outcome {
    for node in [0, 1] {
        await_words(cluster, node, reason, |mut status| status.refused.remove(&NodeId(2))).await?;
    }
    await_words(cluster, 2, reason, |mut status| status.refused_by.remove(&NodeId(0))).await?;
    assert_eq!(cluster.put(0, "/other", "written meanwhile").await? / 100, 2);
    eventually(async || {
        let status = cluster.status(2).await?;
        assert_ne!(status.phase, Phase::Voting);
        ensure!(status.waiting_for.len() == 2, "{status:?}");
        Ok(())
    })
    .await
}
