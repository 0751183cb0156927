//! `troika audit` and `troika events`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use futures_util::future::join_all;
use serde::Serialize;
use troika_api::{AdminAction, AuditEntry, AuditOutcome, CommandResult, NodeEvent};

use crate::{AgentClient, CliContext, ClusterFile, NodeEntry, print_note, table};

#[derive(Args)]
pub struct LastArgs {
    /// How many of the latest entries to show
    #[arg(long, value_name = "N", default_value_t = 50)]
    last: usize,
}

#[derive(Serialize)]
struct EventRow {
    node: u8,
    #[serde(flatten)]
    event: NodeEvent,
}

pub async fn audit(context: &CliContext, LastArgs { last }: LastArgs) -> Result<()> {
    let mut admin = context.admin_client()?;
    let mut entries = Vec::<AuditEntry>::new();
    while entries.len() < last {
        let before = entries.last().map(|entry| entry.number);
        match admin.read(AdminAction::Audit { before }).await? {
            CommandResult::Audit(page) if page.is_empty() => break,
            CommandResult::Audit(page) => entries.extend(page),
            _ => bail!("the node did not return the audit log"),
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
    context.show(&entries, table(entries.iter().map(row)))
}

pub async fn events(context: &CliContext, LastArgs { last }: LastArgs) -> Result<()> {
    let nodes = ClusterFile::load(&context.cluster)?.nodes;
    let fetch = async |node: &NodeEntry| AgentClient::connect(&node.console).await?.events().await;
    let (mut all, mut has_answer) = (Vec::new(), false);
    for (node, events) in (0..).zip(join_all(nodes.iter().map(fetch)).await) {
        has_answer |= events.is_ok();
        let events = events.inspect_err(|error| print_note(format_args!("node {node}: {error:#}")));
        all.extend(events.into_iter().flatten().map(|event| EventRow { node, event }));
    }
    ensure!(has_answer, "no node answers");
    all.sort_by(|a, b| a.event.time.cmp(&b.event.time));
    all.drain(..all.len().saturating_sub(last));
    let row = |EventRow { node, event }: &EventRow| {
        vec![event.time.clone(), format!("node {node}"), event.kind.to_string()]
    };
    context.show(&all, table(all.iter().map(row)))
}
