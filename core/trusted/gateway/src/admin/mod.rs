//! The routes below `/_troika/`.

mod command_routes;
pub mod commands;

use hyper::body::Incoming;
use hyper::{StatusCode, header};
use troika_operations::app::AppOperation;
use troika_operations::kv::{IMPORT_STEP_BYTES_MAX, KvOperation, KvOutcome};
use troika_operations::site::{ReleaseStep, SiteOperation, SiteTarget};
use troika_operations::{ClientOperation, Response, ServiceError};
use troika_wire::codec::encode;

use crate::adapters::Adapters;
use crate::admin::commands::hosts;
use crate::http::response::{self, NOT_ALLOWED};
use crate::http::{HttpResponse, Problem, Result};
use crate::node::status;
use crate::request::{RequestContext, body};

const ONLY_OWNER: &str = "This needs the owner's token.";

pub async fn route(
    adapters: &Adapters,
    context: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<HttpResponse> {
    let (node, path) = (context.node, context.target.path.trim_end_matches('/'));
    let names: Vec<&str> = path.split('/').skip(2).collect();
    let allowed = match names[..] {
        ["ready" | "evidence" | "status" | "cache" | "access-log" | "hosts" | "site"] => {
            "GET, HEAD"
        }
        ["settings"] => "GET, HEAD, PATCH",
        ["tokens" | "apps"] => "GET, HEAD, POST",
        ["certificates" | "etcd-import"] | ["certificates", _] => "POST",
        ["tokens", _] | ["site", "releases", _] => "DELETE",
        ["hosts", _] => "PUT, DELETE",
        ["site", "rules"] => "PUT",
        ["site", "drafts" | "keep" | "publish" | "rollback"] => "POST",
        _ => return Err(ServiceError::NotFound.into()),
    };
    let method = context.head.method.as_str();
    if !allowed.split(", ").any(|one| one == method) {
        return Ok(response::with(NOT_ALLOWED.into(), header::ALLOW, allowed));
    }
    authorize(context, &names).await?;
    match (method, &names[..]) {
        (_, ["ready"]) => ready(context).await,
        (_, ["status"]) => response::json(StatusCode::OK, &status::node_status(node)?),
        (_, ["evidence"]) => {
            let imported_key = node.config.certificates.key_of(&context.target.host);
            let evidence = node.config.keystore.lock().site_evidence(imported_key.as_deref());
            response::json(StatusCode::OK, &evidence.map_err(|_| Problem::UNEXPECTED)?)
        }
        (_, ["cache"]) => response::json(StatusCode::OK, &node.cache_report()),
        (_, ["access-log"]) => {
            let after = context.head.uri.query().and_then(|query| query.strip_prefix("after="));
            let after = after.and_then(|number| number.parse().ok()).unwrap_or(0);
            response::json(StatusCode::OK, &node.metrics.access_log.borrow().after(after))
        }
        ("GET" | "HEAD", ["settings"]) => {
            response::json(StatusCode::OK, &node.refresh_settings().await?.settings)
        }
        (_, ["hosts"]) => response::json(StatusCode::OK, &hosts::list(node).await?),
        (_, ["site"]) => describe_site(context).await,
        (_, ["etcd-import"]) => import_step(context, body).await,
        (method, names) => command_routes::route(adapters, context, method, names, body).await,
    }
}

/// The replicas also check a token's rights. Checking first avoids buffering unauthenticated
/// bodies.
async fn authorize(context: &RequestContext<'_>, names: &[&str]) -> Result<()> {
    if let ["ready" | "evidence"] = names {
        return Ok(());
    }
    context.require_token()?;
    if names != ["status"] {
        context.node.config.check_data_ready()?;
        context.require_bearer()?;
    }
    match names {
        _ if context.caller.is_owner() => Ok(()),
        ["site"] => Ok(()),
        ["site", ..] => context.require_writer().await,
        ["apps"] => context.order(AppOperation::List, None).await.map(drop),
        // The status is answered at once without a quorum, so its token is not looked up.
        ["status"] => Err(Problem::new(StatusCode::UNAUTHORIZED, ONLY_OWNER)),
        _ if context.caller.is_token_known().await? => {
            Err(Problem::new(StatusCode::FORBIDDEN, ONLY_OWNER))
        }
        _ => Err(Problem::new(StatusCode::UNAUTHORIZED, ONLY_OWNER)),
    }
}

/// Only a voted reply shows that this node can serve.
async fn ready(context: &RequestContext<'_>) -> Result<HttpResponse> {
    let node = context.node;
    let no_quorum =
        |_| Problem::unavailable("This node cannot get an answer from a quorum of replicas.");
    node.config.check_data_ready()?;
    node.client.order(None, ClientOperation::ping()).await.map_err(no_quorum)?;
    if node.config.settings.get().is_none() {
        node.refresh_settings().await.map_err(no_quorum)?;
    }
    Ok(response::text(StatusCode::OK, "ready"))
}

/// For `troika etcd import`. The step and its progress are in the replicas' encoding.
async fn import_step(context: &RequestContext<'_>, body: &mut Incoming) -> Result<HttpResponse> {
    let step = body::read_all(context, body, IMPORT_STEP_BYTES_MAX / 1024).await?;
    match context.caller.order_kv(KvOperation::Import(step)).await?.outcome {
        KvOutcome::Import(progress) => Ok(response::whole(StatusCode::OK, encode(&progress))),
        _ => Err(Problem::UNEXPECTED),
    }
}

async fn describe_site(context: &RequestContext<'_>) -> Result<HttpResponse> {
    let root = SiteTarget { host: context.site().await?.to_owned(), ..context.target.clone() };
    match context.order(SiteOperation::Release(root, ReleaseStep::Describe), None).await? {
        Response::Site(summary) => response::json(StatusCode::OK, &summary),
        _ => Err(Problem::UNEXPECTED),
    }
}
