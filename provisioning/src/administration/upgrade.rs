//! `troika upgrade`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep};
use troika_agent::EnclavePackage;
use troika_api::{AdminAction, ClusterStatus, Enclave, Policy};
use troika_attest::policy;
use troika_wire::Digest;

use super::retry::{NotVotingError, retry_while_busy};
use crate::attest::parse_digest;
use crate::{AdminClient, CliContext, MemberStatus, is_rejected, print_note};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const REVERSIBLE: &str =
    "Every node votes. Until `troika upgrade finish`, a node can return to the old release.";

#[derive(Subcommand)]
pub enum UpgradeCommand {
    /// Change the attestation policy to accept a new release as well as the running one
    Allow {
        /// The new release's enclave package, as built by `make enclave`
        #[arg(long, value_name = "DIR", required_unless_present = "mrenclave")]
        bundle: Option<PathBuf>,
        /// A measurement of the new release; may be repeated
        #[arg(long, value_name = "HEX", value_parser = parse_digest)]
        mrenclave: Vec<Digest>,
    },
    /// Restart the nodes one at a time. Each then runs the release that its node.toml names
    Restart {
        /// Restart only this node; may be repeated
        #[arg(long, value_name = "ID")]
        node: Vec<u8>,
    },
    /// Update appliances one at a time. If an update fails to start, that appliance falls back
    /// automatically
    Image {
        /// The *.update file that `make image` built
        file: PathBuf,
        /// Update only this node; may be repeated
        #[arg(long, value_name = "ID")]
        node: Vec<u8>,
    },
    /// Raise the level (the cluster's version of behaviour and formats) and revoke the old release.
    /// This cannot be undone
    Finish,
}

pub async fn run(context: &CliContext, command: UpgradeCommand) -> Result<()> {
    let mut admin = context.admin_client()?;
    match command {
        UpgradeCommand::Allow { bundle, mrenclave } => {
            let mode = admin.voted_status().await?.node.mode;
            let package = bundle.map(|dir| EnclavePackage::open(&dir, mode)).transpose()?;
            let enclaves = package.map(|package| package.all_enclaves()).unwrap_or_default();
            let policy = allow_enclaves(&mut admin, &enclaves, mrenclave).await?;
            let words = if policy.measurements.is_empty() {
                "The policy already accepts the new release, because it lists no measurements."
            } else {
                "The policy accepts both releases. Name the new one in each node.toml, and run `troika upgrade restart`."
            };
            context.show(&policy, words)
        }
        UpgradeCommand::Restart { node } => {
            let ids = named_or_all(&admin, node);
            for id in &ids {
                restart(&mut admin, *id).await?;
            }
            context.show(&json!({ "restarted": ids }), REVERSIBLE)
        }
        UpgradeCommand::Image { file, node } => {
            let ids = named_or_all(&admin, node);
            let release = super::image::update(&mut admin, &file, &ids).await?;
            context.show(&json!({ "updated": ids, "release": release }), REVERSIBLE)
        }
        UpgradeCommand::Finish => finish(context, &mut admin).await,
    }
}

fn named_or_all(admin: &AdminClient, named: Vec<u8>) -> Vec<u8> {
    if named.is_empty() { admin.file.nodes.iter().map(|one| one.id).collect() } else { named }
}

/// Extends the policy to accept these enclaves and measurements, and returns it.
pub async fn allow_enclaves(
    admin: &mut AdminClient,
    enclaves: &[Enclave],
    measurements: Vec<Digest>,
) -> Result<Policy> {
    let cluster = admin.await_quorum().await?.cluster;
    let mut policy = cluster.access.policy.value.clone();
    if !policy.measurements.is_empty() {
        let new = enclaves.iter().map(|one| one.measurement).chain(measurements);
        let all: BTreeSet<_> = policy.measurements.into_iter().chain(new).collect();
        policy.measurements = all.into_iter().collect();
    }
    let checked = enclaves.iter().try_for_each(|one| policy::check_enclave(&policy, one));
    checked.context("the policy cannot accept that enclave package")?;
    set_policy(admin, &cluster, &policy).await?;
    Ok(policy)
}

async fn restart(admin: &mut AdminClient, id: u8) -> Result<()> {
    let mut all = await_ready(admin, Some(id)).await?;
    let index = all.iter().position(|one| one.node.node.0 == id);
    let index = index.with_context(|| format!("node {id} does not answer"))?;
    let MemberStatus { mut agent, cluster, .. } =
        admin.fetch_status(all.swap_remove(index).agent, true).await?;
    agent.send(&admin.sign_next(&cluster, AdminAction::Restart)?).await?;
    let (old, deadline) = (agent.info.evidence.identity.incarnation, Instant::now() + STOP_TIMEOUT);
    loop {
        let all = admin.await_all_voting(cluster.term).await.with_context(|| {
            format!("node {id} has not come back; restore its previous node.toml, and start it")
        })?;
        if let Some(new) = all
            .get(usize::from(id))
            .filter(|one| one.agent.info.evidence.identity.incarnation != old)
        {
            let version = &new.node.release.version;
            print_note(format_args!("Node {id} votes again, as release {version}."));
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "node {id} does not restart");
        sleep(Duration::from_millis(100)).await;
    }
}

async fn finish(context: &CliContext, admin: &mut AdminClient) -> Result<()> {
    let all = await_ready(admin, None).await?;
    let first = &all.first().context("there are no nodes")?.node;
    let (release, enclaves) = (&first.release, &first.attestation.claims.enclaves);
    for MemberStatus { node: other, .. } in &all {
        ensure!(
            (&other.release, &other.attestation.claims.enclaves) == (release, enclaves),
            "nodes {} and {} run different releases; run `troika upgrade restart` first",
            first.node,
            other.node
        );
    }
    if release.level > admin.voted_status().await?.cluster.level {
        admin.execute(AdminAction::RaiseLevel(release.level)).await?;
    }
    let status = admin.voted_status().await?.cluster;
    let mut policy = status.access.policy.value.clone();
    policy.version_min =
        enclaves.values().map(|one| one.version).min().unwrap_or(0).max(policy.version_min);
    if !policy.measurements.is_empty() && !enclaves.is_empty() {
        policy.measurements = enclaves.values().map(|one| one.measurement).collect();
    }
    set_policy(admin, &status, &policy).await?;
    let words = format!(
        "The cluster runs release {} at level {} (the cluster's version). If the old release could leak secrets, run `troika cluster rotate` and get a new certificate.",
        release.version, status.level
    );
    context.show(&json!({ "release": release, "level": status.level, "policy": policy }), words)
}

/// Fails if the policy has changed since `before`, so that no concurrent change is overwritten.
async fn set_policy(
    admin: &mut AdminClient,
    before: &ClusterStatus,
    policy: &Policy,
) -> Result<()> {
    if *policy == before.access.policy.value {
        return Ok(());
    }
    let change = admin.execute_with(async |member| {
        let is_unchanged = member.cluster.access.policy.serial <= before.serial;
        ensure!(is_unchanged, "the policy has changed meanwhile; run this again");
        Ok(AdminAction::SetPolicy { policy: policy.clone(), without_quorum: false })
    });
    change.await.map(drop)
}

/// Waits until all nodes vote, apart from `except`.
pub async fn await_ready(admin: &mut AdminClient, except: Option<u8>) -> Result<Vec<MemberStatus>> {
    retry_while_busy(async || check_ready(admin, except).await).await
}

async fn check_ready(admin: &mut AdminClient, except: Option<u8>) -> Result<Vec<MemberStatus>> {
    let mut all = Vec::new();
    for (id, seen) in (0..).zip(admin.poll_nodes().await) {
        let risk = format!(
            "that could cost the quorum, because node {id} does not vote; see `troika status`"
        );
        match seen {
            Ok(seen) if seen.is_voting() || except == Some(id) => all.push(seen),
            Ok(_) => bail!(NotVotingError(risk)),
            Err(error) if is_rejected(&error) || error.is::<Elapsed>() => return Err(error),
            Err(_) if except == Some(id) => {}
            Err(error) => return Err(error.context(risk)),
        }
    }
    Ok(all)
}
