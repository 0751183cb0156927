//! Stores apps, their code and their mounts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::app::{AppCode, AppSummary, AppVersion, MountPoint};
use troika_operations::blobs::CHUNK_BYTES;
use troika_wire::codec::decode;

use super::data::AppUsage;
use crate::storage::history::DeployHistory;
use crate::storage::{Key, WriteBatch};

/// Never reused.
pub type AppId = u64;
pub type StoredMounts = Vec<(MountPoint, AppId)>;

#[derive(Serialize, Deserialize)]
pub struct StoredApp {
    pub live: AppVersion,
    /// The migration moves it to the app's history.
    pub level_3_previous: Option<AppVersion>,
    pub secrets: BTreeMap<String, String>,
}

pub fn history(batch: &mut WriteBatch, id: AppId, live: AppVersion) -> DeployHistory<AppVersion> {
    let stored = if batch.is_level_3() { None } else { batch.load(Key::Versions(id)) };
    stored.unwrap_or(DeployHistory::starting_with(live.number, live))
}

/// Every version whose code is stored.
pub fn kept_versions(batch: &mut WriteBatch, id: AppId, app: &StoredApp) -> Vec<AppVersion> {
    let kept = history(batch, id, app.live);
    app.level_3_previous.into_iter().chain(kept.iter().map(|it| it.item)).collect()
}

pub fn mounts(batch: &mut WriteBatch) -> StoredMounts {
    batch.load_or_default(Key::Mounts)
}

/// The reply depends on the site's key, which [`store_mounts`] marks as written, and not on the
/// mounts. So a site without apps replies exactly as it did before apps existed.
pub fn covers(batch: &WriteBatch, site: &str, path: &str) -> bool {
    let mounts: StoredMounts = batch.peek(Key::Mounts).unwrap_or_default();
    mounts.iter().any(|(place, _)| place.covers(site, path))
}

pub fn store_mounts(batch: &mut WriteBatch, mounts: &StoredMounts, changed_site: &str) {
    batch.store_list(Key::Mounts, mounts);
    batch.mark_written(Key::Site(changed_site));
}

pub fn summarize_all(batch: &mut WriteBatch) -> Vec<AppSummary> {
    mounts(batch).into_iter().filter_map(|(place, id)| summarize(batch, place, id)).collect()
}

/// The prefix of the site's first app that has keys.
pub fn first_with_keys(batch: &mut WriteBatch, site: &str) -> Option<String> {
    let mut apps = summarize_all(batch).into_iter();
    apps.find(|app| app.place.host == site && app.keys > 0).map(|app| app.place.at)
}

pub fn summarize(batch: &mut WriteBatch, place: MountPoint, id: AppId) -> Option<AppSummary> {
    let StoredApp { live, level_3_previous, secrets } = batch.load(Key::App(id))?;
    let AppUsage { keys, bytes: data_bytes } = batch.load_or_default(Key::AppUsage(id));
    let (previous, versions) = match batch.is_level_3() {
        true => (level_3_previous, Vec::new()),
        false => {
            let kept = history(batch, id, live);
            (kept.before(live.number).map(|it| it.item), kept.iter().map(|it| it.item).collect())
        }
    };
    let secrets = secrets.into_keys().collect();
    Some(AppSummary { place, live, previous, versions, secrets, keys, data_bytes })
}

fn code_keys(id: AppId, version: AppVersion) -> impl Iterator<Item = Key<'static>> {
    let chunks = version.code_bytes.div_ceil(CHUNK_BYTES as u64) as u32;
    (0..chunks).map(move |index| Key::AppCode(id, version.number, index))
}

pub fn store_code(batch: &mut WriteBatch, id: AppId, version: AppVersion, code: &[u8]) {
    for (key, chunk) in code_keys(id, version).zip(code.chunks(CHUNK_BYTES)) {
        batch.store_bytes(key, chunk.to_vec().into());
    }
    batch.space_usage().used_bytes += version.code_bytes;
}

/// Only a replica that has not cached the app reads its code, so the read is not tracked.
pub fn peek_code(transaction: &Transaction, id: AppId, version: AppVersion) -> Option<AppCode> {
    let chunks = code_keys(id, version).map(|key| transaction.get_unmetered(&key.encode()));
    decode(&chunks.collect::<Option<Vec<_>>>()?.concat()).ok()
}

pub fn delete_code(batch: &mut WriteBatch, id: AppId, version: AppVersion) {
    code_keys(id, version).for_each(|key| batch.delete(key));
    batch.space_usage().used_bytes -= version.code_bytes;
}

pub fn remove(batch: &mut WriteBatch, site: &str, is_removed: impl Fn(&MountPoint) -> bool) {
    let (removed, kept): (StoredMounts, StoredMounts) =
        mounts(batch).into_iter().partition(|(place, _)| is_removed(place));
    for (_, id) in removed {
        if let Some(app) = batch.load::<StoredApp>(Key::App(id)) {
            kept_versions(batch, id, &app).into_iter().for_each(|it| delete_code(batch, id, it));
        }
        let usage: AppUsage = batch.load_or_default(Key::AppUsage(id));
        batch.space_usage().used_bytes -= usage.bytes;
        [Key::App(id), Key::AppUsage(id)].into_iter().for_each(|key| batch.delete(key));
        batch.delete(Key::Versions(id));
        batch.delete_range(&Key::AppValue(id, &[]).as_prefix());
    }
    store_mounts(batch, &kept, site);
}

pub fn remove_all_of(batch: &mut WriteBatch, site: &str) {
    let mounts: StoredMounts = batch.peek(Key::Mounts).unwrap_or_default();
    if mounts.iter().any(|(place, _)| place.host == site) {
        remove(batch, site, |place| place.host == site);
    }
}
