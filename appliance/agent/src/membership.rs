//! Verifies a node's claim to be a member of a cluster, for the console and the `troika` command.

use troika_api::{Blob, ConfigHistory, Evidence, PublicKey};
use troika_wire::Digest;

/// What the operator knows about the cluster, usually from cluster.json.
pub struct ExpectedCluster {
    pub cluster: Digest,
    pub term: u64,
    pub nodes: Vec<PublicKey>,
}

/// Any node can claim a cluster's id, so its configuration history must prove the membership.
/// Returns the cluster's id, or the reason for rejecting the node.
pub fn verify_membership(
    Evidence { identity, .. }: &Evidence,
    claimed: Option<Digest>,
    history: Option<&Blob>,
    expected: Option<&ExpectedCluster>,
) -> Result<Digest, &'static str> {
    let history = ConfigHistory::decode_verified(history).filter(|history| {
        Some(history.cluster()) == claimed
            && history.genesis.mode == identity.mode
            && history.term().nodes.contains(&identity.node_key)
    });
    let history = history.ok_or("it cannot show that it is a member of its cluster")?;
    match expected {
        Some(it) if it.cluster != history.cluster() => Err("it is a member of another cluster"),
        // The history is self-verifying, but a removed node could present a truncated one.
        Some(it) if history.term().number < it.term && !it.nodes.contains(&identity.node_key) => {
            Err("it has been removed from the cluster")
        }
        _ => Ok(history.cluster()),
    }
}
