//! Replacing a whole site at once. A draft is a tree of its own, which shares the bodies of
//! unchanged pages with the live one. Publishing it, or rolling back, swaps the site's root.

use troika_operations::site::{
    Access, Answer, FolderId, Hosts, KEPT_PAGES_MAX, KeptPage, KeptRelease, Kind, Refusal, Rules,
    SiteSummary, Step, Target,
};
use troika_wire::bundle::UnixMs;

use super::records::{Key, Records};
use super::scope::{Caller, Releases, Scope};
use super::summary::{self, TreeSummary};
use super::{content_type, drafts, garbage, rules};
use crate::history::History;

pub fn take_step(
    records: &mut Records,
    caller: Caller,
    target: &Target,
    step: Step,
) -> Result<Answer, Refusal> {
    let scope = Scope::of(records, caller, target)?;
    scope.require(
        records,
        "/",
        if step == Step::Describe { Access::Read } else { Access::Write },
    )?;
    if scope.site != target.host {
        return Err(Refusal::NoSuchName);
    }
    match step {
        Step::Describe => return Ok(Answer::Site(describe(records, &scope))),
        Step::Begin => {
            let root = drafts::begin(records, scope.site);
            summary::begin(records, root);
            return Ok(Answer::Draft(root));
        }
        Step::Keep(_) | Step::Publish { .. } if scope.is_live() => {
            return Err(Refusal::NoSuchDraft);
        }
        Step::Keep(pages) => return keep(records, &scope, pages).map(Answer::Missing),
        Step::SetRules { rules, make_public } => {
            // A draft's are checked when it is published.
            let rules = match scope.is_live() {
                true => rules::succeed(records, &scope, rules, &make_public)?,
                false => rules,
            };
            rules::store(records, scope.root, &rules)?;
        }
        Step::Publish { make_public } => publish(records, &scope, &make_public)?,
        Step::RollBack { to, make_public } => roll_back(records, &scope, to, &make_public)?,
        Step::Delete(release) if release == scope.releases.live => return Err(Refusal::IsLive),
        Step::Delete(release) => {
            let mut kept = history(records, scope.site, scope.releases.live);
            kept.remove(release).ok_or(Refusal::NoSuchRelease)?;
            garbage::discard_tree(records, release);
            records.store(Key::Releases(scope.site), &kept);
        }
    }
    Ok(Answer::Done)
}

/// Each with the time at which it was published.
pub fn history(records: &mut Records, site: &str, live: FolderId) -> History<UnixMs> {
    records.load(Key::Releases(site)).unwrap_or(History::starting_with(live, 0))
}

/// The default one too.
pub fn all_sites(records: &mut Records) -> Vec<(String, Releases)> {
    let names = records.load_or_default::<Hosts>(Key::Hosts).into_keys().chain([String::new()]);
    names.map(|name| (name.clone(), records.load_or_default(Key::Site(&name)))).collect()
}

pub fn discard_all(records: &mut Records, site: &str, releases: Releases) {
    let kept = history(records, site, releases.live);
    for root in releases.level_3_previous.into_iter().chain(kept.iter().map(|one| one.number)) {
        garbage::discard_tree(records, root);
    }
    records.delete_above_level_3(Key::Releases(site));
}

fn describe(records: &mut Records, scope: &Scope) -> SiteSummary {
    let live = scope.releases.live;
    let kept = history(records, scope.site, live);
    SiteSummary {
        host: scope.site.to_owned(),
        release: live,
        previous_release: kept.before(live).map(|one| one.number),
        releases: kept
            .iter()
            .map(|one| KeptRelease { number: one.number, published: one.item })
            .collect(),
        rules: rules::of(records, scope),
        used_bytes: records.ledger().used_bytes,
    }
}

fn keep(
    records: &mut Records,
    scope: &Scope,
    pages: Vec<KeptPage>,
) -> Result<Vec<String>, Refusal> {
    if pages.len() > KEPT_PAGES_MAX {
        return Err(Refusal::Malformed);
    }
    let mut missing = Vec::new();
    for KeptPage { path, digest, media_type } in pages {
        let Some(mut same) = drafts::find_same(records, scope.releases.live, &path, digest) else {
            missing.push(path);
            continue;
        };
        let Kind::Page(page) = &mut same.kind else { return Err(Refusal::Malformed) };
        content_type::correct(records, page, &media_type);
        let added = summary::fingerprint(&path, Some((digest, &page.content_type)));
        let was_free = drafts::add_shared(records, scope.root, &path, same)?;
        summary::note_change(records, scope.root, path.len(), was_free.then_some(added));
    }
    Ok(missing)
}

fn publish(records: &mut Records, scope: &Scope, make_public: &[String]) -> Result<(), Refusal> {
    let (site, draft, live) = (scope.site, scope.root, scope.releases.live);
    let in_force: Rules = records.load_or_default(Key::Rules(live));
    let rules = match records.load(Key::Rules(draft)) {
        Some(own) => rules::succeed(records, scope, own, make_public)?,
        None => {
            let mut inherited = in_force.clone();
            inherited.make_public(make_public);
            inherited
        }
    };
    rules::check_renamed(records, scope, &rules, make_public)?;
    let [new, old] = [draft, live].map(|root| TreeSummary::of(records, root).fingerprint);
    let mut kept = history(records, site, live);
    // The same again takes the live release's place, and so does not cost the way back.
    let replaced = match new.is_some() && new == old && rules == in_force {
        true => kept.replace(live, draft, records.time()),
        false => kept.push(draft, records.time(), live),
    };
    replaced.into_iter().for_each(|gone| garbage::discard_tree(records, gone.number));
    drafts::end(records, draft);
    rules::store(records, draft, &rules)?;
    records.store(Key::Releases(site), &kept);
    records.store(Key::Site(site), &Releases { live: draft, ..scope.releases });
    Ok(())
}

/// A rollback is wanted in a hurry, so it is not refused for a private folder. That stays private.
fn roll_back(
    records: &mut Records,
    scope: &Scope,
    to: Option<FolderId>,
    make_public: &[String],
) -> Result<(), Refusal> {
    let live = scope.releases.live;
    let kept = history(records, scope.site, live);
    let back = match to {
        Some(number) => kept.get(number).ok_or(Refusal::NoSuchRelease)?.number,
        None => kept.before(live).ok_or(Refusal::NoPreviousRelease)?.number,
    };
    let [in_force, mut rules]: [Rules; 2] =
        [live, back].map(|root| records.load_or_default(Key::Rules(root)));
    rules.private.extend(in_force.uncovered_by(&rules, make_public));
    rules.make_public(make_public);
    rules::store(records, back, &rules)?;
    let releases = Releases { live: back, rolled_back_at: records.time(), ..scope.releases };
    records.store(Key::Site(scope.site), &releases);
    Ok(())
}
