//! The routes below `/_troika/`.

mod attestation;
mod site_commands;

use hyper::body::Incoming;
use hyper::{StatusCode, header};
use troika_operations::app;
use troika_operations::site::{Answer, Operation, Refusal, Step, Target};

use crate::commands::hosts;
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::response::{self, NOT_ALLOWED, Response};
use crate::status;

pub async fn route(visit: &RequestContext<'_>, body: &mut Incoming) -> Result<Response, Problem> {
    let (node, path) = (visit.node, visit.target.path.trim_end_matches('/'));
    let names: Vec<&str> = path.split('/').skip(2).collect();
    let allowed = match names[..] {
        ["ready" | "evidence" | "status" | "cache" | "access-log" | "hosts" | "site"] => {
            "GET, HEAD"
        }
        ["settings"] => "GET, HEAD, PATCH",
        ["tokens" | "apps"] => "GET, HEAD, POST",
        ["tokens", _] | ["site", "releases", _] => "DELETE",
        ["hosts", _] => "PUT, DELETE",
        ["site", "rules"] => "PUT",
        ["site", "drafts" | "keep" | "publish" | "rollback"] => "POST",
        _ => return Err(Refusal::NotFound.into()),
    };
    let method = visit.head.method.as_str();
    if !allowed.split(", ").any(|one| one == method) {
        return Ok(response::with(NOT_ALLOWED.into(), header::ALLOW, allowed));
    }
    authorize(visit, &names).await?;
    match (method, &names[..]) {
        (_, ["ready"]) => ready(visit).await,
        (_, ["status"]) => response::json(StatusCode::OK, &status::of(node)?),
        (_, ["evidence"]) => attestation::evidence(visit),
        (_, ["cache"]) => response::json(StatusCode::OK, &node.cache_report()),
        (_, ["access-log"]) => {
            let after =
                visit.head.uri.query().and_then(|query| query.strip_prefix("after=")?.parse().ok());
            response::json(StatusCode::OK, &node.access_log.borrow().after(after.unwrap_or(0)))
        }
        ("GET" | "HEAD", ["settings"]) => {
            response::json(StatusCode::OK, &node.follower.refresh(&node.client).await?.settings)
        }
        (_, ["hosts"]) => response::json(StatusCode::OK, &hosts::list(node).await?),
        (_, ["site"]) => describe_site(visit).await,
        (method, names) => site_commands::route(visit, method, names, body).await,
    }
}

/// The replicas check a token's rights too. Asking first keeps strangers' bodies out of memory.
async fn authorize(visit: &RequestContext<'_>, names: &[&str]) -> Result<(), Problem> {
    if let ["ready" | "evidence"] = names {
        return Ok(());
    }
    visit.require_token()?;
    if names != ["status"] {
        visit.node.check_whole()?;
        visit.require_bearer()?;
    }
    match names {
        _ if visit.is_owner() => Ok(()),
        ["site"] => Ok(()),
        ["site", ..] => visit.require_writer().await,
        ["apps"] => visit.order(&Operation::App(app::Operation::List), None).await.map(drop),
        _ => Err(Problem::new(StatusCode::UNAUTHORIZED, "This needs the owner's token.")),
    }
}

/// Only a voted reply shows that this node can serve.
async fn ready(visit: &RequestContext<'_>) -> Result<Response, Problem> {
    let (client, follower) = (&visit.node.client, &visit.node.follower);
    let no_quorum =
        |_| Problem::unavailable("This node cannot get an answer from a quorum of replicas.");
    visit.node.check_whole()?;
    client.order(None, &Operation::Ping).await.map_err(no_quorum)?;
    if follower.settings.get().is_none() {
        follower.refresh(client).await.map_err(no_quorum)?;
    }
    Ok(response::text(StatusCode::OK, "ready"))
}

async fn describe_site(visit: &RequestContext<'_>) -> Result<Response, Problem> {
    let root = Target { host: visit.site().await?.to_owned(), ..visit.target.clone() };
    match visit.order(&Operation::Release(root, Step::Describe), None).await? {
        Answer::Site(summary) => response::json(StatusCode::OK, &summary),
        _ => Err(Problem::UNEXPECTED),
    }
}
