//! The signed order for a cold start without some nodes. The others first agree on a state, and the
//! order then names it, so it can start nothing else.

use std::time::Duration;

use anyhow::{bail, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep};
use troika_api::{Action, RISK};
use troika_wire::health::Proposal;
use troika_wire::{Digest, NodeId};

use crate::admin_client::{AdminClient, Sighting, is_final};
use crate::setting::Setting;

const TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(200);

pub async fn run(
    setting: &Setting<'_>,
    absent: &[u8],
    state_hash: Option<Digest>,
) -> anyhow::Result<()> {
    let (mut steward, deadline) = (setting.steward()?, Instant::now() + TIMEOUT);
    let mut absent: Vec<_> = absent.iter().copied().map(NodeId).collect();
    absent.sort();
    absent.dedup();
    let order = |state_hash| Action::StartWithout {
        absent: absent.clone(),
        state_hash,
        risk: RISK.to_owned(),
    };

    let mut present = gather(&mut steward, &absent).await?;
    let proposal = loop {
        let first = present.first().and_then(|one| one.node.proposal);
        if let Some(proposal) =
            first.filter(|_| present.iter().all(|one| one.node.proposal == first))
        {
            break proposal;
        }
        ensure!(
            Instant::now() < deadline,
            "the other nodes agree on no state; `troika events` may say why"
        );
        // A node that still votes starts again on hearing it, and must then be told once more.
        match steward.proclaim(&mut present, order(None)).await {
            Err(error) if is_final(&error) => return Err(error),
            _ => sleep(PAUSE).await,
        }
        present = gather(&mut steward, &absent).await.unwrap_or_default();
    };

    let Proposal { state_hash: proposed, order: batch } = proposal;
    let hash = hex::encode(proposed.0);
    let value = |started| json!({ "started": started, "state_hash": proposed, "order": batch, "risk": RISK });
    let Some(state_hash) = state_hash else {
        let words = format!(
            "The other nodes have stopped, and agree on the state after batch {batch}.\n{RISK}\nTo accept that and start, run this again with --state-hash {hash}"
        );
        return setting.show(&value(false), words);
    };
    ensure!(state_hash == proposed, "the nodes now agree on another state, {hash}");
    steward.proclaim(&mut present, order(Some(state_hash))).await?;
    steward.await_quorum().await?;
    setting.show(
        &value(true),
        "The cluster serves. Bring the absent nodes back, or use `troika cluster replace`.",
    )
}

async fn gather(steward: &mut AdminClient, absent: &[NodeId]) -> anyhow::Result<Vec<Sighting>> {
    let (survey, mut present) = (steward.survey().await, Vec::new());
    if let Some(stranger) = absent.iter().find(|node| node.index() >= survey.len()) {
        bail!("there is no node {stranger}");
    }
    for (id, seen) in (0..).map(NodeId).zip(survey).filter(|(id, _)| !absent.contains(id)) {
        present.push(seen.map_err(|error| error.context(format!("node {id} must take part")))?);
    }
    ensure!(!present.is_empty(), "some nodes must take part");
    Ok(present)
}
