//! `troika cluster` and `troika apply`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::json;
use troika_api::{AdminAction, PublicKey};
use troika_wire::Digest;

use super::start_without;
use crate::attest::{parse_digest, read_policy};
use crate::membership::{self, NodeSpec, Reconfiguration, SpecFile, update_addresses};
use crate::{AdminClient, CliContext, shares};

const NODE_HELP: &str = "A node is CONSOLE[,code=CODE][,peer=HOST:PORT][,url=URL]. Give peer and url if they are not at the console's host, or if NAT changes their ports.";

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Create a cluster from 3, 5 or 7 new nodes (4 to 7 with splitbft)
    #[command(after_help = NODE_HELP)]
    Create {
        #[command(flatten)]
        spec: SpecFile,
        /// Approve the nodes' evidence without asking
        #[arg(long)]
        yes: bool,
    },
    /// Add two nodes. With splitbft, one node can be added too
    #[command(after_help = NODE_HELP)]
    Add {
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<NodeSpec>,
        /// Approve evidence that meets the policy without asking
        #[arg(long)]
        yes: bool,
    },
    /// Replace a node with a new one. The old node may be down
    #[command(after_help = NODE_HELP)]
    Replace {
        id: u8,
        node: NodeSpec,
        /// Approve evidence that meets the policy without asking
        #[arg(long)]
        yes: bool,
    },
    /// Remove two nodes. With splitbft, one node can be removed too
    Remove {
        /// Each node's id, or its key as `troika status` shows it. Ids change when a cluster
        /// shrinks
        #[arg(required = true, value_name = "ID")]
        nodes: Vec<String>,
    },
    /// Update the addresses of nodes that have moved. No quorum is needed
    #[command(after_help = NODE_HELP)]
    Addresses {
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<NodeSpec>,
    },
    /// Change the number of ordering threads in each replica
    Pillars { number: u8 },
    /// Replace the cluster's secrets
    Rotate {
        /// Replace the owner's token too, and save the new one in the cluster file
        #[arg(long)]
        token: bool,
    },
    /// Start a stopped cluster without some of its nodes. This can lose writes, and the command
    /// explains when
    StartWithout {
        #[arg(required = true, value_name = "ID")]
        absent: Vec<u8>,
        /// The hash of the state to start from. Run without this flag first to see it
        #[arg(long, value_name = "HEX", value_parser = parse_digest)]
        state_hash: Option<Digest>,
    },
}

pub async fn run(context: &CliContext, command: ClusterCommand) -> Result<()> {
    let unchanged = Reconfiguration::default();
    let reconfigure = async |mut admin: AdminClient, change: Reconfiguration<'_>| {
        let has_changed = change.execute(&mut admin, &context.verifier).await?;
        report(context, &mut admin, has_changed, Vec::new()).await
    };
    match command {
        ClusterCommand::Create { spec, yes } => {
            let policy = spec.policy_file.as_deref().map(read_policy).transpose()?;
            let spec = SpecFile { policy, ..spec }.validate()?;
            let is_new = !context.cluster.exists();
            let mut admin = membership::create(context, &spec, yes, None).await?;
            let members = admin.connect_and_claim(&spec.nodes).await?;
            ensure!(
                members.iter().all(|one| one.is_member()),
                "{} belongs to another cluster; name a new file with --cluster",
                admin.path.display()
            );
            admin.await_all_voting(0).await?;
            finish(context, &mut admin, &spec, is_new).await
        }
        ClusterCommand::Add { nodes, yes } => {
            let change = Reconfiguration { add: &nodes, is_approved: yes, ..unchanged };
            reconfigure(context.admin_client()?, change).await
        }
        ClusterCommand::Replace { id, node, yes } => {
            let mut admin = context.admin_client()?;
            let old = find_node_key(&admin.voted_status().await?.cluster.nodes, &id.to_string())?;
            // If an earlier run was interrupted late, the new node already has this id.
            let is_new = crate::AgentClient::connect(&node.console()?).await?.key() != old;
            let (add, remove) = (&[node], is_new.then_some(old).into_iter().collect());
            reconfigure(admin, Reconfiguration { add, remove, is_approved: yes, ..unchanged }).await
        }
        ClusterCommand::Remove { nodes } => {
            // Use the ids in the cluster file, because an interrupted run may have renumbered the
            // nodes.
            let admin = context.admin_client()?;
            let known: Vec<_> = admin.file.nodes.iter().filter_map(|node| node.key).collect();
            let remove =
                nodes.iter().map(|name| find_node_key(&known, name)).collect::<Result<_, _>>()?;
            reconfigure(admin, Reconfiguration { remove, ..unchanged }).await
        }
        ClusterCommand::Addresses { nodes } => {
            let mut admin = context.admin_client()?;
            let members = admin.connect_and_claim(&nodes).await?;
            update_addresses(&mut admin, members).await?;
            let value = json!({ "nodes": admin.file.nodes });
            context.show(&value, "The nodes have the new addresses.")
        }
        ClusterCommand::Pillars { number } => {
            let change = Reconfiguration { pillars: Some(number), ..unchanged };
            reconfigure(context.admin_client()?, change).await
        }
        ClusterCommand::Rotate { token } => {
            let change = Reconfiguration { rotates: true, replaces_token: token, ..unchanged };
            reconfigure(context.admin_client()?, change).await
        }
        ClusterCommand::StartWithout { absent, state_hash } => {
            start_without::run(context, &absent, state_hash).await
        }
    }
}

pub async fn apply(context: &CliContext, file: &Path) -> Result<()> {
    let (spec, mut has_changed) = (SpecFile::load(file)?, !context.cluster.exists());
    let mut admin = membership::create(context, &spec, true, None).await?;
    let mut members = admin.connect_and_claim(&spec.nodes).await?;
    let wanted: Vec<_> = members.iter().map(|one| one.agent.key()).collect();
    members.retain(|one| one.is_member());
    let first = members.first().context("none of those nodes is a member of this cluster")?;
    let identity = &first.agent.info.evidence.identity;
    let (mode, isolation) = (identity.mode, identity.isolation());
    ensure!(
        (spec.mode, spec.isolation.unwrap_or(isolation)) == (mode, isolation),
        "the cluster runs in {mode} mode with {isolation} isolation; restore a backup into a new one to change that"
    );
    let before = admin.file.nodes.clone();
    update_addresses(&mut admin, members).await?;
    has_changed |= admin.file.nodes != before;

    let status = admin.await_quorum().await?.cluster;
    ensure!(
        spec.protocol == status.protocol,
        "the cluster runs {}; restore a backup into a new one to change that",
        status.protocol
    );
    if let Some(policy) = spec.policy.clone().filter(|policy| *policy != status.access.policy.value)
    {
        let survey = admin.poll_nodes().await;
        for seen in survey.iter().flatten().filter(|one| wanted.contains(&one.agent.key())) {
            let checked = troika_attest::policy::check(&policy, &seen.node.attestation.claims);
            checked.with_context(|| format!("the policy would refuse node {}", seen.node.node))?;
        }
        admin.execute(AdminAction::SetPolicy { policy, without_quorum: false }).await?;
        has_changed = true;
    }
    let remove = status.nodes.into_iter().filter(|key| !wanted.contains(key)).collect();
    let change = Reconfiguration {
        add: &spec.nodes,
        remove,
        pillars: spec.pillars,
        is_approved: true,
        ..Reconfiguration::default()
    };
    has_changed |= change.execute(&mut admin, &context.verifier).await?;
    admin.await_all_voting(0).await?;
    finish(context, &mut admin, &spec, has_changed).await
}

/// Creates recovery shares if the cluster has none yet, and prints the result.
pub(super) async fn finish(
    context: &CliContext,
    admin: &mut AdminClient,
    spec: &SpecFile,
    has_changed: bool,
) -> Result<()> {
    let shares = match admin.voted_status().await?.cluster.access.recovery {
        None => shares::create(admin, spec.recovery).await?,
        Some(_) => Vec::new(),
    };
    report(context, admin, has_changed || !shares.is_empty(), shares).await
}

async fn report(
    context: &CliContext,
    admin: &mut AdminClient,
    has_changed: bool,
    shares: Vec<PathBuf>,
) -> Result<()> {
    let status = admin.voted_status().await?.cluster;
    let (term, pillars) = (status.term, status.settings.pillars);
    let mut lines = vec![format!(
        "{}The cluster serves in term {term} (the number of its configuration), with {pillars} pillar{} on each of these nodes:",
        if has_changed { "" } else { "Nothing had to change. " },
        if pillars == 1 { "" } else { "s" },
    )];
    lines.extend(admin.file.nodes.iter().map(|node| format!("  node {}  {}/", node.id, node.url)));
    if !shares.is_empty() {
        lines.push(format!(
            "{} has the owner's token, and {} is your key.",
            admin.path.display(),
            context.key_path().display()
        ));
        lines.push(shares::advice(&shares));
    }
    let value = json!({ "changed": has_changed, "id": status.id, "term": term, "pillars": pillars, "nodes": admin.file.nodes, "shares": shares });
    context.show(&value, lines.join("\n"))
}

fn find_node_key(nodes: &[PublicKey], name: &str) -> Result<PublicKey> {
    let is_named = |(id, key): &(usize, &PublicKey)| {
        name == id.to_string() || name == key.short() || name == key.to_string()
    };
    let found = nodes.iter().enumerate().find(is_named).map(|(_, key)| *key);
    found.with_context(|| format!("there is no node {name}"))
}
