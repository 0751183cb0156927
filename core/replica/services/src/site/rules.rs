//! Changes a site's rules, which are the settings in its `troika.toml`. Every rule must match
//! something, and nothing private becomes public unless requested.

use std::collections::BTreeMap;
use std::iter;

use bytes::Bytes;
use troika_operations::site::{FolderId, RULES_BYTES_MAX, RuleTarget, Rules};
use troika_operations::{ServiceError, ServiceLimit};
use troika_wire::codec::{decode_prefix, encode};

use super::drafts;
use super::scope::Scope;
use super::tree::{self, TreeWalk, WALKED_ENTRIES_MAX};
use crate::storage::{Key, WriteBatch};
use crate::{Result, ensure};

/// The limit including carried-over rules. It exceeds the limit for MOVE, so moves cannot block a
/// rollback.
const CARRIED_BYTES_MAX: usize = 4 * RULES_BYTES_MAX;

/// A draft without its own rules uses the live rules.
pub fn load(batch: &mut WriteBatch, scope: &Scope) -> Rules {
    match load_own(batch, scope.root) {
        None if !scope.is_live() => load_own(batch, scope.releases.live).unwrap_or_default(),
        own => own.unwrap_or_default(),
    }
}

/// The last list is not stored if it is empty, as release 0.1.0 had none.
pub fn load_own(batch: &mut WriteBatch, root: FolderId) -> Option<Rules> {
    let stored = batch.load_bytes(Key::Rules(root))?;
    Some(decode_prefix(&[&stored[..], &[0]].concat()).ok()?.0)
}

pub fn to_stored(rules: &Rules) -> Bytes {
    let mut encoded = encode(rules);
    encoded.truncate(encoded.len() - usize::from(rules.client_certificate.is_empty()));
    encoded.into()
}

pub fn store(batch: &mut WriteBatch, root: FolderId, rules: &Rules) -> Result<()> {
    store_within(batch, root, rules, CARRIED_BYTES_MAX)
}

fn store_within(batch: &mut WriteBatch, root: FolderId, rules: &Rules, limit: usize) -> Result<()> {
    let encoded = to_stored(rules);
    ensure(encoded.len() <= limit, ServiceError::TooMany(ServiceLimit::Rules))?;
    batch.store_bytes(Key::Rules(root), encoded);
    Ok(())
}

/// Validates `next`, and returns the rules to store for the scope's tree. A deleted private folder
/// keeps its rule, in case a rollback or a later write restores it.
pub fn validate_replacement(
    batch: &mut WriteBatch,
    scope: &Scope,
    mut next: Rules,
    make_public: &[String],
) -> Result<Rules> {
    let mut budget = WALKED_ENTRIES_MAX;
    let unmatched = next.targets().find(|one| !may_match(batch, scope.root, *one, &mut budget));
    if let Some(target) = unmatched {
        return Err(ServiceError::Unmatched(target.text().to_owned()));
    }
    let current_rules = load_own(batch, scope.releases.live).unwrap_or_default();
    let (uncovered, gone): (Vec<_>, Vec<_>) = current_rules
        .made_public_by(&next, make_public)
        .into_iter()
        .partition(|folder| tree::find(batch, scope.root, folder).is_some());
    gone.iter().for_each(|folder| next.keep_private(&current_rules, folder));
    if uncovered.is_empty() { Ok(next) } else { Err(ServiceError::WouldBecomePublic(uncovered)) }
}

/// Rejects a draft that exposes a private folder under another name, detected by its pages'
/// digests.
pub fn check_renamed(
    batch: &mut WriteBatch,
    draft: &Scope,
    next: &Rules,
    make_public: &[String],
) -> Result<()> {
    let live = draft.releases.live;
    let mut current_rules = load_own(batch, live).unwrap_or_default();
    current_rules.make_public(make_public);
    let (mut private, mut budget) = (BTreeMap::new(), WALKED_ENTRIES_MAX);
    for folder in current_rules.private_folders() {
        if tree::find(batch, draft.root, folder).is_none()
            && let Some(found) = tree::find(batch, live, folder)
        {
            let mut walk = found.folder().map(|id| TreeWalk::below(id, folder));
            let below = iter::from_fn(|| Some(walk.as_mut()?.next(batch)?.1));
            for resource in iter::once(found).chain(below).take(budget) {
                budget -= 1;
                let page = resource.page().filter(|page| page.length > 0);
                private.extend(page.map(|page| (page.digest, folder)));
            }
        }
    }
    let mut walk = TreeWalk::below(draft.root, "");
    for _ in 0..if private.is_empty() { 0 } else { WALKED_ENTRIES_MAX } {
        let Some((_, resource)) = walk.next(batch) else { break };
        let (path, digest) = (walk.path.as_str(), resource.page().map(|page| page.digest));
        if let Some((digest, folder)) = digest.and_then(|digest| private.get_key_value(&digest))
            && !match current_rules.needs_certificate(folder) {
                true => next.needs_certificate(path),
                false => next.is_private(path),
            }
            && drafts::find_same(batch, live, path, *digest).is_none()
        {
            return Err(ServiceError::Republishes { folder: (*folder).clone(), path: path.into() });
        }
    }
    Ok(())
}

/// A private folder stays private under its new name.
pub fn rename(batch: &mut WriteBatch, scope: &Scope, from: &str, to: &str) -> Result<()> {
    let mut rules = load(batch, scope);
    if rules.extend_private(from, to) {
        store_within(batch, scope.root, &rules, RULES_BYTES_MAX)?;
    }
    Ok(())
}

/// Also true if the budget runs out before a page matches the pattern.
fn may_match(batch: &mut WriteBatch, root: FolderId, rule: RuleTarget, budget: &mut usize) -> bool {
    let text = rule.text();
    let Some((start, _)) = text.split_once('*').filter(|_| matches!(rule, RuleTarget::Pattern(_)))
    else {
        return tree::find(batch, root, text).is_some_and(|found| {
            let slash = if found.folder().is_some() { "/" } else { "" };
            rule.matches(&[text.trim_end_matches('/'), slash].concat())
        });
    };
    let path = start.rsplit_once('/').map_or("", |(folder, _)| folder);
    let Some(folder) = tree::find_folder(batch, root, path) else { return false };
    let mut walk = TreeWalk::below(folder, path);
    while *budget > 0 {
        let Some((_, resource)) = walk.next(batch) else { return false };
        *budget -= 1;
        if resource.page().is_some() && rule.matches(&walk.path) {
            return true;
        }
    }
    true
}
