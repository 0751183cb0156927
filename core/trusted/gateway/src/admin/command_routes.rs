//! The routes that map to a site command.

use hyper::StatusCode;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use troika_api::site::{NewDraft, NewToken};
use troika_api::{AppCommand, DraftUpload, SiteCommand, SiteCommandResult};
use troika_operations::ServiceError;
use troika_operations::app::CODE_BYTES_MAX;
use troika_operations::site::FolderId;

use crate::adapters::Adapters;
use crate::admin::commands::{self, CommandSender};
use crate::http::{HttpResponse, Problem, Result, response};
use crate::request::{RequestContext, body};

const JSON_KIB_MAX: usize = 256;
/// JSON escaping can double the size of the code.
const APP_KIB_MAX: usize = 2 * CODE_BYTES_MAX / 1024 + JSON_KIB_MAX;

/// The caller has checked that the route allows the method.
pub async fn route(
    adapters: &Adapters,
    context: &RequestContext<'_>,
    method: &str,
    names: &[&str],
    body: &mut Incoming,
) -> Result<HttpResponse> {
    let site = if let ["site", ..] = names { context.site().await? } else { "" };
    let command = match (method, names) {
        (_, ["site", rest @ ..]) => release_command(context, site.to_owned(), rest, body).await?,
        (_, ["settings"]) => SiteCommand::ChangeSettings(json(context, body).await?),
        ("POST", ["apps"]) => {
            SiteCommand::Apps(body::parse_json(&body::read_all(context, body, APP_KIB_MAX).await?)?)
        }
        (_, ["apps"]) => SiteCommand::Apps(AppCommand::List),
        ("POST", ["tokens"]) => SiteCommand::CreateToken(json(context, body).await?),
        (_, ["tokens"]) => SiteCommand::ListTokens,
        (_, ["tokens", name]) => SiteCommand::RevokeToken((*name).to_owned()),
        (_, ["certificates"]) => SiteCommand::CreateCertificate(json(context, body).await?),
        (_, &["certificates", name]) => {
            SiteCommand::RenewCertificate { name: name.into(), source: json(context, body).await? }
        }
        ("PUT", &["hosts", name]) => {
            SiteCommand::AddHost { name: name.into(), certificate: json(context, body).await? }
        }
        (_, ["hosts", name]) => SiteCommand::RemoveHost((*name).to_owned()),
        _ => return Err(ServiceError::NotFound.into()),
    };
    // A retry generates a different token, so the first attempt's reply must not be reused.
    let idempotency_key = match command {
        SiteCommand::CreateToken(_)
        | SiteCommand::CreateCertificate(_)
        | SiteCommand::RenewCertificate { .. } => None,
        _ => context.idempotency_key_for_site(site, &command)?,
    };
    let caller = context.caller.clone();
    let sender = CommandSender { adapters, caller, idempotency_key, signer: None };
    match commands::run(&sender, command).await? {
        SiteCommandResult::Done => Ok(response::written(false)),
        SiteCommandResult::Created => Ok(response::written(true)),
        SiteCommandResult::Settings(settings) => response::json(StatusCode::OK, &settings),
        SiteCommandResult::Apps(apps) => response::json(StatusCode::OK, &apps),
        SiteCommandResult::Tokens(tokens) => response::json(StatusCode::OK, &tokens),
        SiteCommandResult::Token(token) => response::json(StatusCode::CREATED, &NewToken { token }),
        SiteCommandResult::Certificate(issued) => response::json(StatusCode::CREATED, &issued),
        SiteCommandResult::Draft(draft) => response::json(StatusCode::CREATED, &NewDraft { draft }),
        SiteCommandResult::Missing(paths) => response::json(StatusCode::OK, &paths),
        _ => Err(Problem::UNEXPECTED),
    }
}

async fn release_command(
    context: &RequestContext<'_>,
    host: String,
    names: &[&str],
    body: &mut Incoming,
) -> Result<SiteCommand> {
    let (mut make_public, mut to) = (Vec::new(), None);
    let query = context.head.uri.query().unwrap_or_default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "make_public" => make_public.push(value.into_owned()),
            "to" if names == ["rollback"] => to = Some(release_number(&value)?),
            _ => return Err(Problem::bad_request(format!("This route takes no {name:?}."))),
        }
    }
    Ok(match (names, context.target.draft) {
        (["drafts"], _) => SiteCommand::BeginDraft { host },
        (["rollback"], _) => SiteCommand::RollBack { host, to, make_public },
        (["releases", release], _) => {
            SiteCommand::DeleteRelease { host, release: release_number(release)? }
        }
        (["rules"], None) => {
            SiteCommand::SetRules { host, rules: json(context, body).await?, make_public }
        }
        (_, None) => return Err(ServiceError::NoSuchDraft.into()),
        (["rules"], Some(draft)) => {
            let upload = DraftUpload::Rules(json(context, body).await?);
            SiteCommand::Fill { host, draft, filling: upload }
        }
        (["keep"], Some(draft)) => {
            let upload = DraftUpload::Keep(json(context, body).await?);
            SiteCommand::Fill { host, draft, filling: upload }
        }
        (_, Some(draft)) => SiteCommand::Publish { host, draft, make_public },
    })
}

fn release_number(text: &str) -> Result<FolderId> {
    text.parse().or(Err(Problem::bad_request("A release is named by its number.")))
}

async fn json<T: DeserializeOwned>(context: &RequestContext<'_>, body: &mut Incoming) -> Result<T> {
    body::parse_json(&body::read_all(context, body, JSON_KIB_MAX).await?)
}
