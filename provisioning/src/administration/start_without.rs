//! `troika cluster start-without`: a forced cold start without some nodes. The remaining nodes
//! first agree on a state. The signed command then names that state, so it cannot start any other.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep};
use troika_api::{AdminAction, RISK};
use troika_wire::health::StartProposal;
use troika_wire::{Digest, NodeId};

use crate::{AdminClient, CliContext, MemberStatus, is_rejected};

const TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(200);

pub async fn run(context: &CliContext, absent: &[u8], state_hash: Option<Digest>) -> Result<()> {
    let (mut admin, deadline) = (context.admin_client()?, Instant::now() + TIMEOUT);
    let mut absent: Vec<_> = absent.iter().copied().map(NodeId).collect();
    absent.sort();
    absent.dedup();
    let action = |state_hash| AdminAction::StartWithout {
        absent: absent.clone(),
        state_hash,
        risk: RISK.to_owned(),
    };

    let mut present = poll_present(&mut admin, &absent).await?;
    let proposal = loop {
        let first = present.first().and_then(|one| one.node.proposal);
        if let Some(proposal) =
            first.filter(|_| present.iter().all(|one| one.node.proposal == first))
        {
            break proposal;
        }
        ensure!(
            Instant::now() < deadline,
            "the other nodes do not agree on a state; `troika events` may say why"
        );
        // A node that still votes restarts on this command, and then needs to receive it again.
        match admin.broadcast(&mut present, action(None)).await {
            Err(error) if is_rejected(&error) => return Err(error),
            _ => sleep(PAUSE).await,
        }
        present = poll_present(&mut admin, &absent).await.unwrap_or_default();
    };

    let StartProposal { state_hash: proposed, order: batch } = proposal;
    let hash = hex::encode(proposed.0);
    let value = |started| json!({ "started": started, "state_hash": proposed, "order": batch, "risk": RISK });
    let Some(state_hash) = state_hash else {
        let words = format!(
            "The other nodes have stopped, and agree on the state after batch {batch}.\n{RISK}\nTo accept that and start, run this again with --state-hash {hash}"
        );
        return context.show(&value(false), words);
    };
    ensure!(state_hash == proposed, "the nodes now agree on another state, {hash}");
    admin.broadcast(&mut present, action(Some(state_hash))).await?;
    admin.await_quorum().await?;
    context.show(
        &value(true),
        "The cluster serves. Bring the absent nodes back, or use `troika cluster replace`.",
    )
}

async fn poll_present(admin: &mut AdminClient, absent: &[NodeId]) -> Result<Vec<MemberStatus>> {
    let (survey, mut present) = (admin.poll_nodes().await, Vec::new());
    if let Some(unknown) = absent.iter().find(|node| node.index() >= survey.len()) {
        bail!("there is no node {unknown}");
    }
    for (id, seen) in (0..).map(NodeId).zip(survey).filter(|(id, _)| !absent.contains(id)) {
        present.push(seen.map_err(|error| error.context(format!("node {id} must take part")))?);
    }
    ensure!(!present.is_empty(), "at least one node must take part");
    Ok(present)
}
