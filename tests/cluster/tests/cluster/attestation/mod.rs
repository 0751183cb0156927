//! Tests clusters in `sgx` mode, with mock quotes and collateral.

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
    Addresses, AdminAction, AttestationStatus, ClusterSpec, ClusterStatus, Collateral, Evidence,
    Isolation, Mode, Policy, routes,
};
use troika_cluster_tests::mock_sgx::{self, MockMachine, Pccs, Pki, SIGNER};
use troika_cluster_tests::{Cluster, Sandbox, binary_path, eventually};
use troika_platform::SigningKey;
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};
use troika_provisioning::EnclaveFlags;
use troika_provisioning::agent::{AgentClient, sign};
use troika_provisioning::dev::{DevOptions, DevPlan};
use troika_wire::health::Phase;
use troika_wire::{Digest, NodeId, Protocol};

use crate::lifecycle::error_text;
use crate::{TestResult, assert_fails, preload, run, write_files};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const NEW: Digest = Digest([0xb1; 32]);
const OLD_POLICY: [Digest; 2] =
    [MockMachine::GOOD.trusted.measurement, MockMachine::GOOD.replica.measurement];

type MachineChange = fn(&mut MockMachine);

/// Changes that make a machine violate the policy, each with the expected error.
const REJECTED_MACHINES: [(MachineChange, &str); 5] = [
    (|machine| machine.trusted.measurement = NEW, "its measurement b1b1"),
    (|machine| machine.replica.measurement = Digest([0xb2; 32]), "its measurement b2b2"),
    (
        |machine| (machine.trusted.is_debug, machine.replica.is_debug) = (true, true),
        "it is a debug enclave",
    ),
    (|machine| machine.borrows_quote = true, "its quote was made for another key"),
    (|machine| machine.platform_svn = 1, "TCB status OutOfDate is not allowed"),
];

pub fn collateral_valid_for(duration: Duration) -> Collateral {
    Pki::new().unwrap().collateral(SystemTime::now() - DAY..SystemTime::now() + duration).unwrap()
}

pub fn expired_collateral() -> Collateral {
    Pki::new().unwrap().collateral(SystemTime::now() - 31 * DAY..SystemTime::now() - DAY).unwrap()
}

fn machine(change: impl FnOnce(&mut MockMachine)) -> MockMachine {
    let mut machine = MockMachine::GOOD;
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

fn prepare() -> anyhow::Result<(Sandbox, DevOptions, Pccs, DevPlan)> {
    prepare_for(Protocol::Hybster, &OLD_POLICY)
}

fn prepare_for(
    protocol: Protocol,
    measurements: &[Digest],
) -> anyhow::Result<(Sandbox, DevOptions, Pccs, DevPlan)> {
    let sandbox = Sandbox::new()?;
    let (policy, port) = (sandbox.dir.path().join("policy.toml"), pccs_port(&sandbox));
    std::fs::write(&policy, policy_file(measurements))?;
    let mut options = DevOptions {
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
    // `troika dev` keeps the program that an existing node.toml names.
    let scratch = DevOptions {
        dir: sandbox.dir.path().join("scratch"),
        enclave: EnclaveFlags::default(),
        ..options.clone()
    };
    for (id, (_, config)) in DevPlan::prepare(&scratch)?.nodes.into_iter().enumerate() {
        let dir = options.dir.join(format!("node-{id}"));
        std::fs::create_dir_all(&dir)?;
        NodeConfig { program: Some(binary_path(mock_sgx::PROGRAM)?), ..config }.save(&dir)?;
        MockMachine::GOOD.save(&dir)?;
    }
    let plan = DevPlan::prepare(&options)?;
    Ok((sandbox, options, Pccs::start(port, collateral_valid_for(30 * DAY))?, plan))
}

async fn start() -> anyhow::Result<(Cluster, Pccs)> {
    let (sandbox, options, pccs, plan) = prepare()?;
    drop(plan);
    let cluster = Cluster::start_program(mock_sgx::PROGRAM, options, sandbox).await?;
    assert_eq!(cluster.put(0, "/page", "kept").await?, 201);
    Ok((cluster, pccs))
}

async fn restart_as(cluster: &mut Cluster, node: usize, machine: MockMachine) -> TestResult {
    machine.save(&cluster.file.nodes[node].dir)?;
    cluster.reconfigure(node, |_| ()).await
}

async fn await_status_text(
    cluster: &Cluster,
    node: usize,
    words: &str,
    field: fn(AttestationStatus) -> Option<String>,
) -> TestResult {
    eventually(async || {
        let status = cluster.status(node).await?.attestation;
        ensure!(field(status.clone()).is_some_and(|text| text.contains(words)), "{status:?}");
        Ok(())
    })
    .await
}

async fn assert_last_node_is_rejected(cluster: &Cluster, reason: &str) -> TestResult {
    for node in [0, 1] {
        await_status_text(cluster, node, reason, |mut status| status.refused.remove(&NodeId(2)))
            .await?;
    }
    await_status_text(cluster, 2, reason, |mut status| status.refused_by.remove(&NodeId(0)))
        .await?;
    assert_eq!(cluster.put(0, "/other", "written meanwhile").await? / 100, 2);
    eventually(async || {
        let status = cluster.status(2).await?;
        assert_ne!(status.phase, Phase::Voting);
        ensure!(status.waiting_for.len() == 2, "{status:?}");
        Ok(())
    })
    .await
}
