//! Deploying an app, rolling it back, removing it and setting its secrets.

use troika_js_runtime::{LOADED_BYTES_MAX, Runtime};
use troika_operations::app::{AppSummary, Change, Place, Refusal, Version};
use troika_operations::site;
use troika_wire::Digest;
use troika_wire::codec::decode;

use super::data::Usage;
use super::registry::{self, App, AppId};
use super::unstage;
use crate::site::{Key, Records};

const APPS_MAX: usize = 64;
const SECRETS_MAX: usize = 128;
const SECRET_BYTES_MAX: usize = 32 * 1024;

type Outcome = Result<Option<AppSummary>, Refusal>;

/// Gives the app as it is afterwards. After either kind of refusal nothing may be committed.
pub fn make(
    records: &mut Records,
    runtime: &mut Runtime,
    place: Place,
    change: Change,
) -> Result<Outcome, site::Refusal> {
    if !place.host.is_empty() && records.load_bytes(Key::Site(&place.host)).is_none() {
        return Err(site::Refusal::NoSuchName);
    }
    let id = registry::mounts(records).into_iter().find(|(one, _)| *one == place).map(|(_, id)| id);
    let current = id.and_then(|id| Some((id, records.load::<App>(Key::App(id))?)));
    let changed = match (change, current) {
        (Change::Deploy(payload), current) => {
            let code = unstage(records, &payload)?;
            deploy(records, runtime, &place, current, &code)
        }
        (_, None) => Err(Refusal::NoSuchApp),
        (Change::Remove { with_data }, Some((id, _))) => {
            let Usage { keys, .. } = records.load_or_default(Key::AppUsage(id));
            if keys > 0 && !with_data {
                return Ok(Err(Refusal::HasData { keys }));
            }
            registry::remove(records, &place.host, |one| *one == place);
            return Ok(Ok(None));
        }
        (Change::RollBack, Some((id, app))) if records.is_level_3() => {
            let swap = |live| (id, App { live, level_3_previous: Some(app.live), ..app });
            app.level_3_previous.map(swap).ok_or(Refusal::NoPreviousVersion)
        }
        (Change::RollBack, Some((id, app))) => {
            let back = registry::history(records, id, app.live).before(app.live.number).copied();
            back.map(|back| (id, App { live: back.item, ..app })).ok_or(Refusal::NoPreviousVersion)
        }
        (Change::RollBackTo(number), Some((id, app))) => {
            let back = registry::history(records, id, app.live).get(number).copied();
            back.map(|back| (id, App { live: back.item, ..app })).ok_or(Refusal::NoSuchVersion)
        }
        (Change::SetSecret { name, value }, Some((id, app))) => {
            set_secret(app, name, value).map(|app| (id, app))
        }
    };
    Ok(changed.and_then(|(id, app)| {
        records.store(Key::App(id), &app);
        check_memory(records).map(|()| registry::summarize(records, place, id))
    }))
}

fn deploy(
    records: &mut Records,
    runtime: &mut Runtime,
    place: &Place,
    current: Option<(AppId, App)>,
    code: &[u8],
) -> Result<(AppId, App), Refusal> {
    let digest = Digest::of_bytes(code);
    // Deploying the same again must not cost the way back.
    let current = match current {
        Some((id, app)) if app.live.digest == digest => return Ok((id, app)),
        current => current,
    };
    let memory_bytes = runtime
        .load(digest, || decode(code).ok())
        .and_then(|app| app.check_handlers())
        .map_err(Refusal::DoesNotLoad)?
        .size_bytes();
    let latest = current.as_ref().map_or(0, |(id, app)| {
        let kept = registry::history(records, *id, app.live);
        let earlier = app.level_3_previous.iter().map(|version| version.number);
        earlier.chain(kept.iter().map(|version| version.number)).fold(0, u64::max)
    });
    let live = Version {
        number: latest + 1,
        digest,
        code_bytes: code.len() as u64,
        memory_bytes,
        deployed: records.time(),
    };
    let (id, app) = match current {
        Some((id, app)) if records.is_level_3() => {
            app.level_3_previous
                .into_iter()
                .for_each(|old| registry::delete_code(records, id, old));
            (id, App { live, level_3_previous: Some(app.live), ..app })
        }
        Some((id, app)) => {
            let mut kept = registry::history(records, id, app.live);
            if let Some(gone) = kept.push(live.number, live, app.live.number) {
                registry::delete_code(records, id, gone.item);
            }
            records.store(Key::Versions(id), &kept);
            (id, App { live, ..app })
        }
        None => {
            let app = App { live, level_3_previous: None, secrets: Default::default() };
            (mount(records, place)?, app)
        }
    };
    registry::store_code(records, id, live, code);
    Ok((id, app))
}

fn mount(records: &mut Records, place: &Place) -> Result<AppId, Refusal> {
    let (mut mounts, id) = (registry::mounts(records), records.new_id());
    if mounts.len() == APPS_MAX {
        return Err(Refusal::TooManyApps);
    }
    mounts.push((place.clone(), id));
    mounts.sort_by(|(one, _), (other, _)| (&one.host, &one.at).cmp(&(&other.host, &other.at)));
    registry::store_mounts(records, &mounts, &place.host);
    Ok(id)
}

fn set_secret(mut app: App, name: String, value: Option<String>) -> Result<App, Refusal> {
    match value {
        Some(value) => app.secrets.insert(name, value),
        None => Some(app.secrets.remove(&name).ok_or(Refusal::NoSuchSecret)?),
    };
    let bytes: usize = app.secrets.iter().map(|(name, value)| name.len() + value.len()).sum();
    let fits = app.secrets.len() <= SECRETS_MAX && bytes <= SECRET_BYTES_MAX;
    if fits { Ok(app) } else { Err(Refusal::TooManySecrets) }
}

/// All live apps stay loaded, or requests would pay for loading them again and again.
fn check_memory(records: &mut Records) -> Result<(), Refusal> {
    let bytes: u64 = registry::summarize_all(records).iter().map(|app| app.live.memory_bytes).sum();
    if bytes <= LOADED_BYTES_MAX { Ok(()) } else { Err(Refusal::TooMuchMemory) }
}
