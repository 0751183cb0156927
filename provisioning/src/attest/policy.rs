//! Showing and replacing a cluster's policy.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use futures_util::future::join_all;
use hyper::Method;
use troika_agent::client::Client;
use troika_api::{Command, NodeStatus, PolicyOrder};
use troika_attest::policy;

use super::read_policy;
use crate::authority::{ADMINISTRATOR_KEY, read_administrator};
use crate::commands::{Session, remark, say};
use crate::{ClusterFile, formation};

#[derive(Args)]
pub struct Arguments {
    /// In the form that `troika attest policy` prints
    file: PathBuf,
    /// The administrator's key [default: administrator-key.pem beside the cluster's file]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Even if it would refuse a node that is running, or one does not answer
    #[arg(long)]
    force: bool,
    /// Bring it to each node's agent, for a cluster that its policy keeps from starting
    #[arg(long)]
    without_quorum: bool,
}

pub async fn show(cluster: &Path) -> anyhow::Result<()> {
    let (statuses, _) = ask_each(&Session::open(cluster)?).await;
    let PolicyOrder { serial, policy, .. } = latest(&statuses)?;
    for behind in statuses.iter().filter(|status| status.attestation.in_force.serial < *serial) {
        remark(format_args!("Node {} still has an earlier policy.", behind.node));
    }
    say(toml::to_string(policy)?.trim_end())
}

pub async fn set(cluster: &Path, arguments: Arguments) -> anyhow::Result<()> {
    let (mut session, policy) = (Session::open(cluster)?, read_policy(&arguments.file)?);
    let administrator =
        read_administrator(&arguments.key.unwrap_or(cluster.with_file_name(ADMINISTRATOR_KEY)))?;
    let (statuses, mut doubts) = ask_each(&session).await;
    let in_force = latest(&statuses)?;
    for NodeStatus { node, mode, attestation, .. } in &statuses {
        policy::validate(&policy, *mode)?;
        let checked = policy::check(&policy, &attestation.makeup);
        doubts.extend(checked.err().map(|why| format!("node {node} would be refused: {why}")));
    }
    ensure!(
        doubts.is_empty() || arguments.force,
        "{}; --force sets the policy all the same",
        doubts.join("; ")
    );

    let order = PolicyOrder {
        cluster: in_force.cluster,
        serial: in_force.serial.checked_add(1).context("a node claims the highest serial")?,
        policy,
    };
    let signed = administrator.sign_command(Command::SetPolicy(order))?;
    if arguments.without_quorum {
        let file = ClusterFile::load(cluster)?;
        let client = Client::trusting(&file.ca)?;
        let each =
            join_all(file.nodes.iter().map(|node| formation::command(&client, node, &signed)))
                .await;
        each.into_iter().try_for_each(|outcome| outcome.map(drop))?;
    } else {
        session.call::<()>(Method::PUT, "policy", &signed).await?;
    }
    say("The policy is set. It applies to every node that starts from now on.")
}

/// Also returns what is wrong with those that give none.
async fn ask_each(session: &Session) -> (Vec<NodeStatus>, Vec<String>) {
    let ask = async |(_, mut one): (String, Session)| one.get::<NodeStatus>("status").await;
    let (mut statuses, mut failures) = (Vec::new(), Vec::new());
    for outcome in join_all(session.for_each_node().into_iter().map(ask)).await {
        match outcome {
            Ok(status) => statuses.push(status),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    (statuses, failures)
}

fn latest(statuses: &[NodeStatus]) -> anyhow::Result<&PolicyOrder> {
    let orders = statuses.iter().map(|status| &status.attestation.in_force);
    orders.max_by_key(|order| order.serial).context("no node gives its status")
}
