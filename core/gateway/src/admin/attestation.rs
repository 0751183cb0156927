//! The node's evidence, and the cluster's policy.

use hyper::StatusCode;
use troika_api::SignedCommand;
use troika_wire::codec::encode;
use troika_wire::site::{Administration, StoredPolicy};

use super::administer;
use crate::problem::Problem;
use crate::response::{self, Response};
use crate::visit::Visit;

pub fn evidence(visit: &Visit<'_>) -> Result<Response, Problem> {
    let follower = &visit.node.follower;
    let imported_key = follower.certificates.key_of(&visit.target.host);
    let evidence = follower.keeper.vault().site_evidence(imported_key.as_deref());
    response::json(StatusCode::OK, &evidence.map_err(|_| Problem::UNEXPECTED)?)
}

/// It holds once the vote has brought it back, here as at every other node.
pub async fn set_policy(visit: &Visit<'_>, signed: SignedCommand) -> Result<Response, Problem> {
    let checked =
        visit.node.follower.keeper.vault().check_policy(&signed).map(|order| order.serial);
    let serial = checked.map_err(|error| {
        Problem(StatusCode::FORBIDDEN, format!("The policy is refused: {error}.").into())
    })?;
    let stored = StoredPolicy { serial, signed_order: encode(&signed).into() };
    administer(visit, Administration::SetPolicy(stored)).await.map(|_| response::written(false))
}
