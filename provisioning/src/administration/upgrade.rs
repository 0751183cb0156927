//! `troika upgrade`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep};
use troika_agent::EnclavePackage;
use troika_api::{Action, Enclave, Policy};
use troika_attest::policy;
use troika_wire::Digest;

use super::patience::{NotVoting, outlast};
use crate::admin_client::{AdminClient, Sighting, is_final};
use crate::attest::digest;
use crate::commands::remark;
use crate::setting::Setting;

const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const REVERSIBLE: &str = "Every node votes. Until `troika upgrade finish`, a node can go back.";

#[derive(Subcommand)]
pub enum Command {
    /// Have the policy accept a new release beside the running one
    Allow {
        /// What `make enclave` made for it
        #[arg(long, value_name = "DIR", required_unless_present = "mrenclave")]
        bundle: Option<PathBuf>,
        /// One of its measurements; may be repeated
        #[arg(long, value_name = "HEX", value_parser = digest)]
        mrenclave: Vec<Digest>,
    },
    /// Restart one node at a time, each with the release that its node.toml names by then
    Restart {
        /// Only this one; may be repeated
        #[arg(long, value_name = "ID")]
        node: Vec<u8>,
    },
    /// Update appliances, one at a time. One that does not come back falls back by itself
    Image {
        /// The *.update that `make image` made
        file: PathBuf,
        /// Only this one; may be repeated
        #[arg(long, value_name = "ID")]
        node: Vec<u8>,
    },
    /// Raise the level and revoke the old release. After this there is no way back
    Finish,
}

pub async fn run(setting: &Setting<'_>, command: Command) -> anyhow::Result<()> {
    let mut steward = setting.steward()?;
    match command {
        Command::Allow { bundle, mrenclave } => {
            allow(setting, &mut steward, bundle, mrenclave).await
        }
        Command::Restart { node } => {
            let ids = named_or_all(&steward, node);
            for id in &ids {
                restart(&mut steward, usize::from(*id)).await?;
            }
            setting.show(&json!({ "restarted": ids }), REVERSIBLE)
        }
        Command::Image { file, node } => {
            let ids = named_or_all(&steward, node);
            let release = super::image::update(&mut steward, &file, &ids).await?;
            setting.show(&json!({ "updated": ids, "release": release }), REVERSIBLE)
        }
        Command::Finish => finish(setting, &mut steward).await,
    }
}

fn named_or_all(steward: &AdminClient, named: Vec<u8>) -> Vec<u8> {
    if named.is_empty() { steward.file.nodes.iter().map(|one| one.id).collect() } else { named }
}

async fn allow(
    setting: &Setting<'_>,
    steward: &mut AdminClient,
    bundle: Option<PathBuf>,
    measurements: Vec<Digest>,
) -> anyhow::Result<()> {
    let mode = steward.consult().await?.node.mode;
    let bundle = bundle.map(|dir| EnclavePackage::open(&dir, mode)).transpose()?;
    let enclaves = bundle.map(|bundle| bundle.all_enclaves()).unwrap_or_default();
    let policy = admit(steward, &enclaves, measurements).await?;
    let words = match policy.measurements.is_empty() {
        true => "The policy accepts it as it is, because it lists no measurements.",
        false => {
            "The policy accepts both releases. Name the new one in each node.toml, and run `troika upgrade restart`."
        }
    };
    setting.show(&policy, words)
}

/// Returns the policy that accepts these enclaves and further measurements.
pub async fn admit(
    steward: &mut AdminClient,
    enclaves: &[Enclave],
    measurements: Vec<Digest>,
) -> anyhow::Result<Policy> {
    let cluster = steward.await_quorum().await?.cluster;
    let mut policy = cluster.statutes.policy.value.clone();
    if !policy.measurements.is_empty() {
        let new = enclaves.iter().map(|one| one.measurement).chain(measurements);
        let all: BTreeSet<_> = policy.measurements.into_iter().chain(new).collect();
        policy.measurements = all.into_iter().collect();
    }
    enclaves
        .iter()
        .try_for_each(|one| policy::check_enclave(&policy, one))
        .context("that bundle cannot follow the running one")?;
    if policy != cluster.statutes.policy.value {
        set_policy(steward, cluster.serial, &policy).await?;
    }
    Ok(policy)
}

async fn restart(steward: &mut AdminClient, id: usize) -> anyhow::Result<()> {
    let mut all = everyone(steward, Some(id)).await?;
    let place = all
        .iter()
        .position(|one| one.node.node.index() == id)
        .with_context(|| format!("node {id} does not answer"))?;
    let Sighting { mut agent, cluster, .. } =
        steward.look(all.swap_remove(place).agent, true).await?;
    agent.send(&steward.sign(cluster.serial.saturating_add(1), Action::Restart)?).await?;
    let (old, deadline) = (agent.info.evidence.identity.incarnation, Instant::now() + STOP_TIMEOUT);
    loop {
        let all = steward.settle(cluster.term).await.with_context(|| {
            format!("node {id} has not come back; set its node.toml back, and start it")
        })?;
        if let Some(new) =
            all.get(id).filter(|one| one.agent.info.evidence.identity.incarnation != old)
        {
            remark(format_args!("Node {id} votes again, as release {}.", new.node.release.version));
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "node {id} does not restart");
        sleep(Duration::from_millis(100)).await;
    }
}

async fn finish(setting: &Setting<'_>, steward: &mut AdminClient) -> anyhow::Result<()> {
    let all = everyone(steward, None).await?;
    let first = &all.first().context("there are no nodes")?.node;
    let (release, enclaves) = (&first.release, &first.attestation.makeup.enclaves);
    if let Some(other) = all.iter().find(|one| {
        (&one.node.release, &one.node.attestation.makeup.enclaves) != (release, enclaves)
    }) {
        bail!(
            "nodes {} and {} run different releases; `troika upgrade restart` comes first",
            first.node,
            other.node.node
        );
    }
    if release.level > steward.consult().await?.cluster.level {
        steward.order(Action::RaiseLevel(release.level)).await?;
    }
    let status = steward.consult().await?.cluster;
    let mut policy = status.statutes.policy.value.clone();
    policy.version_min =
        enclaves.values().map(|one| one.version).min().unwrap_or(0).max(policy.version_min);
    if !policy.measurements.is_empty() && !enclaves.is_empty() {
        policy.measurements = enclaves.values().map(|one| one.measurement).collect();
    }
    if policy != status.statutes.policy.value {
        set_policy(steward, status.serial, &policy).await?;
    }
    let words = format!(
        "The cluster runs release {} at level {}. If the old release could leak secrets, run `troika cluster rotate` and get a new certificate.",
        release.version, status.level
    );
    setting.show(&json!({ "release": release, "level": status.level, "policy": policy }), words)
}

/// Only if nothing has changed since `serial`, so that no other change to the policy is undone.
async fn set_policy(steward: &mut AdminClient, serial: u64, policy: &Policy) -> anyhow::Result<()> {
    let change = steward.change(async |seen| {
        ensure!(
            seen.cluster.statutes.policy.serial <= serial,
            "the policy has changed meanwhile; run this again"
        );
        Ok(Action::SetPolicy { policy: policy.clone(), without_quorum: false })
    });
    change.await.map(drop)
}

/// All must vote, but for the one that is `excused`.
pub async fn everyone(
    steward: &mut AdminClient,
    excused: Option<usize>,
) -> anyhow::Result<Vec<Sighting>> {
    outlast(async || muster(steward.survey().await, excused)).await
}

fn muster(
    survey: Vec<anyhow::Result<Sighting>>,
    excused: Option<usize>,
) -> anyhow::Result<Vec<Sighting>> {
    let mut all = Vec::new();
    for (id, seen) in survey.into_iter().enumerate() {
        let risk = || {
            format!(
                "that could cost the quorum, because node {id} does not vote; see `troika status`"
            )
        };
        match seen {
            Ok(seen) if seen.votes() || excused == Some(id) => all.push(seen),
            Ok(_) => bail!(NotVoting(risk())),
            Err(error) if is_final(&error) || error.is::<Elapsed>() => return Err(error),
            Err(_) if excused == Some(id) => {}
            Err(error) => return Err(error.context(risk())),
        }
    }
    Ok(all)
}
