//! `troika cluster` and `troika apply`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;
use serde_json::json;
use troika_api::{Action, Mode, PublicKey};
use troika_wire::{Digest, Protocol};

use super::start_without;
use crate::admin_client::AdminClient;
use crate::attest::{digest, read_policy};
use crate::enclave_flags::one_of;
use crate::formation::{self, NodeSpec, Reshaping, Spec, meet_all, readdress};
use crate::setting::Setting;
use crate::shares::{self, Split};

const NODE: &str = "A node is CONSOLE[,code=CODE][,peer=HOST:PORT][,url=URL]. Name peer and url if they are not at the console's host, or if NAT changes their ports.";

#[derive(Subcommand)]
pub enum Command {
    /// Make a cluster of 3, 5 or 7 new nodes; for splitbft, of 4 to 7
    #[command(after_help = NODE)]
    Create {
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<NodeSpec>,
        #[arg(long, default_value = "sgx", value_parser = one_of::<Mode>(&["sgx", "sgx-sim", "native"]))]
        mode: Mode,
        #[arg(long, default_value = "hybster", value_parser = one_of::<Protocol>(&["hybster", "splitbft"]))]
        protocol: Protocol,
        /// Ordering threads in each replica, 1 to 16 [default: 2]
        #[arg(long, value_name = "N")]
        pillars: Option<u8>,
        /// Which enclaves to accept [default: those of the first node's signer, from its version on]
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        /// The first administrator's name [default: admin]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        recovery: Split,
        /// Approve the nodes' evidence without asking
        #[arg(long)]
        yes: bool,
    },
    /// Grow by two nodes; under splitbft, also by one
    #[command(after_help = NODE)]
    Add {
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<NodeSpec>,
        /// Approve evidence that meets the policy without asking
        #[arg(long)]
        yes: bool,
    },
    /// Put a new node in the place of one, which may be dead
    #[command(after_help = NODE)]
    Replace {
        id: u8,
        node: NodeSpec,
        /// Approve evidence that meets the policy without asking
        #[arg(long)]
        yes: bool,
    },
    /// Shrink by two nodes; under splitbft, also by one
    Remove {
        /// By id, or by the key that `troika status` shows. Ids change when a cluster shrinks
        #[arg(required = true, value_name = "ID")]
        nodes: Vec<String>,
    },
    /// Tell the cluster where its nodes are now. It needs no quorum
    #[command(after_help = NODE)]
    Addresses {
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<NodeSpec>,
    },
    /// Change the number of ordering threads in each replica
    Pillars { number: u8 },
    /// Replace the cluster's secrets
    Rotate {
        /// The owner's token too. The cluster's file gets the new one
        #[arg(long)]
        token: bool,
    },
    /// Start a stopped cluster without some nodes. It can lose writes, and says when
    StartWithout {
        #[arg(required = true, value_name = "ID")]
        absent: Vec<u8>,
        /// The state to start from, which a run without this flag shows
        #[arg(long, value_name = "HEX", value_parser = digest)]
        state_hash: Option<Digest>,
    },
}

pub async fn run(setting: &Setting<'_>, command: Command) -> anyhow::Result<()> {
    let reshape = async |steward: &mut AdminClient, reshaping: Reshaping<'_>| {
        let has_changed = reshaping.carry_out(steward, setting.verifier).await?;
        report(setting, steward, has_changed, Vec::new()).await
    };
    match command {
        Command::Create { nodes, mode, protocol, pillars, policy, name, recovery, yes } => {
            let policy = policy.as_deref().map(read_policy).transpose()?;
            let spec = Spec {
                mode,
                protocol,
                isolation: None,
                pillars,
                administrator: name,
                policy,
                recovery,
                nodes,
            }
            .validate()?;
            let is_new = !setting.flags.cluster.exists();
            let mut steward = formation::create(setting, &spec, yes, None).await?;
            let members = meet_all(&spec.nodes, &steward.key, Some(steward.id)).await?;
            ensure!(
                members.iter().all(|one| one.is_member()),
                "{} is another cluster's; name a new file with --cluster",
                steward.path.display()
            );
            steward.settle(0).await?;
            finish(setting, &mut steward, &spec, is_new).await
        }
        Command::Add { nodes, yes } => {
            reshape(
                &mut setting.steward()?,
                Reshaping { add: &nodes, is_approved: yes, ..Reshaping::default() },
            )
            .await
        }
        Command::Replace { id, node, yes } => {
            let mut steward = setting.steward()?;
            let old = key_of(&steward.consult().await?.cluster.nodes, &id.to_string())?;
            // If an earlier run got that far, the new node has this id already.
            let is_new = crate::agent::Agent::reach(&node.console()?).await?.key() != old;
            let (add, remove) = (&[node], is_new.then_some(old).into_iter().collect());
            reshape(
                &mut steward,
                Reshaping { add, remove, is_approved: yes, ..Reshaping::default() },
            )
            .await
        }
        Command::Remove { nodes } => {
            // By the ids as the operator knows them, not as a run that was cut short has left them.
            let mut steward = setting.steward()?;
            let known: Vec<_> = steward.file.nodes.iter().filter_map(|node| node.key).collect();
            let remove = nodes.iter().map(|name| key_of(&known, name)).collect::<Result<_, _>>()?;
            reshape(&mut steward, Reshaping { remove, ..Reshaping::default() }).await
        }
        Command::Addresses { nodes } => {
            let mut steward = setting.steward()?;
            let members = meet_all(&nodes, &steward.key, Some(steward.id)).await?;
            readdress(&mut steward, members).await?;
            setting
                .show(&json!({ "nodes": steward.file.nodes }), "The nodes have the new addresses.")
        }
        Command::Pillars { number } => {
            reshape(
                &mut setting.steward()?,
                Reshaping { pillars: Some(number), ..Reshaping::default() },
            )
            .await
        }
        Command::Rotate { token } => {
            reshape(
                &mut setting.steward()?,
                Reshaping { rotates: true, replaces_token: token, ..Reshaping::default() },
            )
            .await
        }
        Command::StartWithout { absent, state_hash } => {
            start_without::run(setting, &absent, state_hash).await
        }
    }
}

pub async fn apply(setting: &Setting<'_>, file: &Path) -> anyhow::Result<()> {
    let (spec, mut has_changed) = (Spec::load(file)?, !setting.flags.cluster.exists());
    let mut steward = formation::create(setting, &spec, true, None).await?;
    let mut members = meet_all(&spec.nodes, &steward.key, Some(steward.id)).await?;
    let wanted: Vec<_> = members.iter().map(|one| one.agent.key()).collect();
    members.retain(|one| one.is_member());
    let identity = &members
        .first()
        .context("none of those nodes is a member of this cluster")?
        .agent
        .info
        .evidence
        .identity;
    let (mode, isolation) = (identity.mode, identity.isolation());
    ensure!(
        (spec.mode, spec.isolation.unwrap_or(isolation)) == (mode, isolation),
        "the cluster runs in {mode} mode with {isolation} isolation; restore a backup into a new one to change that"
    );
    let before = steward.file.nodes.clone();
    readdress(&mut steward, members).await?;
    has_changed |= steward.file.nodes != before;

    let status = steward.await_quorum().await?.cluster;
    ensure!(
        spec.protocol == status.protocol,
        "the cluster runs {}; restore a backup into a new one to change that",
        status.protocol
    );
    if let Some(policy) =
        spec.policy.clone().filter(|policy| *policy != status.statutes.policy.value)
    {
        for seen in
            steward.survey().await.iter().flatten().filter(|one| wanted.contains(&one.agent.key()))
        {
            let checked = troika_attest::policy::check(&policy, &seen.node.attestation.makeup);
            checked.with_context(|| format!("the policy would refuse node {}", seen.node.node))?;
        }
        steward.order(Action::SetPolicy { policy, without_quorum: false }).await?;
        has_changed = true;
    }
    let remove = status.nodes.into_iter().filter(|key| !wanted.contains(key)).collect();
    let reshaping = Reshaping {
        add: &spec.nodes,
        remove,
        pillars: spec.pillars,
        is_approved: true,
        ..Reshaping::default()
    };
    has_changed |= reshaping.carry_out(&mut steward, setting.verifier).await?;
    steward.settle(0).await?;
    finish(setting, &mut steward, &spec, has_changed).await
}

/// A cluster is whole once it has recovery shares.
pub(super) async fn finish(
    setting: &Setting<'_>,
    steward: &mut AdminClient,
    spec: &Spec,
    has_changed: bool,
) -> anyhow::Result<()> {
    let shares = match steward.consult().await?.cluster.statutes.recovery {
        None => shares::create(steward, spec.recovery).await?,
        Some(_) => Vec::new(),
    };
    report(setting, steward, has_changed || !shares.is_empty(), shares).await
}

async fn report(
    setting: &Setting<'_>,
    steward: &mut AdminClient,
    has_changed: bool,
    shares: Vec<PathBuf>,
) -> anyhow::Result<()> {
    let status = steward.consult().await?.cluster;
    let (term, pillars) = (status.term, status.settings.pillars);
    let mut lines = vec![format!(
        "{}The cluster serves in term {term}, with {pillars} pillar{} on each of these nodes:",
        if has_changed { "" } else { "Nothing had to change. " },
        if pillars == 1 { "" } else { "s" },
    )];
    lines
        .extend(steward.file.nodes.iter().map(|node| format!("  node {}  {}/", node.id, node.url)));
    if !shares.is_empty() {
        lines.push(format!(
            "{} has the owner's token, and {} is your key.",
            steward.path.display(),
            setting.key_path().display()
        ));
        lines.push(shares::advice(&shares));
    }
    let value = json!({ "changed": has_changed, "id": status.id, "term": term, "pillars": pillars, "nodes": steward.file.nodes, "shares": shares });
    setting.show(&value, lines.join("\n"))
}

fn key_of(nodes: &[PublicKey], name: &str) -> anyhow::Result<PublicKey> {
    let is_named = |(id, key): &(usize, &PublicKey)| {
        name == id.to_string() || name == key.short() || name == key.to_string()
    };
    nodes
        .iter()
        .enumerate()
        .find(is_named)
        .map(|(_, key)| *key)
        .with_context(|| format!("there is no node {name}"))
}
