//! Changing a site's rules, so that none is without effect and nothing private comes out unasked.

use std::collections::BTreeMap;
use std::iter;

use troika_operations::site::{Counted, FolderId, RULES_BYTES_MAX, Refusal, RuleTarget, Rules};
use troika_wire::codec::encode;

use super::records::{Key, Records};
use super::scope::Scope;
use super::walk::{WALKED_ENTRIES_MAX, Walk};
use super::{drafts, tree};

/// With those that were carried over. It is above what MOVE may fill, so that cannot stop a rollback.
const CARRIED_BYTES_MAX: usize = 4 * RULES_BYTES_MAX;

/// A draft that has none of its own follows the live ones.
pub fn of(records: &mut Records, scope: &Scope) -> Rules {
    let own = records.load(Key::Rules(scope.root));
    match own {
        None if !scope.is_live() => records.load_or_default(Key::Rules(scope.releases.live)),
        own => own.unwrap_or_default(),
    }
}

pub fn store(records: &mut Records, root: FolderId, rules: &Rules) -> Result<(), Refusal> {
    store_within(records, root, rules, CARRIED_BYTES_MAX)
}

fn store_within(
    records: &mut Records,
    root: FolderId,
    rules: &Rules,
    bytes_max: usize,
) -> Result<(), Refusal> {
    let encoded = encode(rules);
    if encoded.len() > bytes_max {
        return Err(Refusal::TooMany(Counted::Rules));
    }
    records.store_bytes(Key::Rules(root), encoded.into());
    Ok(())
}

/// The rules that come into force for the scope's tree, if `next` may. A private folder that is gone
/// keeps its rule, in case a rollback or a later write brings it back.
pub fn succeed(
    records: &mut Records,
    scope: &Scope,
    mut next: Rules,
    make_public: &[String],
) -> Result<Rules, Refusal> {
    let mut budget = WALKED_ENTRIES_MAX;
    let unmatched = next.targets().find(|one| !may_match(records, scope.root, *one, &mut budget));
    if let Some(target) = unmatched {
        return Err(Refusal::Unmatched(target.text().to_owned()));
    }
    let in_force: Rules = records.load_or_default(Key::Rules(scope.releases.live));
    let (uncovered, gone): (Vec<_>, Vec<_>) = in_force
        .uncovered_by(&next, make_public)
        .into_iter()
        .partition(|folder| tree::find(records, scope.root, folder).is_some());
    next.private.extend(gone);
    if uncovered.is_empty() { Ok(next) } else { Err(Refusal::Uncovers(uncovered)) }
}

/// Finds a private folder that a draft has under another name, by the contents of its pages.
pub fn check_renamed(
    records: &mut Records,
    draft: &Scope,
    next: &Rules,
    make_public: &[String],
) -> Result<(), Refusal> {
    let live = draft.releases.live;
    let mut in_force: Rules = records.load_or_default(Key::Rules(live));
    in_force.make_public(make_public);
    let (mut private, mut budget) = (BTreeMap::new(), WALKED_ENTRIES_MAX);
    for folder in &in_force.private {
        if tree::find(records, draft.root, folder).is_none()
            && let Some(found) = tree::find(records, live, folder)
        {
            let mut walk = found.folder().map(|id| Walk::below(id, folder));
            let below = iter::from_fn(|| Some(walk.as_mut()?.next(records)?.1));
            for resource in iter::once(found).chain(below).take(budget) {
                budget -= 1;
                let page = resource.page().filter(|page| page.length > 0);
                private.extend(page.map(|page| (page.digest, folder)));
            }
        }
    }
    let mut walk = Walk::below(draft.root, "");
    for _ in 0..if private.is_empty() { 0 } else { WALKED_ENTRIES_MAX } {
        let Some((_, resource)) = walk.next(records) else { break };
        let (path, digest) = (walk.path(), resource.page().map(|page| page.digest));
        if let Some((digest, folder)) = digest.and_then(|digest| private.get_key_value(&digest))
            && !next.is_private(path)
            && drafts::find_same(records, live, path, *digest).is_none()
        {
            return Err(Refusal::Republishes { folder: (*folder).clone(), path: path.into() });
        }
    }
    Ok(())
}

/// A private folder stays so under its new name.
pub fn follow(records: &mut Records, scope: &Scope, from: &str, to: &str) -> Result<(), Refusal> {
    let mut rules = of(records, scope);
    if rules.follow(from, to) {
        store_within(records, scope.root, &rules, RULES_BYTES_MAX)
    } else {
        Ok(())
    }
}

/// True also if the budget ends before a page is found that matches a pattern.
fn may_match(
    records: &mut Records,
    root: FolderId,
    target: RuleTarget,
    budget: &mut usize,
) -> bool {
    let text = target.text();
    let Some((start, _)) =
        text.split_once('*').filter(|_| matches!(target, RuleTarget::Pattern(_)))
    else {
        return tree::find(records, root, text).is_some_and(|found| {
            let slash = if found.folder().is_some() { "/" } else { "" };
            target.matches(&[text.trim_end_matches('/'), slash].concat())
        });
    };
    let path = start.rsplit_once('/').map_or("", |(folder, _)| folder);
    let Some(folder) = tree::find(records, root, path).and_then(|found| found.folder()) else {
        return false;
    };
    let mut walk = Walk::below(folder, path);
    while *budget > 0 {
        let Some((_, resource)) = walk.next(records) else { return false };
        *budget -= 1;
        if resource.page().is_some() && target.matches(walk.path()) {
            return true;
        }
    }
    true
}
