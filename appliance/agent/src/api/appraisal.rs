//! Reads a node's evidence for a console, with the code that the nodes judge each other by.

use std::time::SystemTime;

use hyper::body::Incoming;
use troika_api::{Appraisal, Candidate, Lineage, NodeInfo, Standing};
use troika_attest::{Verifier, is_self_signed, policy};
use troika_wire::Digest;

use super::http::{self, Refusal};

const CANDIDATE_BYTES_MAX: usize = 4 * 1024 * 1024;

/// With `cluster`, a member of any other is a forgery.
pub async fn appraise(
    body: Incoming,
    verifier: &Verifier,
    cluster: Option<Digest>,
) -> Result<Appraisal, Refusal> {
    let Candidate { node, policy } = http::read(body, CANDIDATE_BYTES_MAX).await?;
    let makeup = verifier.read(&node.evidence, SystemTime::now());
    let refusal = match &makeup {
        Ok(makeup) => policy::check(&policy, makeup).err().map(|why| why.to_string()),
        Err(why) => Some(why.to_string()),
    };
    let forgery = forgery(&node, cluster).map(str::to_owned);
    Ok(Appraisal { forgery, makeup: makeup.ok(), refusal, is_by_operator: false })
}

fn forgery(node: &NodeInfo, expected: Option<Digest>) -> Option<&'static str> {
    if !is_self_signed(&node.evidence) {
        return Some("its evidence is not signed by its node key");
    }
    if node.standing != Standing::Member {
        return None;
    }
    let identity = &node.evidence.identity;
    let lineage = node.lineage.as_ref().and_then(|blob| blob.decode::<Lineage>().ok());
    let is_member = lineage.is_some_and(|lineage| {
        lineage.verify().is_some()
            && Some(lineage.cluster()) == node.cluster
            && lineage.charter.mode == identity.mode
            && lineage.term().nodes.contains(&identity.node_key)
    });
    if !is_member {
        return Some("it cannot show that it is a member of its cluster");
    }
    expected.filter(|id| Some(*id) != node.cluster).map(|_| "it is a member of another cluster")
}
