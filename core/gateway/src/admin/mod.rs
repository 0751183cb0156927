//! The routes below `/_troika/`.

mod attestation;
pub mod hosts;
pub mod releases;
pub mod settings;
pub mod tokens;

use hyper::body::Incoming;
use hyper::{StatusCode, header};
use serde::de::DeserializeOwned;
use troika_api::AppCommand;
use troika_wire::app::CODE_BYTES_MAX;
use troika_wire::site::{Administration, Answer, Operation, Refusal, Step};

use crate::problem::Problem;
use crate::response::{self, NOT_ALLOWED, Response};
use crate::visit::Visit;
use crate::{apps, body, status};

const JSON_KIB_MAX: usize = 256;
/// Escaping can double the code.
const APP_KIB_MAX: usize = 2 * CODE_BYTES_MAX / 1024 + JSON_KIB_MAX;

pub async fn route(visit: &Visit<'_>, body: &mut Incoming) -> Result<Response, Problem> {
    let (node, path) = (visit.node, visit.target.path.trim_end_matches('/'));
    let names: Vec<&str> = path.split('/').skip(2).collect();
    let allowed = match names[..] {
        ["ready" | "evidence" | "status" | "cache" | "access-log" | "hosts" | "site"] => {
            "GET, HEAD"
        }
        ["settings"] => "GET, HEAD, PATCH",
        ["tokens"] => "GET, HEAD, POST",
        ["apps"] => "GET, HEAD, POST",
        ["tokens", _] => "DELETE",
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
        ("PATCH", ["settings"]) => settings::change(visit, json(visit, body).await?).await,
        (_, ["settings"]) => {
            response::json(StatusCode::OK, &node.follower.refresh(&node.client).await?.settings)
        }
        ("POST", ["apps"]) => manage_apps(visit, json_up_to(APP_KIB_MAX, visit, body).await?).await,
        (_, ["apps"]) => manage_apps(visit, AppCommand::List).await,
        ("POST", ["tokens"]) => tokens::create(visit, json(visit, body).await?).await,
        (_, ["tokens"]) => tokens::list(visit).await,
        (_, ["tokens", name]) => tokens::revoke(visit, name).await,
        (_, ["hosts"]) => response::json(StatusCode::OK, &hosts::list(node).await?),
        ("PUT", ["hosts", name]) => hosts::add(visit, name, json(visit, body).await?).await,
        (_, ["hosts", name]) => hosts::remove(visit, name).await,
        (_, ["site", "rules"]) => {
            releases::take_step(visit, releases::set_rules(json(visit, body).await?)?).await
        }
        (_, ["site", "keep"]) => {
            releases::take_step(visit, releases::keep(json(visit, body).await?)?).await
        }
        (_, ["site", "drafts"]) => releases::take_step(visit, Step::Begin).await,
        (_, ["site", "publish"]) => releases::take_step(visit, Step::Publish).await,
        (_, ["site", "rollback"]) => releases::take_step(visit, Step::RollBack).await,
        _ => releases::take_step(visit, Step::Describe).await,
    }
}

async fn authorize(visit: &Visit<'_>, names: &[&str]) -> Result<(), Problem> {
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
        _ => Err(Problem::new(StatusCode::UNAUTHORIZED, "This needs the owner's token.")),
    }
}

/// Only a voted reply shows that this node can serve.
async fn ready(visit: &Visit<'_>) -> Result<Response, Problem> {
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

async fn manage_apps(visit: &Visit<'_>, command: AppCommand) -> Result<Response, Problem> {
    let once = visit.once(&command)?;
    response::json(StatusCode::OK, &apps::management::obey(visit.node, command, once).await?)
}

async fn json<T: DeserializeOwned>(visit: &Visit<'_>, body: &mut Incoming) -> Result<T, Problem> {
    json_up_to(JSON_KIB_MAX, visit, body).await
}

async fn json_up_to<T: DeserializeOwned>(
    kib_max: usize,
    visit: &Visit<'_>,
    body: &mut Incoming,
) -> Result<T, Problem> {
    body::parse_json(&body::whole(visit, body, kib_max).await?)
}

/// This node follows a change of its configuration before it answers, and the others within a second.
async fn administer(visit: &Visit<'_>, order: Administration) -> Result<Answer, Problem> {
    let is_drawn_afresh =
        matches!(order, Administration::AddToken(..) | Administration::AddHost(..));
    let once = if is_drawn_afresh { None } else { visit.once(&order)? };
    let is_followed = matches!(
        order,
        Administration::AddHost(..)
            | Administration::RemoveHost(_)
            | Administration::ChangeSettings(_)
    );
    let answer = visit.order(&Operation::Administer(order), once).await?;
    if is_followed {
        visit.node.follower.refresh(&visit.node.client).await.ok();
    }
    Ok(answer)
}
