//! Appraises a node's evidence for the console, with the same code that nodes use to verify each
//! other.

use std::time::SystemTime;

use hyper::body::Incoming;
use troika_api::{
    Appraisal, AppraisalRequest, ConfigHistory, MembershipState, NodeInfo, PublicKey,
};
use troika_attest::{EvidenceVerifier, is_self_signed, policy};
use troika_wire::Digest;

use super::http::{self, HttpError};

pub const CANDIDATE_BYTES_MAX: usize = 4 * 1024 * 1024;

/// The cluster that cluster.json describes. A member of any other cluster counts as a forgery.
pub struct ExpectedCluster {
    pub cluster: Digest,
    pub term: u64,
    pub nodes: Vec<PublicKey>,
}

pub async fn appraise(
    body: Incoming,
    verifier: &EvidenceVerifier,
    expected: Option<&ExpectedCluster>,
) -> Result<Appraisal, HttpError> {
    let AppraisalRequest { node, policy } = http::read(body, CANDIDATE_BYTES_MAX).await?;
    let claims = verifier.verify_evidence(&node.evidence, SystemTime::now());
    let refusal = match &claims {
        Ok(claims) => policy::check(&policy, claims).err().map(|why| why.to_string()),
        Err(why) => Some(why.to_string()),
    };
    let forgery = detect_forgery(&node, expected).map(str::to_owned);
    Ok(Appraisal { forgery, makeup: claims.ok(), refusal, is_by_operator: false })
}

pub fn detect_forgery(node: &NodeInfo, expected: Option<&ExpectedCluster>) -> Option<&'static str> {
    if !is_self_signed(&node.evidence) {
        return Some("its evidence is not signed by its node key");
    }
    if node.standing != MembershipState::Member {
        return None;
    }
    let identity = &node.evidence.identity;
    let history = node.lineage.as_ref().and_then(|blob| blob.decode::<ConfigHistory>().ok());
    let history = history.filter(|history| {
        history.verify().is_some()
            && Some(history.cluster()) == node.cluster
            && history.genesis.mode == identity.mode
            && history.term().nodes.contains(&identity.node_key)
    });
    let Some(history) = history else {
        return Some("it cannot show that it is a member of its cluster");
    };
    let ExpectedCluster { cluster, term, nodes } = expected?;
    if history.cluster() != *cluster {
        return Some("it is a member of another cluster");
    }
    // The history is self-verifying, but a removed node could present a truncated one.
    let is_current = nodes.contains(&identity.node_key) || history.term().number >= *term;
    (!is_current).then_some("it has been removed from the cluster")
}
