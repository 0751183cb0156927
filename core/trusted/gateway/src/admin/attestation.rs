//! Serves the node's attestation evidence.

use hyper::StatusCode;

use crate::http::problem::Problem;
use crate::http::response::{self, HttpResponse};
use crate::request::RequestContext;

pub fn evidence(context: &RequestContext<'_>) -> Result<HttpResponse, Problem> {
    let config = &context.node.config;
    let imported_key = config.certificates.key_of(&context.target.host);
    let evidence = config.keystore.lock().site_evidence(imported_key.as_deref());
    response::json(StatusCode::OK, &evidence.map_err(|_| Problem::UNEXPECTED)?)
}
