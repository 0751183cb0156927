//! Showing and replacing a cluster's policy.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use troika_api::Action;
use troika_attest::policy;

use super::read_policy;
use crate::admin_client::{Sighting, is_final};
use crate::commands::remark;
use crate::setting::Setting;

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

pub async fn show(setting: &Setting<'_>) -> anyhow::Result<()> {
    let (sightings, _) = sort(setting.steward()?.survey().await)?;
    let orders = sightings.iter().map(|one| &one.cluster.statutes.policy);
    let latest = orders.max_by_key(|order| order.serial).context("no node answers")?;
    for behind in sightings.iter().filter(|one| one.cluster.statutes.policy.serial < latest.serial)
    {
        remark(format_args!("Node {} still has an earlier policy.", behind.node.node));
    }
    setting.show(&latest.value, toml::to_string(&latest.value)?.trim_end())
}

pub async fn set(setting: &Setting<'_>, arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { file, key, force, without_quorum } = arguments;
    let (mut steward, policy) = (setting.steward_with(key.as_deref())?, read_policy(&file)?);
    let (mut sightings, mut doubts) = sort(steward.survey().await)?;
    for Sighting { node: status, .. } in &sightings {
        policy::validate(&policy, status.mode)?;
        let checked = policy::check(&policy, &status.attestation.makeup);
        doubts.extend(
            checked.err().map(|why| format!("node {} would be refused: {why}", status.node)),
        );
    }
    ensure!(
        doubts.is_empty() || force,
        "{}; --force sets the policy all the same",
        doubts.join("; ")
    );

    let action = Action::SetPolicy { policy: policy.clone(), without_quorum };
    match without_quorum {
        true => drop(steward.proclaim(&mut sightings, action).await?),
        false => drop(steward.order(action).await?),
    }
    setting.show(&policy, "The policy is set. It applies to every node that starts from now on.")
}

/// Those that answer, and what is wrong with the others.
fn sort(survey: Vec<anyhow::Result<Sighting>>) -> anyhow::Result<(Vec<Sighting>, Vec<String>)> {
    let (mut sightings, mut failures) = (Vec::new(), Vec::new());
    for outcome in survey {
        match outcome {
            Ok(sighting) => sightings.push(sighting),
            Err(error) if is_final(&error) => return Err(error),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    ensure!(!sightings.is_empty(), "no node answers: {}", failures.join("; "));
    Ok((sightings, failures))
}
