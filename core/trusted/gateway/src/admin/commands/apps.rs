//! The commands that manage apps.

use hyper::StatusCode;
use troika_api::{AppCommand, AppCommandResult, SiteCommandResult};
use troika_operations::ServiceError;
use troika_operations::app::{
    AppChange, AppCode, AppError, AppOperation, AppResponse, CODE_BYTES_MAX, MODULES_MAX,
    MountPoint,
};
use troika_operations::site::is_within;
use troika_wire::Digest;
use troika_wire::codec::encode;

use super::CommandSender;
use crate::http::{Problem, Result, host_name, path, require};
use crate::node::Caller;
use crate::node::staged::StagedBlob;

const PLACE_BYTES_MAX: usize = 253;
const SECRET_NAME_BYTES_MAX: usize = 64;
const SECRET_BYTES_MAX: usize = 32 * 1024;
const TOO_LONG: Problem =
    Problem::new(StatusCode::BAD_REQUEST, "An app's host and path can have 253 bytes each.");

/// The text for the audit log must contain no code and no secret.
pub async fn run(sender: &CommandSender<'_>, command: AppCommand) -> Result<SiteCommandResult> {
    let app =
        |MountPoint { host, at }: &MountPoint| format!("the app at {:?}", format!("{host}{at}"));
    let _staged;
    let (what, place, change) = match check(command)? {
        AppCommand::List => return list(sender).await,
        AppCommand::Logs { after, place } => return logs(sender, after, place).await,
        AppCommand::Deploy { place, code } => {
            let code = encode(&code);
            let digest = hex::encode(&Digest::of_bytes(&code).0[..8]);
            let caller = Caller { credential: None, ..sender.caller.clone() };
            let (payload, chunks) = StagedBlob::for_request(&caller, code.into()).await?;
            _staged = chunks;
            let what = format!("ordered {} deployed, with the code {digest}", app(&place));
            (what, place, AppChange::Deploy(payload))
        }
        AppCommand::RollBack { place, to: None } => {
            (format!("ordered {} rolled back", app(&place)), place, AppChange::RollBack)
        }
        AppCommand::RollBack { place, to: Some(number) } => {
            let what = format!("ordered {} rolled back to version {number}", app(&place));
            (what, place, AppChange::RollBackTo(number))
        }
        AppCommand::Remove { place, with_data } => {
            let data = if with_data { ", with its keys" } else { "" };
            let what = format!("ordered {} removed{data}", app(&place));
            (what, place, AppChange::Remove { with_data })
        }
        AppCommand::SetSecret { place, name, value } => {
            let done = if value.is_some() { "set" } else { "deleted" };
            let what = format!("ordered the secret {name} of {} {done}", app(&place));
            (what, place, AppChange::SetSecret { name, value })
        }
    };
    let answer = sender.order_audited(what, AppOperation::Change(place, change)).await?;
    sender.adapters.apps.refresh(&sender.caller.node).await.ok();
    super::outcome_of(answer)
}

pub fn outcome_of(answer: AppResponse) -> Result<SiteCommandResult> {
    match answer {
        AppResponse::Apps(apps) => Ok(SiteCommandResult::Apps(AppCommandResult::Apps(apps))),
        AppResponse::Refused(refusal) => Err(refusal.into()),
        _ => Err(Problem::UNEXPECTED),
    }
}

/// Normalizes and validates the path at which an app is mounted.
pub fn mount_path(given: &str) -> Result<String> {
    let mut at = path::check(given)?;
    at.truncate(at.trim_end_matches('/').len().max(1));
    let is_reserved = path::is_reserved(&at) || is_within(&at, "/v3");
    require(!is_reserved, "/_troika and /v3, which is etcd's, are reserved.")?;
    if at.len() <= PLACE_BYTES_MAX { Ok(at) } else { Err(TOO_LONG) }
}

async fn list(sender: &CommandSender<'_>) -> Result<SiteCommandResult> {
    super::outcome_of(sender.order(AppOperation::List).await?)
}

/// A token may read only the logs of the app that it may list.
async fn logs(
    sender: &CommandSender<'_>,
    after: u64,
    mut place: Option<MountPoint>,
) -> Result<SiteCommandResult> {
    if !sender.caller.is_owner() {
        let SiteCommandResult::Apps(AppCommandResult::Apps(apps)) = list(sender).await? else {
            return Err(Problem::UNEXPECTED);
        };
        let mut own = apps.into_iter().map(|app| app.place);
        let own = own.find(|own| place.as_ref().is_none_or(|asked| asked == own));
        place = Some(own.ok_or(ServiceError::Forbidden)?);
    }
    let lines = sender.adapters.apps.log.borrow().after(after, place.as_ref());
    Ok(SiteCommandResult::Apps(AppCommandResult::Logs(lines)))
}

fn check(mut command: AppCommand) -> Result<AppCommand> {
    match &command {
        AppCommand::Deploy { code, .. } => check_code(code)?,
        AppCommand::SetSecret { name, value, .. } => check_secret(name, value.as_deref())?,
        _ => {}
    }
    if let Some(MountPoint { host, at }) = command.mount_point_mut() {
        if host.len() > PLACE_BYTES_MAX {
            return Err(TOO_LONG);
        }
        (*host, *at) = (host_name(host), mount_path(at)?);
    }
    Ok(command)
}

fn check_code(AppCode { main, modules }: &AppCode) -> Result<()> {
    let bytes: usize = modules.iter().map(|(name, text)| name.len() + text.len()).sum();
    if bytes + main.len() > CODE_BYTES_MAX || modules.len() > MODULES_MAX {
        return Err(Problem::too_large("An app can have 1,000 modules, of 4 MiB together."));
    }
    Ok(())
}

fn check_secret(name: &str, value: Option<&str>) -> Result<()> {
    let is_name = name.len() <= SECRET_NAME_BYTES_MAX
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !matches!(name, "kv" | "mount");
    require(
        is_name,
        "A secret's name begins with a letter, has at most 64 letters, digits and underscores, and is not kv or mount.",
    )?;
    let fits = value.unwrap_or_default().len() <= SECRET_BYTES_MAX;
    if fits { Ok(()) } else { Err(AppError::TooManySecrets.into()) }
}

impl From<AppError> for Problem {
    fn from(refusal: AppError) -> Self {
        let not_found = |text| Self::new(StatusCode::NOT_FOUND, text);
        let full = |text| Self::new(StatusCode::INSUFFICIENT_STORAGE, text);
        match refusal {
            AppError::NoSuchApp => not_found("No app is mounted there."),
            AppError::NoSuchSecret => not_found("The app has no such secret."),
            AppError::NoPreviousVersion => {
                Self::new(StatusCode::CONFLICT, "There is no earlier version to go back to.")
            }
            AppError::NoSuchVersion => not_found("No version of that number is kept."),
            AppError::HasData { keys } => {
                let why = format!(
                    "The app has keys ({keys}). To lose those, remove it with its data: --with-data."
                );
                Self(StatusCode::CONFLICT, why.into())
            }
            AppError::DoesNotLoad(why) => Self(
                StatusCode::UNPROCESSABLE_ENTITY,
                format!("The app does not load. {why}").into(),
            ),
            AppError::TooManyApps => full("There can be at most 64 apps."),
            AppError::TooMuchMemory => {
                full("All apps together can take 64 MiB once they are loaded.")
            }
            AppError::TooManySecrets => full("An app can have 128 secrets, of 32 KiB together."),
        }
    }
}
