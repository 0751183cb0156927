//! Gives tokens their scopes and releases their history, and brings all names into one Unicode form.
//! It takes several operations, and changes nothing in data that is up to date.

use serde::{Deserialize, Serialize};
use troika_operations::level3;
use troika_operations::site::{FolderId, Grant, Rules, composed};
use troika_wire::envelope::Credential;

use crate::apps::registry::{self, App};
use crate::history::History;
use crate::site::tree::{self, Spot};
use crate::site::walk::Walk;
use crate::site::{Key, Records, Releases, drafts, releases, summary, tokens};

const ENTRIES_PER_STEP: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Progress {
    /// The trees that are left. The last is being walked.
    roots: Vec<FolderId>,
    walk: Option<Walk>,
}

/// Returns whether all is done.
pub fn migrate(records: &mut Records) -> bool {
    let mut progress = records.load(Key::Migration).unwrap_or_else(|| begin(records));
    for _ in 0..ENTRIES_PER_STEP {
        let Some(&root) = progress.roots.last() else { break };
        let walk = progress.walk.get_or_insert_with(|| {
            migrate_rules(records, root);
            Walk::below(root, "")
        });
        match walk.next(records) {
            Some((folder, _)) => migrate_entry(records, root, folder, walk),
            None => (_, progress.walk) = (progress.roots.pop(), None),
        }
    }
    records.store(Key::Migration, &progress);
    progress.roots.is_empty()
}

pub fn upgrade_grant(level3::Grant { name, access, prefix, host }: level3::Grant) -> Grant {
    let keys = match prefix.trim_end_matches('/') {
        "" => String::new(),
        folder => format!("{folder}/"),
    };
    let keys = host.is_none().then(|| keys.into());
    Grant { name, access, host, pages: Some(prefix), keys, app: None }
}

fn begin(records: &mut Records) -> Progress {
    let sites = releases::all_sites(records);
    for credential in tokens::credentials(records) {
        migrate_token(records, credential, &sites);
    }
    migrate_apps(records);
    let mut roots = drafts::roots(records);
    for (site, releases) in sites {
        if let Some(previous) = releases.level_3_previous {
            records
                .store(Key::Releases(&site), &history_of([(previous, 0u64), (releases.live, 0)]));
            records.store(Key::Site(&site), &Releases { level_3_previous: None, ..releases });
        }
        roots.extend(releases::history(records, &site, releases.live).iter().map(|it| it.number));
    }
    Progress { roots, walk: None }
}

/// If its folder gets a number, the token goes with it, and does not get the folder that has the name.
fn migrate_token(records: &mut Records, credential: Credential, sites: &[(String, Releases)]) {
    let Some(mut grant) = tokens::load(records, credential) else { return };
    if let Some(folder) = grant.pages.as_mut().filter(|folder| composed(folder) != **folder) {
        let plain = composed(folder).into_owned();
        let own = sites.iter().filter(|(site, _)| grant.host.as_ref().is_none_or(|it| it == site));
        let mut paths = own.map(|(_, releases)| migrated_path(records, releases.live, folder));
        *folder = paths.find(|path| *path != plain).unwrap_or(plain);
    }
    tokens::store(records, credential, &grant);
}

/// A rule that shows something goes with it too. One that hides something comes to hide both.
fn migrate_rules(records: &mut Records, root: FolderId) {
    let Some(mut rules) = records.load::<Rules>(Key::Rules(root)) else { return };
    for path in rules.listed.iter_mut().chain(&mut rules.not_found).chain(&mut rules.fallback) {
        *path = migrated_path(records, root, path);
    }
    records.store(Key::Rules(root), &rules.composed());
}

fn migrate_apps(records: &mut Records) {
    let mut mounts = registry::mounts(records);
    for index in 0..mounts.len() {
        let (place, id) = mounts[index].clone();
        let is_taken =
            |at: &str| mounts.iter().any(|(other, _)| other.host == place.host && other.at == at);
        if let Some(at) = new_name(&place.at, is_taken) {
            mounts[index].0.at = at;
            registry::store_mounts(records, &mounts, &place.host);
        }
        if let Some(app) = records.load::<App>(Key::App(id))
            && let Some(previous) = app.level_3_previous
        {
            let kept = history_of([previous, app.live].map(|version| (version.number, version)));
            records.store(Key::Versions(id), &kept);
            records.store(Key::App(id), &App { level_3_previous: None, ..app });
        }
    }
}

/// The later one replaced the earlier, whichever is live now.
fn history_of<T: Copy>(mut both: [(u64, T); 2]) -> History<T> {
    both.sort_by_key(|(number, _)| *number);
    let [(first, earlier), (second, later)] = both;
    let mut history = History::starting_with(first, earlier);
    history.push(second, later, first);
    history
}

fn migrate_entry(records: &mut Records, root: FolderId, folder: FolderId, walk: &mut Walk) {
    let path = walk.path().to_owned();
    let (parent, old) = path.rsplit_once('/').unwrap_or_default();
    if let Some(new) = new_name(old, |name| tree::child(records, folder, name).is_some()) {
        Spot::of(records, folder, old).rename(records, &new);
        let renamed = format!("{parent}/{new}");
        let in_rules = format!("{parent}/{}", composed(old));
        if let Some(mut rules) = records.load::<Rules>(Key::Rules(root))
            && rules.follow(&in_rules, &renamed)
        {
            records.store(Key::Rules(root), &rules);
        }
        walk.set_path(renamed);
    }
    summary::raise_bound(records, root, walk.path().len());
}

/// What a path is called once its tree has been migrated.
fn migrated_path(records: &mut Records, root: FolderId, path: &str) -> String {
    let mut folder = Some(root);
    let names = path.split('/').map(|old| {
        let parent = folder.filter(|_| !old.is_empty());
        let mut child = |name: &str| tree::child(records, parent?, name);
        let found = child(old);
        let new = new_name(old, |name| found.is_some() && child(name).is_some());
        folder = if old.is_empty() { folder } else { found.and_then(|found| found.folder()) };
        new.unwrap_or_else(|| old.to_owned())
    });
    names.collect::<Vec<_>>().join("/")
}

/// Nothing if it is composed already. Of two names that differ only in form, the other gets a number.
fn new_name(old: &str, mut is_taken: impl FnMut(&str) -> bool) -> Option<String> {
    let name = Some(composed(old)).filter(|name| name != old)?;
    let (stem, extension) =
        name.split_at(name.rfind('.').filter(|at| *at > 0).unwrap_or(name.len()));
    let numbered = (2..).map(|number: u64| format!("{stem} ({number}){extension}"));
    [name.to_string()].into_iter().chain(numbered).find(|name| !is_taken(name))
}
