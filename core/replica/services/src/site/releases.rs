//! Replaces a whole site atomically. A draft is a separate tree that shares the bodies of unchanged
//! pages with the live tree. Publishing it, or rolling back, swaps the site's root.

use troika_operations::auth::Access;
use troika_operations::settings::Hosts;
use troika_operations::site::{
    FolderId, KEPT_PAGES_MAX, KeptPage, KeptRelease, ReleaseStep, ResourceKind, SiteSummary,
    SiteTarget, media_type_of,
};
use troika_operations::{Response, ServiceError};
use troika_wire::bundle::UnixMs;

use super::scope::{Releases, Scope};
use super::summary::{self, TreeSummary};
use super::{certificates, content_type, drafts, garbage, rules};
use crate::auth::Requester;
use crate::storage::history::DeployHistory;
use crate::storage::{Key, WriteBatch};
use crate::{Result, ensure};

pub fn execute_step(
    batch: &mut WriteBatch,
    caller: Requester,
    target: &SiteTarget,
    step: ReleaseStep,
) -> Result<Response> {
    let scope = Scope::resolve(batch, caller, target)?;
    let access = if step == ReleaseStep::Describe { Access::Read } else { Access::Write };
    scope.require(batch, "/", access)?;
    ensure(scope.site == target.host, ServiceError::NoSuchName)?;
    match step {
        ReleaseStep::Describe => return Ok(Response::Site(describe(batch, &scope))),
        ReleaseStep::Begin => {
            let root = drafts::begin(batch, scope.site);
            summary::begin(batch, root);
            return Ok(Response::Draft(root));
        }
        ReleaseStep::Keep(_) | ReleaseStep::Publish { .. } if scope.is_live() => {
            return Err(ServiceError::NoSuchDraft);
        }
        ReleaseStep::Keep(pages) => return keep(batch, &scope, pages).map(Response::Missing),
        ReleaseStep::SetRules { rules, make_public } => {
            // A draft's rules are checked when it is published.
            let rules = match scope.is_live() {
                true => rules::validate_replacement(batch, &scope, rules, &make_public)?,
                false => rules,
            };
            rules::store(batch, scope.root, &rules)?;
        }
        ReleaseStep::Publish { make_public } => publish(batch, &scope, &make_public)?,
        ReleaseStep::RollBack { to, make_public } => roll_back(batch, &scope, to, &make_public)?,
        ReleaseStep::Delete(release) if release == scope.releases.live => {
            return Err(ServiceError::IsLive);
        }
        ReleaseStep::Delete(release) => {
            let mut kept = history(batch, scope.site, scope.releases.live);
            kept.remove(release).ok_or(ServiceError::NoSuchRelease)?;
            garbage::discard_tree(batch, release);
            batch.store(Key::Releases(scope.site), &kept);
        }
    }
    certificates::update_sites(batch, scope.site);
    Ok(Response::Done)
}

/// The site's releases, each with the time at which it was published.
pub fn history(batch: &mut WriteBatch, site: &str, live: FolderId) -> DeployHistory<UnixMs> {
    batch.load(Key::Releases(site)).unwrap_or(DeployHistory::starting_with(live, 0))
}

/// Includes the default site.
pub fn all_sites(batch: &mut WriteBatch) -> Vec<(String, Releases)> {
    let names = batch.load_or_default::<Hosts>(Key::Hosts).into_keys().chain([String::new()]);
    names.map(|name| (name.clone(), batch.load_or_default(Key::Site(&name)))).collect()
}

pub fn discard_all(batch: &mut WriteBatch, site: &str, releases: Releases) {
    let kept = history(batch, site, releases.live);
    for root in releases.level_3_previous.into_iter().chain(kept.iter().map(|one| one.number)) {
        garbage::discard_tree(batch, root);
    }
    batch.delete(Key::Releases(site));
}

fn describe(batch: &mut WriteBatch, scope: &Scope) -> SiteSummary {
    let live = scope.releases.live;
    let kept = history(batch, scope.site, live);
    let releases = kept.iter().map(|one| KeptRelease { number: one.number, published: one.item });
    SiteSummary {
        host: scope.site.to_owned(),
        release: live,
        previous_release: kept.before(live).map(|one| one.number),
        releases: releases.collect(),
        rules: rules::load(batch, scope),
        used_bytes: batch.space_usage().used_bytes,
    }
}

fn keep(batch: &mut WriteBatch, scope: &Scope, pages: Vec<KeptPage>) -> Result<Vec<String>> {
    ensure(pages.len() <= KEPT_PAGES_MAX, ServiceError::Malformed)?;
    let mut missing = Vec::new();
    for KeptPage { path, digest } in pages {
        let Some(mut same) = drafts::find_same(batch, scope.releases.live, &path, digest) else {
            missing.push(path);
            continue;
        };
        let ResourceKind::Page(page) = &mut same.kind else { return Err(ServiceError::Malformed) };
        content_type::refresh(batch, page, media_type_of(&path));
        let added = summary::fingerprint(&path, Some((digest, &page.content_type)));
        let was_free = drafts::add_shared(batch, scope.root, &path, same)?;
        summary::update(batch, scope.root, path.len(), was_free.then_some(added));
    }
    Ok(missing)
}

fn publish(batch: &mut WriteBatch, scope: &Scope, make_public: &[String]) -> Result<()> {
    let (site, draft, live) = (scope.site, scope.root, scope.releases.live);
    let current_rules = rules::load_own(batch, live).unwrap_or_default();
    let rules = match rules::load_own(batch, draft) {
        Some(own) => rules::validate_replacement(batch, scope, own, make_public)?,
        None => {
            let mut inherited = current_rules.clone();
            inherited.make_public(make_public);
            inherited
        }
    };
    rules::check_renamed(batch, scope, &rules, make_public)?;
    let [new, old] = [draft, live].map(|root| TreeSummary::load(batch, root).fingerprint);
    let mut kept = history(batch, site, live);
    // An identical release replaces the live one, so that the rollback target stays the same.
    let replaced = match new.is_some() && new == old && rules == current_rules {
        true => kept.replace(live, draft, batch.time()),
        false => kept.push(draft, batch.time(), live),
    };
    replaced.into_iter().for_each(|gone| garbage::discard_tree(batch, gone.number));
    drafts::end(batch, draft);
    rules::store(batch, draft, &rules)?;
    batch.store(Key::Releases(site), &kept);
    batch.store(Key::Site(site), &Releases { live: draft, ..scope.releases });
    Ok(())
}

/// A rollback is urgent, so it is not rejected for exposing a private folder. The folder stays
/// private instead.
fn roll_back(
    batch: &mut WriteBatch,
    scope: &Scope,
    to: Option<FolderId>,
    make_public: &[String],
) -> Result<()> {
    let live = scope.releases.live;
    let kept = history(batch, scope.site, live);
    let back = match to {
        Some(number) => kept.get(number).ok_or(ServiceError::NoSuchRelease)?.number,
        None => kept.before(live).ok_or(ServiceError::NoPreviousRelease)?.number,
    };
    let [current_rules, mut rules] =
        [live, back].map(|root| rules::load_own(batch, root).unwrap_or_default());
    current_rules.private_folders().for_each(|folder| rules.keep_private(&current_rules, folder));
    rules.make_public(make_public);
    rules::store(batch, back, &rules)?;
    let releases = Releases { live: back, rolled_back_at: batch.time(), ..scope.releases };
    batch.store(Key::Site(scope.site), &releases);
    Ok(())
}
