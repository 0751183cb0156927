//! Migrates level 3 data: adds scopes to tokens and a history to releases, and normalizes names to
//! composed Unicode. It takes several operations, and does not change data that is up to date.

use serde::{Deserialize, Serialize};
use troika_operations::site::{FolderId, to_nfc};
use troika_wire::envelope::Credential;

use crate::apps::registry::{self, StoredApp};
use crate::auth::tokens;
use crate::site::rules::{load_own, to_stored};
use crate::site::tree::{self, EntrySlot, TreeWalk};
use crate::site::{Releases, drafts, releases, summary};
use crate::storage::history::DeployHistory;
use crate::storage::{Key, WriteBatch};

const ENTRIES_PER_STEP: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Progress {
    /// The trees that are left. The last is being walked.
    roots: Vec<FolderId>,
    walk: Option<TreeWalk>,
}

/// Returns whether the migration is complete.
pub fn migrate(batch: &mut WriteBatch) -> bool {
    let mut progress = batch.load(Key::Migration).unwrap_or_else(|| begin(batch));
    for _ in 0..ENTRIES_PER_STEP {
        let Some(&root) = progress.roots.last() else { break };
        let walk = progress.walk.get_or_insert_with(|| {
            migrate_rules(batch, root);
            TreeWalk::below(root, "")
        });
        match walk.next(batch) {
            Some((folder, _)) => migrate_entry(batch, root, folder, walk),
            None => (_, progress.walk) = (progress.roots.pop(), None),
        }
    }
    batch.store(Key::Migration, &progress);
    progress.roots.is_empty()
}

fn begin(batch: &mut WriteBatch) -> Progress {
    super::restore_entry(batch, None);
    for app in batch.load_or_default::<Vec<u64>>(Key::RemovedApps) {
        batch.delete_range(&Key::AppValue(app, &[]).as_prefix());
    }
    batch.delete(Key::RemovedApps);
    let sites = releases::all_sites(batch);
    for credential in tokens::credentials(batch) {
        migrate_token(batch, credential, &sites);
    }
    migrate_apps(batch);
    let mut roots = drafts::roots(batch);
    for (site, releases) in sites {
        if let Some(previous) = releases.level_3_previous {
            batch.store(Key::Releases(&site), &history_of([(previous, 0u64), (releases.live, 0)]));
            batch.store(Key::Site(&site), &Releases { level_3_previous: None, ..releases });
        }
        roots.extend(releases::history(batch, &site, releases.live).iter().map(|it| it.number));
    }
    Progress { roots, walk: None }
}

/// If the token's folder gets a numbered name, the token follows it, and gains no access to the
/// folder that keeps the name.
fn migrate_token(batch: &mut WriteBatch, credential: Credential, sites: &[(String, Releases)]) {
    let Some(mut grant) = tokens::load(batch, credential) else { return };
    if let Some(folder) = grant.pages.as_mut().filter(|folder| to_nfc(folder) != **folder) {
        let plain = to_nfc(folder).into_owned();
        let own = sites.iter().filter(|(site, _)| grant.host.as_ref().is_none_or(|it| it == site));
        let mut paths = own.map(|(_, releases)| migrated_path(batch, releases.live, folder));
        *folder = paths.find(|path| *path != plain).unwrap_or(plain);
    }
    tokens::store(batch, credential, &grant);
}

/// A rule that exposes a path follows its renaming. A rule that hides a path then hides both names.
fn migrate_rules(batch: &mut WriteBatch, root: FolderId) {
    let Some(mut rules) = load_own(batch, root) else { return };
    for path in rules.listed.iter_mut().chain(&mut rules.not_found).chain(&mut rules.fallback) {
        *path = migrated_path(batch, root, path);
    }
    batch.store_bytes(Key::Rules(root), to_stored(&rules.into_nfc()));
}

fn migrate_apps(batch: &mut WriteBatch) {
    let mut mounts = registry::mounts(batch);
    for index in 0..mounts.len() {
        let (place, id) = mounts[index].clone();
        let is_taken =
            |at: &str| mounts.iter().any(|(other, _)| other.host == place.host && other.at == at);
        if let Some(at) = new_name(&place.at, is_taken) {
            mounts[index].0.at = at;
            registry::store_mounts(batch, &mounts, &place.host);
        }
        if let Some(app) = batch.load::<StoredApp>(Key::App(id))
            && let Some(previous) = app.level_3_previous
        {
            let kept = history_of([previous, app.live].map(|version| (version.number, version)));
            batch.store(Key::Versions(id), &kept);
            batch.store(Key::App(id), &StoredApp { level_3_previous: None, ..app });
        }
    }
}

/// Records the later entry as replacing the earlier, whichever is live now.
fn history_of<T: Copy>(mut both: [(u64, T); 2]) -> DeployHistory<T> {
    both.sort_by_key(|(number, _)| *number);
    let [(first, earlier), (second, later)] = both;
    let mut history = DeployHistory::starting_with(first, earlier);
    history.push(second, later, first);
    history
}

fn migrate_entry(batch: &mut WriteBatch, root: FolderId, folder: FolderId, walk: &mut TreeWalk) {
    let path = walk.path.clone();
    let (parent, old) = path.rsplit_once('/').unwrap_or_default();
    if let Some(new) = new_name(old, |name| tree::child(batch, folder, name).is_some()) {
        EntrySlot::load(batch, folder, old).rename(batch, &new);
        let renamed = format!("{parent}/{new}");
        let in_rules = format!("{parent}/{}", to_nfc(old));
        if let Some(mut rules) = load_own(batch, root)
            && rules.extend_private(&in_rules, &renamed)
        {
            batch.store_bytes(Key::Rules(root), to_stored(&rules));
        }
        walk.path = renamed;
    }
    summary::raise_bound(batch, root, walk.path.len());
}

/// The path's name after its tree has been migrated.
fn migrated_path(batch: &mut WriteBatch, root: FolderId, path: &str) -> String {
    let mut folder = Some(root);
    let names = path.split('/').map(|old| {
        let parent = folder.filter(|_| !old.is_empty());
        let mut child = |name: &str| tree::child(batch, parent?, name);
        let found = child(old);
        let new = new_name(old, |name| found.is_some() && child(name).is_some());
        folder = if old.is_empty() { folder } else { found.and_then(|found| found.folder()) };
        new.unwrap_or_else(|| old.to_owned())
    });
    names.collect::<Vec<_>>().join("/")
}

/// Returns `None` if the name is already composed. If the composed name is taken, a number is
/// added.
fn new_name(old: &str, mut is_taken: impl FnMut(&str) -> bool) -> Option<String> {
    let name = Some(to_nfc(old)).filter(|name| name != old)?;
    let (stem, extension) =
        name.split_at(name.rfind('.').filter(|at| *at > 0).unwrap_or(name.len()));
    let numbered = (2..).map(|number: u64| format!("{stem} ({number}){extension}"));
    [name.to_string()].into_iter().chain(numbered).find(|name| !is_taken(name))
}
