//! Deploying an app, rolling it back, removing it and setting its secrets.

use troika_js_runtime::{JsRuntime, LOADED_BYTES_MAX};
use troika_operations::ServiceError;
use troika_operations::app::{AppChange, AppError, AppResponse, AppVersion, MountPoint};
use troika_operations::auth::Access;
use troika_wire::Digest;
use troika_wire::codec::decode;

use super::data::AppUsage;
use super::registry::{self, AppId, StoredApp};
use super::{LazyRuntime, rate_limit};
use crate::auth::Requester;
use crate::blobs::read_payload;
use crate::storage::{Key, WriteBatch};
use crate::{Result, ensure};

const APPS_MAX: usize = 64;
const SECRETS_MAX: usize = 128;
const SECRET_BYTES_MAX: usize = 32 * 1024;

pub fn apply(
    mut write_batch: WriteBatch,
    runtime: &LazyRuntime,
    caller: Requester,
    place: MountPoint,
    change: AppChange,
) -> Result<AppResponse> {
    let batch = &mut write_batch;
    // A token may only deploy and roll back its app.
    if let Some(grant) = caller.grant(batch, Access::Read)? {
        let needs_owner = matches!(change, AppChange::Remove { .. } | AppChange::SetSecret { .. });
        ensure(!needs_owner && grant.may_deploy(&place), ServiceError::Forbidden)?;
    }
    if matches!(change, AppChange::Deploy(_)) && !rate_limit::admit_deployment(batch.transaction) {
        batch.transaction.defer();
        return Ok(AppResponse::RetryLater);
    }
    if !place.host.is_empty() && batch.load_bytes(Key::Site(&place.host)).is_none() {
        return Err(ServiceError::NoSuchName);
    }
    let id = registry::mounts(batch).into_iter().find(|(one, _)| *one == place).map(|(_, id)| id);
    let current = id.and_then(|id| Some((id, batch.load::<StoredApp>(Key::App(id))?)));
    let changed = match (change, current) {
        (AppChange::Deploy(payload), current) => {
            let code = read_payload(batch, &payload)?;
            deploy(batch, &mut runtime.borrow_mut(), &place, current, &code)
        }
        (_, None) => Err(AppError::NoSuchApp),
        (AppChange::Remove { with_data }, Some((id, _))) => {
            let AppUsage { keys, .. } = batch.load_or_default(Key::AppUsage(id));
            if keys > 0 && !with_data {
                return Ok(AppResponse::Refused(AppError::HasData { keys }));
            }
            registry::remove(batch, &place.host, |one| *one == place);
            write_batch.commit();
            return Ok(AppResponse::Apps(Vec::new()));
        }
        (AppChange::RollBack, Some((id, app))) if batch.is_level_3() => {
            let swap = |live| (id, StoredApp { live, level_3_previous: Some(app.live), ..app });
            app.level_3_previous.map(swap).ok_or(AppError::NoPreviousVersion)
        }
        (AppChange::RollBack, Some((id, app))) => {
            let kept = registry::history(batch, id, app.live);
            let back = kept.before(app.live.number).ok_or(AppError::NoPreviousVersion);
            back.map(|back| (id, StoredApp { live: back.item, ..app }))
        }
        (AppChange::RollBackTo(number), Some((id, app))) => {
            let back = registry::history(batch, id, app.live).get(number).copied();
            back.map(|back| (id, StoredApp { live: back.item, ..app }))
                .ok_or(AppError::NoSuchVersion)
        }
        (AppChange::SetSecret { name, value }, Some((id, mut app))) => {
            set_secret(&mut app, name, value).map(|()| (id, app))
        }
    };
    let summary = changed.and_then(|(id, app)| {
        batch.store(Key::App(id), &app);
        check_memory(batch).map(|()| registry::summarize(batch, place, id))
    });
    if summary.is_ok() {
        batch.check_quota()?;
        write_batch.commit();
    }
    Ok(summary.map_or_else(AppResponse::Refused, |app| AppResponse::Apps(Vec::from_iter(app))))
}

fn deploy(
    batch: &mut WriteBatch,
    runtime: &mut JsRuntime,
    place: &MountPoint,
    current: Option<(AppId, StoredApp)>,
    code: &[u8],
) -> Result<(AppId, StoredApp), AppError> {
    let digest = Digest::of_bytes(code);
    // Deploying the same code again must not change the rollback target.
    let current = match current {
        Some((id, app)) if app.live.digest == digest => return Ok((id, app)),
        current => current,
    };
    let loaded = runtime.load(batch.transaction.level(), digest, || decode(code).ok());
    let loaded = loaded.map_err(AppError::DoesNotLoad)?;
    loaded.check_handlers().map_err(AppError::DoesNotLoad)?;
    let kept = current.iter().flat_map(|(id, app)| registry::kept_versions(batch, *id, app));
    let latest = kept.map(|version| version.number).max().unwrap_or(0);
    let live = AppVersion {
        number: latest + 1,
        digest,
        code_bytes: code.len() as u64,
        memory_bytes: loaded.size_bytes(),
        deployed: batch.time(),
    };
    let (id, app) = match current {
        Some((id, app)) if batch.is_level_3() => {
            app.level_3_previous.into_iter().for_each(|old| registry::delete_code(batch, id, old));
            (id, StoredApp { live, level_3_previous: Some(app.live), ..app })
        }
        Some((id, app)) => {
            let mut kept = registry::history(batch, id, app.live);
            if let Some(gone) = kept.push(live.number, live, app.live.number) {
                registry::delete_code(batch, id, gone.item);
            }
            batch.store(Key::Versions(id), &kept);
            (id, StoredApp { live, ..app })
        }
        None => {
            let app = StoredApp { live, level_3_previous: None, secrets: Default::default() };
            (mount(batch, place)?, app)
        }
    };
    registry::store_code(batch, id, live, code);
    Ok((id, app))
}

fn mount(batch: &mut WriteBatch, place: &MountPoint) -> Result<AppId, AppError> {
    let (mut mounts, id) = (registry::mounts(batch), batch.new_id());
    ensure(mounts.len() != APPS_MAX, AppError::TooManyApps)?;
    mounts.push((place.clone(), id));
    mounts.sort_by(|(one, _), (other, _)| (&one.host, &one.at).cmp(&(&other.host, &other.at)));
    registry::store_mounts(batch, &mounts, &place.host);
    Ok(id)
}

fn set_secret(app: &mut StoredApp, name: String, value: Option<String>) -> Result<(), AppError> {
    match value {
        Some(value) => app.secrets.insert(name, value),
        None => Some(app.secrets.remove(&name).ok_or(AppError::NoSuchSecret)?),
    };
    let bytes: usize = app.secrets.iter().map(|(name, value)| name.len() + value.len()).sum();
    ensure(app.secrets.len() <= SECRETS_MAX && bytes <= SECRET_BYTES_MAX, AppError::TooManySecrets)
}

/// All live apps must fit in the cache, or requests would load them repeatedly.
fn check_memory(batch: &mut WriteBatch) -> Result<(), AppError> {
    let bytes: u64 = registry::summarize_all(batch).iter().map(|app| app.live.memory_bytes).sum();
    ensure(bytes <= LOADED_BYTES_MAX, AppError::TooMuchMemory)
}
