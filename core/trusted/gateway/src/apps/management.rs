//! The commands that manage apps.

use hyper::StatusCode;
use troika_api::{AppCommand, AppOutcome, SiteOutcome};
use troika_operations::app::{
    Answer, CODE_BYTES_MAX, Change, Code, MODULES_MAX, Operation, Place, Refusal,
};
use troika_operations::site::{self, is_within};
use troika_wire::Digest;
use troika_wire::codec::encode;

use super::{payload, refresh};
use crate::commands::{self, Sender};
use crate::context::host_name;
use crate::path;
use crate::problem::Problem;

const PLACE_BYTES_MAX: usize = 253;
const SECRET_NAME_BYTES_MAX: usize = 64;
const SECRET_BYTES_MAX: usize = 32 * 1024;
const TOO_LONG: Problem =
    Problem::new(StatusCode::BAD_REQUEST, "An app's host and path can have 253 bytes each.");

/// The words for the audit log have no code and no secret.
pub async fn run(sender: &Sender<'_>, command: AppCommand) -> Result<SiteOutcome, Problem> {
    let app = |Place { host, at }: &Place| format!("the app at {:?}", format!("{host}{at}"));
    let _staged;
    let (what, place, change) = match check(command)? {
        AppCommand::List => return list(sender).await,
        AppCommand::Logs { after, place } => return logs(sender, after, place).await,
        AppCommand::Deploy { place, code } => {
            let code = encode(&code);
            let payload;
            let digest = hex::encode(&Digest::of_bytes(&code).0[..8]);
            (payload, _staged) = payload::stage(sender.node, code.into()).await?;
            let what = format!("ordered {} deployed, with the code {digest}", app(&place));
            (what, place, Change::Deploy(payload))
        }
        AppCommand::RollBack { place, to: None } => {
            (format!("ordered {} rolled back", app(&place)), place, Change::RollBack)
        }
        AppCommand::RollBack { place, to: Some(number) } => {
            let what = format!("ordered {} rolled back to version {number}", app(&place));
            (what, place, Change::RollBackTo(number))
        }
        AppCommand::Remove { place, with_data } => {
            let data = if with_data { ", with its keys" } else { "" };
            (format!("ordered {} removed{data}", app(&place)), place, Change::Remove { with_data })
        }
        AppCommand::SetSecret { place, name, value } => {
            let done = if value.is_some() { "set" } else { "deleted" };
            let what = format!("ordered the secret {name} of {} {done}", app(&place));
            (what, place, Change::SetSecret { name, value })
        }
    };
    let answer =
        sender.change(what, &site::Operation::App(Operation::Change(place, change))).await?;
    refresh(sender.node).await.ok();
    commands::outcome_of(answer)
}

pub fn outcome_of(answer: Answer) -> Result<SiteOutcome, Problem> {
    match answer {
        Answer::Apps(apps) => Ok(SiteOutcome::Apps(AppOutcome::Apps(apps))),
        Answer::Refused(refusal) => Err(refusal.into()),
        _ => Err(Problem::UNEXPECTED),
    }
}

/// As an app's place has it.
pub fn mount_path(given: &str) -> Result<String, Problem> {
    let mut at = path::check(given)?;
    at.truncate(at.trim_end_matches('/').len().max(1));
    if path::is_reserved(&at) || is_within(&at, "/v3") {
        return Err(Problem::bad_request("/_troika and /v3, which is etcd's, are reserved."));
    }
    if at.len() <= PLACE_BYTES_MAX { Ok(at) } else { Err(TOO_LONG) }
}

async fn list(sender: &Sender<'_>) -> Result<SiteOutcome, Problem> {
    commands::outcome_of(sender.order(&site::Operation::App(Operation::List)).await?)
}

/// A token gets the lines of the app that it may list, and no others.
async fn logs(
    sender: &Sender<'_>,
    after: u64,
    mut place: Option<Place>,
) -> Result<SiteOutcome, Problem> {
    if !sender.is_owner() {
        let SiteOutcome::Apps(AppOutcome::Apps(apps)) = list(sender).await? else {
            return Err(Problem::UNEXPECTED);
        };
        let mut own = apps.into_iter().map(|app| app.place);
        let own = own.find(|own| place.as_ref().is_none_or(|asked| asked == own));
        place = Some(own.ok_or(site::Refusal::Forbidden)?);
    }
    let lines = sender.node.apps.log.borrow().after(after, place.as_ref());
    Ok(SiteOutcome::Apps(AppOutcome::Logs(lines)))
}

fn check(mut command: AppCommand) -> Result<AppCommand, Problem> {
    match &command {
        AppCommand::Deploy { code, .. } => check_code(code)?,
        AppCommand::SetSecret { name, value, .. } => check_secret(name, value.as_deref())?,
        _ => {}
    }
    if let Some(Place { host, at }) = command.place_mut() {
        if host.len() > PLACE_BYTES_MAX {
            return Err(TOO_LONG);
        }
        (*host, *at) = (host_name(host), mount_path(at)?);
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

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let full = StatusCode::INSUFFICIENT_STORAGE;
        let (status, text) = match refusal {
            Refusal::NoSuchApp => (StatusCode::NOT_FOUND, "No app is mounted there.".into()),
            Refusal::NoSuchSecret => (StatusCode::NOT_FOUND, "The app has no such secret.".into()),
            Refusal::NoPreviousVersion => {
                (StatusCode::CONFLICT, "There is no earlier version to go back to.".into())
            }
            Refusal::NoSuchVersion => {
                (StatusCode::NOT_FOUND, "No version of that number is kept.".into())
            }
            Refusal::HasData { keys } => {
                let why = format!(
                    "The app has keys ({keys}). To lose those, remove it with its data: --with-data."
                );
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
