//! The routes that stand for a command to the sites.

use hyper::StatusCode;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use troika_api::site::{NewDraft, NewToken};
use troika_api::{AppCommand, DraftUpload, SiteCommand, SiteOutcome};
use troika_operations::app::CODE_BYTES_MAX;
use troika_operations::site::{FolderId, Refusal};

use crate::body;
use crate::commands::{self, Sender};
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::response::{self, Response};

const JSON_KIB_MAX: usize = 256;
/// Escaping can double the code.
const APP_KIB_MAX: usize = 2 * CODE_BYTES_MAX / 1024 + JSON_KIB_MAX;

/// The method is one that the route allows.
pub async fn route(
    visit: &RequestContext<'_>,
    method: &str,
    names: &[&str],
    body: &mut Incoming,
) -> Result<Response, Problem> {
    let site = if let ["site", ..] = names { visit.site().await? } else { "" };
    let command = match (method, names) {
        (_, ["site", rest @ ..]) => release_command(visit, site.to_owned(), rest, body).await?,
        (_, ["settings"]) => SiteCommand::ChangeSettings(json(visit, body).await?),
        ("POST", ["apps"]) => {
            SiteCommand::Apps(body::parse_json(&body::whole(visit, body, APP_KIB_MAX).await?)?)
        }
        (_, ["apps"]) => SiteCommand::Apps(AppCommand::List),
        ("POST", ["tokens"]) => SiteCommand::CreateToken(json(visit, body).await?),
        (_, ["tokens"]) => SiteCommand::ListTokens,
        (_, ["tokens", name]) => SiteCommand::RevokeToken((*name).to_owned()),
        ("PUT", ["hosts", name]) => {
            SiteCommand::AddHost { name: (*name).to_owned(), certificate: json(visit, body).await? }
        }
        (_, ["hosts", name]) => SiteCommand::RemoveHost((*name).to_owned()),
        _ => return Err(Refusal::NotFound.into()),
    };
    // A retry draws another token, which the first attempt's answer would say nothing about.
    let once = match command {
        SiteCommand::CreateToken(_) => None,
        _ => visit.once_at(site, &command)?,
    };
    let sender = Sender { node: visit.node, credential: visit.credential, once, signer: None };
    match commands::run(&sender, command).await? {
        SiteOutcome::Done => Ok(response::written(false)),
        SiteOutcome::Created => Ok(response::written(true)),
        SiteOutcome::Settings(settings) => response::json(StatusCode::OK, &settings),
        SiteOutcome::Apps(apps) => response::json(StatusCode::OK, &apps),
        SiteOutcome::Tokens(tokens) => response::json(StatusCode::OK, &tokens),
        SiteOutcome::Token(token) => response::json(StatusCode::CREATED, &NewToken { token }),
        SiteOutcome::Draft(draft) => response::json(StatusCode::CREATED, &NewDraft { draft }),
        SiteOutcome::Missing(paths) => response::json(StatusCode::OK, &paths),
        _ => Err(Problem::UNEXPECTED),
    }
}

async fn release_command(
    visit: &RequestContext<'_>,
    host: String,
    names: &[&str],
    body: &mut Incoming,
) -> Result<SiteCommand, Problem> {
    let (mut make_public, mut to) = (Vec::new(), None);
    let query = visit.head.uri.query().unwrap_or_default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "make_public" => make_public.push(value.into_owned()),
            "to" if names == ["rollback"] => to = Some(release_number(&value)?),
            _ => return Err(Problem::bad_request(format!("This route takes no {name:?}."))),
        }
    }
    Ok(match (names, visit.target.draft) {
        (["drafts"], _) => SiteCommand::BeginDraft { host },
        (["rollback"], _) => SiteCommand::RollBack { host, to, make_public },
        (["releases", release], _) => {
            SiteCommand::DeleteRelease { host, release: release_number(release)? }
        }
        (["rules"], None) => {
            SiteCommand::SetRules { host, rules: json(visit, body).await?, make_public }
        }
        (_, None) => return Err(Refusal::NoSuchDraft.into()),
        (["rules"], Some(draft)) => {
            SiteCommand::Fill { host, draft, filling: DraftUpload::Rules(json(visit, body).await?) }
        }
        (["keep"], Some(draft)) => {
            SiteCommand::Fill { host, draft, filling: DraftUpload::Keep(json(visit, body).await?) }
        }
        (_, Some(draft)) => SiteCommand::Publish { host, draft, make_public },
    })
}

fn release_number(text: &str) -> Result<FolderId, Problem> {
    text.parse().or(Err(Problem::bad_request("A release is named by its number.")))
}

async fn json<T: DeserializeOwned>(
    visit: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<T, Problem> {
    body::parse_json(&body::whole(visit, body, JSON_KIB_MAX).await?)
}
