//! etcd's plain HTTP routes: its version, and its health checks. They need no token.

use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE};
use hyper::http::request::Parts;
use serde_json::json;
use troika_operations::Response;
use troika_operations::kv::{KvOperation, KvOutcome, KvResponse, KvSummary};

use super::cluster::{CLUSTER_VERSION, VERSION, is_full};
use super::error::EtcdError;
use crate::http::{HttpResponse, Problem, Result, response};
use crate::node::{Node, status};

const READ_CHECK: &str = "linearizable_read";

#[derive(Clone, Copy)]
pub enum Probe {
    Version,
    Health,
    /// Succeeds while the node answers at all. A restart would not bring back a quorum.
    Live,
    Ready,
}

impl Probe {
    pub fn at(path: &str) -> Option<Self> {
        match path {
            "/version" => Some(Self::Version),
            "/health" => Some(Self::Health),
            "/livez" => Some(Self::Live),
            "/readyz" => Some(Self::Ready),
            _ => None,
        }
    }

    pub async fn respond(self, node: &Node, head: &Parts) -> HttpResponse {
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let has = |name: &str, value: &str| query.clone().any(|it| it.0 == name && it.1 == value);
        let is_verbose = query.clone().any(|(name, _)| name == "verbose");
        let json = |status, value: serde_json::Value| {
            response::with(
                response::whole(status, value.to_string()),
                CONTENT_TYPE,
                "application/json",
            )
        };
        let response = match self {
            Self::Version => json(
                StatusCode::OK,
                json!({ "etcdserver": VERSION, "etcdcluster": CLUSTER_VERSION }),
            ),
            Self::Health if has("serializable", "true") => {
                json(StatusCode::OK, json!({ "health": "true", "reason": "" }))
            }
            Self::Health => {
                let reason = match summarize(node).await {
                    Ok(summary) if is_full(&summary) && !has("exclude", "NOSPACE") => {
                        "ALARM NOSPACE".to_owned()
                    }
                    Ok(_) => String::new(),
                    Err(problem) => status::with_condition(&problem.1, node),
                };
                let status = if reason.is_empty() {
                    StatusCode::OK
                } else {
                    StatusCode::SERVICE_UNAVAILABLE
                };
                json(status, json!({ "health": reason.is_empty().to_string(), "reason": reason }))
            }
            Self::Ready if !has("exclude", READ_CHECK) => match summarize(node).await {
                Ok(_) if is_verbose => {
                    response::text(StatusCode::OK, &format!("[+]{READ_CHECK} ok\nok"))
                }
                Ok(_) => response::text(StatusCode::OK, "ok"),
                Err(Problem(_, why)) => {
                    let why = status::with_condition(&why, node);
                    Problem(
                        StatusCode::SERVICE_UNAVAILABLE,
                        format!("[-]{READ_CHECK} failed: {why}").into(),
                    )
                    .into()
                }
            },
            Self::Live | Self::Ready => response::text(StatusCode::OK, "ok"),
        };
        response::with(response, CACHE_CONTROL, "no-store")
    }
}

/// Fails unless keys can be read. It does not go through a `Caller`, which would charge the client's
/// memory to the owner.
async fn summarize(node: &Node) -> Result<KvSummary> {
    node.config.check_data_ready()?;
    let order = async |operation| match node.client.order(Some(node.owner), operation).await? {
        Response::Kv(KvResponse { outcome, .. }) => Ok(outcome.map_err(EtcdError::from)?),
        _ => Err(Problem::UNEXPECTED),
    };
    match tokio::try_join!(order(KvOperation::Summarize), order(KvOperation::Run(Vec::new())))? {
        (KvOutcome::Summary(summary), _) => Ok(summary),
        _ => Err(Problem::UNEXPECTED),
    }
}
