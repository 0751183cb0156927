//! `troika audit` and `troika events`.

use anyhow::{bail, ensure};
use clap::Args;
use futures_util::future::join_all;
use serde::Serialize;
use troika_api::{Action, AuditEntry, AuditOutcome, CommandResult, Event};

use super::table;
use crate::agent::Agent;
use crate::commands::remark;
use crate::setting::Setting;
use crate::{ClusterFile, NodeEntry};

#[derive(Args)]
pub struct Arguments {
    /// How many to show, the latest last
    #[arg(long, value_name = "N", default_value_t = 50)]
    last: usize,
}

#[derive(Serialize)]
struct Seen {
    node: u8,
    #[serde(flatten)]
    event: Event,
}

pub async fn audit(setting: &Setting<'_>, Arguments { last }: Arguments) -> anyhow::Result<()> {
    let mut steward = setting.steward()?;
    let (mut agent, mut entries) = (steward.consult().await?.agent, Vec::<AuditEntry>::new());
    while entries.len() < last {
        let before = entries.last().map(|entry| entry.number);
        match agent.send(&steward.sign(0, Action::Audit { before })?).await? {
            CommandResult::Audit(page) if page.is_empty() => break,
            CommandResult::Audit(page) => entries.extend(page),
            _ => bail!("the node gives no audit log"),
        }
    }
    entries.truncate(last);
    entries.reverse();
    let row = |one: &AuditEntry| {
        let outcome = match one.outcome {
            AuditOutcome::Done => "done",
            AuditOutcome::Refused => "refused",
            AuditOutcome::Unknown => "not recorded",
        };
        let reason =
            one.reason.as_ref().map(|why| format!(": {}", why.replace(char::is_control, " ")));
        let what = one.what.clone() + &reason.unwrap_or_default();
        vec![one.number.to_string(), one.time.clone(), one.by.clone(), outcome.to_owned(), what]
    };
    setting.show(&entries, table(&entries.iter().map(row).collect::<Vec<_>>()))
}

pub async fn events(setting: &Setting<'_>, Arguments { last }: Arguments) -> anyhow::Result<()> {
    let nodes = ClusterFile::load(&setting.flags.cluster)?.nodes;
    let ask = async |node: &NodeEntry| Agent::reach(&node.console).await?.events().await;
    let (mut all, mut has_answer) = (Vec::new(), false);
    for (node, events) in (0..).zip(join_all(nodes.iter().map(ask)).await) {
        has_answer |= events.is_ok();
        let events = events.inspect_err(|error| remark(format_args!("node {node}: {error:#}")));
        all.extend(events.into_iter().flatten().map(|event| Seen { node, event }));
    }
    ensure!(has_answer, "no node answers");
    all.sort_by(|a, b| a.event.time.cmp(&b.event.time));
    all.drain(..all.len().saturating_sub(last));
    let row = |Seen { node, event }: &Seen| {
        vec![event.time.clone(), format!("node {node}"), event.happening.to_string()]
    };
    setting.show(&all, table(&all.iter().map(row).collect::<Vec<_>>()))
}
