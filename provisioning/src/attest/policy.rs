//! Showing and replacing a cluster's policy.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use troika_api::AdminAction;
use troika_attest::policy;

use super::read_policy;
use crate::{CliContext, MemberStatus, is_rejected, print_note};

#[derive(Args)]
pub struct SetPolicyArgs {
    /// The policy file, in the format that `troika attest policy` prints
    file: PathBuf,
    /// The administrator's key [default: administrator-key.pem beside the cluster's file]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Set it even if it would refuse a running node, or a node does not answer
    #[arg(long)]
    force: bool,
    /// Send it to each node directly. Use this if the current policy keeps the cluster from
    /// starting
    #[arg(long)]
    without_quorum: bool,
}

pub async fn show(context: &CliContext) -> Result<()> {
    let (statuses, _) = partition(context.admin_client()?.poll_nodes().await)?;
    let policies = statuses.iter().map(|one| &one.cluster.access.policy);
    let latest = policies.max_by_key(|versioned| versioned.serial).context("no node answers")?;
    for behind in statuses.iter().filter(|one| one.cluster.access.policy.serial < latest.serial) {
        print_note(format_args!("Node {} still has an earlier policy.", behind.node.node));
    }
    context.show(&latest.value, toml::to_string(&latest.value)?.trim_end())
}

pub async fn set(context: &CliContext, arguments: SetPolicyArgs) -> Result<()> {
    let SetPolicyArgs { file, key, force, without_quorum } = arguments;
    let (mut admin, policy) = (context.admin_client_with(key.as_deref())?, read_policy(&file)?);
    let (mut statuses, mut problems) = partition(admin.poll_nodes().await)?;
    for MemberStatus { node: status, .. } in &statuses {
        policy::validate(&policy, status.mode)?;
        let checked = policy::check(&policy, &status.attestation.claims);
        problems.extend(
            checked.err().map(|why| format!("node {} would be refused: {why}", status.node)),
        );
    }
    let listed = problems.join("; ");
    ensure!(problems.is_empty() || force, "{listed}; --force sets the policy anyway");

    let action = AdminAction::SetPolicy { policy: policy.clone(), without_quorum };
    match without_quorum {
        true => drop(admin.broadcast(&mut statuses, action).await?),
        false => drop(admin.execute(action).await?),
    }
    context.show(&policy, "The policy is set. It applies to every node that starts from now on.")
}

/// Splits the results into the statuses of the nodes that answered and the errors of the others.
fn partition(survey: Vec<Result<MemberStatus>>) -> Result<(Vec<MemberStatus>, Vec<String>)> {
    let (mut statuses, mut failures) = (Vec::new(), Vec::new());
    for outcome in survey {
        match outcome {
            Ok(member) => statuses.push(member),
            Err(error) if is_rejected(&error) => return Err(error),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    ensure!(!statuses.is_empty(), "no node answers: {}", failures.join("; "));
    Ok((statuses, failures))
}
