//! How apps, their code and their places lie in the state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::app::{AppSummary, Code, Place, Version};
use troika_operations::site::CHUNK_BYTES;
use troika_wire::codec::{decode, encode};

use super::data::Usage;
use crate::history::History;
use crate::site::{Key, Records};

/// Never used twice.
pub type AppId = u64;
pub type Mounts = Vec<(Place, AppId)>;

#[derive(Serialize, Deserialize)]
pub struct App {
    pub live: Version,
    /// The migration moves it to the app's history.
    pub level_3_previous: Option<Version>,
    pub secrets: BTreeMap<String, String>,
}

pub fn history(records: &mut Records, id: AppId, live: Version) -> History<Version> {
    let stored = if records.is_level_3() { None } else { records.load(Key::Versions(id)) };
    stored.unwrap_or(History::starting_with(live.number, live))
}

pub fn mounts(records: &mut Records) -> Mounts {
    records.load_or_default(Key::Mounts)
}

/// The reply does not depend on the mounts, but on the site, which [`store_mounts`] announces. So
/// a site without apps answers as it does at the level before.
pub fn covers(records: &Records, site: &str, path: &str) -> bool {
    let mounts: Mounts = records.peek(Key::Mounts).unwrap_or_default();
    mounts.iter().any(|(place, _)| place.covers(site, path))
}

pub fn store_mounts(records: &mut Records, mounts: &Mounts, changed_site: &str) {
    records.store_list(Key::Mounts, mounts);
    records.announce(Key::Site(changed_site));
}

pub fn summarize_all(records: &mut Records) -> Vec<AppSummary> {
    mounts(records).into_iter().filter_map(|(place, id)| summarize(records, place, id)).collect()
}

/// The prefix of one of the site's apps that has keys.
pub fn first_with_keys(records: &mut Records, site: &str) -> Option<String> {
    let mut apps = summarize_all(records).into_iter();
    apps.find(|app| app.place.host == site && app.keys > 0).map(|app| app.place.at)
}

pub fn summarize(records: &mut Records, place: Place, id: AppId) -> Option<AppSummary> {
    let App { live, level_3_previous, secrets } = records.load(Key::App(id))?;
    let Usage { keys, bytes: data_bytes } = records.load_or_default(Key::AppUsage(id));
    let (previous, versions) = match records.is_level_3() {
        true => (level_3_previous, Vec::new()),
        false => {
            let kept = history(records, id, live);
            (kept.before(live.number).map(|it| it.item), kept.iter().map(|it| it.item).collect())
        }
    };
    let secrets = secrets.into_keys().collect();
    Some(AppSummary { place, live, previous, versions, secrets, keys, data_bytes })
}

fn code_keys(id: AppId, version: Version) -> impl Iterator<Item = Key<'static>> {
    let chunks = version.code_bytes.div_ceil(CHUNK_BYTES as u64) as u32;
    (0..chunks).map(move |index| Key::AppCode(id, version.number, index))
}

pub fn store_code(records: &mut Records, id: AppId, version: Version, code: &[u8]) {
    for (key, chunk) in code_keys(id, version).zip(code.chunks(CHUNK_BYTES)) {
        records.store_bytes(key, chunk.to_vec().into());
    }
    records.ledger().used_bytes += version.code_bytes;
}

/// Only a replica that lacks the app reads this, so nothing may depend on the reading.
pub fn peek_code(transaction: &Transaction, id: AppId, version: Version) -> Option<Code> {
    let chunks = code_keys(id, version).map(|key| transaction.peek(&encode(&key)));
    decode(&chunks.collect::<Option<Vec<_>>>()?.concat()).ok()
}

pub fn delete_code(records: &mut Records, id: AppId, version: Version) {
    code_keys(id, version).for_each(|key| records.delete(key));
    records.ledger().used_bytes -= version.code_bytes;
}

/// Their keys are swept a few at a time.
pub fn remove(records: &mut Records, site: &str, is_removed: impl Fn(&Place) -> bool) {
    let (removed, kept): (Mounts, Mounts) =
        mounts(records).into_iter().partition(|(place, _)| is_removed(place));
    let mut unswept: Vec<AppId> = records.load_or_default(Key::UnsweptApps);
    for (_, id) in removed {
        if let Some(app) = records.load::<App>(Key::App(id)) {
            let kept = history(records, id, app.live);
            let versions = app.level_3_previous.into_iter().chain(kept.iter().map(|it| it.item));
            versions.for_each(|version| delete_code(records, id, version));
        }
        let usage: Usage = records.load_or_default(Key::AppUsage(id));
        records.ledger().used_bytes -= usage.bytes;
        [Key::App(id), Key::AppUsage(id)].into_iter().for_each(|key| records.delete(key));
        records.delete_above_level_3(Key::Versions(id));
        unswept.push(id);
    }
    records.store_list(Key::UnsweptApps, &unswept);
    store_mounts(records, &kept, site);
}

pub fn remove_all_of(records: &mut Records, site: &str) {
    let mounts: Mounts = records.peek(Key::Mounts).unwrap_or_default();
    if mounts.iter().any(|(place, _)| place.host == site) {
        remove(records, site, |place| place.host == site);
    }
}
