//! The commands that manage apps. They come with the owner's token, or signed by an administrator.

use std::rc::Rc;

use hyper::StatusCode;
use troika_api::{AppCommand, AppOutcome};
use troika_wire::app::{
    Answer, CODE_BYTES_MAX, Change, Code, MODULES_MAX, Operation, Place, Refusal,
};
use troika_wire::codec::encode;
use troika_wire::envelope::{Once, Request};
use troika_wire::site::{self, is_within};

use super::{payload, refresh};
use crate::problem::Problem;
use crate::visit::host_name;
use crate::{Standing, path};

const PLACE_BYTES_MAX: usize = 253;
const SECRET_NAME_BYTES_MAX: usize = 64;
const SECRET_BYTES_MAX: usize = 32 * 1024;

pub async fn obey(
    node: &Rc<Standing>,
    command: AppCommand,
    once: Option<Once>,
) -> Result<AppOutcome, Problem> {
    let _staged;
    let operation = match check(command)? {
        AppCommand::Logs { after, place } => {
            return Ok(AppOutcome::Logs(node.apps.log.borrow().after(after, place.as_ref())));
        }
        AppCommand::List => Operation::List,
        AppCommand::Deploy { place, code } => {
            let payload;
            (payload, _staged) =
                payload::stage(node, encode(&code).into()).await.map_err(explain)?;
            Operation::Change(place, Change::Deploy(payload))
        }
        AppCommand::RollBack { place } => Operation::Change(place, Change::RollBack),
        AppCommand::Remove { place, with_data } => {
            Operation::Change(place, Change::Remove { with_data })
        }
        AppCommand::SetSecret { place, name, value } => {
            Operation::Change(place, Change::SetSecret { name, value })
        }
    };
    let request = Request {
        once: once.map(Box::new),
        ..Request::new(Some(node.owner), encode(&site::Operation::App(operation)))
    };
    match node.client.ask(troika_troxy::Input::Request, request).await.answer.map_err(explain)? {
        site::Answer::App(Answer::Apps(apps)) => {
            refresh(node).await.ok();
            Ok(AppOutcome::Apps(apps))
        }
        site::Answer::App(Answer::Refused(refusal)) => Err(refusal.into()),
        _ => Err(Problem::UNEXPECTED),
    }
}

/// The words for the audit log. They have no code and no secret.
pub fn deed(command: &AppCommand) -> Result<Option<String>, Problem> {
    let app = |Place { host, at }: Place| format!("the app at {:?}", host + &at);
    Ok(Some(match check(command.clone())? {
        AppCommand::List | AppCommand::Logs { .. } => return Ok(None),
        AppCommand::Deploy { place, .. } => format!("ordered {} deployed", app(place)),
        AppCommand::RollBack { place } => format!("ordered {} rolled back", app(place)),
        AppCommand::Remove { place, .. } => format!("ordered {} removed", app(place)),
        AppCommand::SetSecret { place, name, value } => {
            let what = if value.is_some() { "set" } else { "deleted" };
            format!("ordered the secret {name} of {} {what}", app(place))
        }
    }))
}

fn check(mut command: AppCommand) -> Result<AppCommand, Problem> {
    match &command {
        AppCommand::Deploy { code, .. } => check_code(code)?,
        AppCommand::SetSecret { name, value, .. } => check_secret(name, value.as_deref())?,
        _ => {}
    }
    if let Some(Place { host, at }) = command.place_mut() {
        if host.len() > PLACE_BYTES_MAX || at.len() > PLACE_BYTES_MAX {
            return Err(Problem::bad_request("An app's host and path can have 253 bytes each."));
        }
        (*host, *at) = (host_name(host), path::check(at)?);
        at.truncate(at.trim_end_matches('/').len().max(1));
        if path::is_reserved(at) || is_within(at, "/v3") {
            return Err(Problem::bad_request("/_troika and /v3, which is etcd's, are reserved."));
        }
    }
    Ok(command)
}

fn check_code(Code { main, modules }: &Code) -> Result<(), Problem> {
    let bytes: usize = modules.iter().map(|(name, text)| name.len() + text.len()).sum();
    if bytes + main.len() > CODE_BYTES_MAX || modules.len() > MODULES_MAX {
        let why = "An app can have 1,000 modules, of 4 MiB together.";
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why));
    }
    Ok(())
}

fn check_secret(name: &str, value: Option<&str>) -> Result<(), Problem> {
    let is_name = name.len() <= SECRET_NAME_BYTES_MAX
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !matches!(name, "kv" | "mount");
    if !is_name {
        return Err(Problem::bad_request(
            "A secret's name begins with a letter, has at most 64 letters, digits and underscores, and is not kv or mount.",
        ));
    }
    let fits = value.unwrap_or_default().len() <= SECRET_BYTES_MAX;
    if fits { Ok(()) } else { Err(Refusal::TooManySecrets.into()) }
}

/// Replicas at a level without apps cannot make out the operation.
fn explain(problem: Problem) -> Problem {
    let why = "This cluster's level has no apps. `troika upgrade finish` raises it.";
    if problem == Problem::UNEXPECTED { Problem::new(StatusCode::CONFLICT, why) } else { problem }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let full = StatusCode::INSUFFICIENT_STORAGE;
        let (status, text) = match refusal {
            Refusal::NoSuchApp => (StatusCode::NOT_FOUND, "No app is mounted there.".into()),
            Refusal::NoSuchSecret => (StatusCode::NOT_FOUND, "The app has no such secret.".into()),
            Refusal::NoPreviousVersion => {
                (StatusCode::CONFLICT, "There is no earlier version to go back to.".into())
            }
            Refusal::HasData { keys } => {
                let why =
                    format!("The app has keys ({keys}). Remove it with its data to lose those.");
                (StatusCode::CONFLICT, why.into())
            }
            Refusal::DoesNotLoad(why) => {
                (StatusCode::UNPROCESSABLE_ENTITY, format!("The app does not load. {why}").into())
            }
            Refusal::TooManyApps => (full, "There can be at most 64 apps.".into()),
            Refusal::TooMuchMemory => {
                (full, "All apps together can take 64 MiB once they are loaded.".into())
            }
            Refusal::TooManySecrets => {
                (full, "An app can have 128 secrets, of 32 KiB together.".into())
            }
        };
        Self(status, text)
    }
}
