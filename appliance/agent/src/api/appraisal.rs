//! Appraises a node's evidence for the console, with the same code that nodes use to verify each
//! other.

use std::time::SystemTime;

use hyper::body::Incoming;
use troika_api::{Appraisal, AppraisalRequest, MembershipState, NodeInfo};
use troika_attest::{EvidenceVerifier, is_self_signed, policy};

use super::http::{self, HttpError};
use crate::membership::{ExpectedCluster, verify_membership};

/// The limit for a node's description.
pub const BYTES_MAX: usize = 4 * 1024 * 1024;

pub async fn appraise(
    body: Incoming,
    verifier: &EvidenceVerifier,
    expected: Option<&ExpectedCluster>,
) -> Result<Appraisal, HttpError> {
    let AppraisalRequest { node, policy } = http::read(body, BYTES_MAX).await?;
    let claims = verifier.verify_evidence(&node.evidence, SystemTime::now());
    let refusal = match &claims {
        Ok(claims) => policy::check(&policy, claims).err().map(|why| why.to_string()),
        Err(why) => Some(why.to_string()),
    };
    let forgery = detect_forgery(&node, expected).map(str::to_owned);
    Ok(Appraisal { forgery, claims: claims.ok(), refusal, is_by_operator: false })
}

pub fn detect_forgery(node: &NodeInfo, expected: Option<&ExpectedCluster>) -> Option<&'static str> {
    if !is_self_signed(&node.evidence) {
        return Some("its evidence is not signed by its node key");
    }
    if node.membership != MembershipState::Member {
        return None;
    }
    verify_membership(&node.evidence, node.cluster, node.history.as_ref(), expected).err()
}
