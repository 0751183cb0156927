//! Reads a node's evidence for a console, with the code that the nodes judge each other by.

use std::time::SystemTime;

use hyper::body::Incoming;
use troika_api::{Appraisal, Candidate, ConfigHistory, MembershipState, NodeInfo, PublicKey};
use troika_attest::{Verifier, is_self_signed, policy};
use troika_wire::Digest;

use super::http::{self, Refusal};

pub const CANDIDATE_BYTES_MAX: usize = 4 * 1024 * 1024;

/// What a cluster's file says. A member of any other cluster is a forgery.
pub struct Expected {
    pub cluster: Digest,
    pub term: u64,
    pub nodes: Vec<PublicKey>,
}

pub async fn appraise(
    body: Incoming,
    verifier: &Verifier,
    expected: Option<&Expected>,
) -> Result<Appraisal, Refusal> {
    let Candidate { node, policy } = http::read(body, CANDIDATE_BYTES_MAX).await?;
    let makeup = verifier.read(&node.evidence, SystemTime::now());
    let refusal = match &makeup {
        Ok(makeup) => policy::check(&policy, makeup).err().map(|why| why.to_string()),
        Err(why) => Some(why.to_string()),
    };
    let forgery = forgery(&node, expected).map(str::to_owned);
    Ok(Appraisal { forgery, makeup: makeup.ok(), refusal, is_by_operator: false })
}

pub fn forgery(node: &NodeInfo, expected: Option<&Expected>) -> Option<&'static str> {
    if !is_self_signed(&node.evidence) {
        return Some("its evidence is not signed by its node key");
    }
    if node.standing != MembershipState::Member {
        return None;
    }
    let identity = &node.evidence.identity;
    let lineage = node.lineage.as_ref().and_then(|blob| blob.decode::<ConfigHistory>().ok());
    let lineage = lineage.filter(|lineage| {
        lineage.verify().is_some()
            && Some(lineage.cluster()) == node.cluster
            && lineage.charter.mode == identity.mode
            && lineage.term().nodes.contains(&identity.node_key)
    });
    let Some(lineage) = lineage else {
        return Some("it cannot show that it is a member of its cluster");
    };
    let Expected { cluster, term, nodes } = expected?;
    if lineage.cluster() != *cluster {
        return Some("it is a member of another cluster");
    }
    // A lineage proves itself, but a removed node could show one that ends early.
    let is_current = nodes.contains(&identity.node_key) || lineage.term().number >= *term;
    (!is_current).then_some("it has been removed from the cluster")
}
