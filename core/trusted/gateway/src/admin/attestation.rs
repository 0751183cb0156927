//! Serves the node's attestation evidence.

use hyper::StatusCode;

use crate::context::RequestContext;
use crate::problem::Problem;
use crate::response::{self, HttpResponse};

pub fn evidence(context: &RequestContext<'_>) -> Result<HttpResponse, Problem> {
    let follower = &context.node.poller;
    let imported_key = follower.certificates.key_of(&context.target.host);
    let evidence = follower.keystore.lock().site_evidence(imported_key.as_deref());
    response::json(StatusCode::OK, &evidence.map_err(|_| Problem::UNEXPECTED)?)
}
