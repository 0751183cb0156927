//! The node's evidence.

use hyper::StatusCode;

use crate::context::RequestContext;
use crate::problem::Problem;
use crate::response::{self, Response};

pub fn evidence(visit: &RequestContext<'_>) -> Result<Response, Problem> {
    let follower = &visit.node.follower;
    let imported_key = follower.certificates.key_of(&visit.target.host);
    let evidence = follower.keeper.vault().site_evidence(imported_key.as_deref());
    response::json(StatusCode::OK, &evidence.map_err(|_| Problem::UNEXPECTED)?)
}
