//! Replacing a whole site at once. A draft is a tree of its own, which shares the bodies of
//! unchanged pages with the live one. Publishing it, or rolling back, swaps the site's root.

use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;
use troika_wire::site::{
    Access, Answer, FolderId, KEPT_PAGES_MAX, Refusal, Rules, SiteSummary, Step, Target,
};

use super::deadline::Deadline;
use super::records::{Key, Records};
use super::scope::{Caller, Releases, Scope};
use super::tree::{self, Spot};
use super::{blobs, garbage};

const DRAFT_MS: UnixMs = 24 * 60 * 60 * 1000;

#[derive(Serialize, Deserialize)]
struct Draft {
    site: String,
    root: FolderId,
    deadline: Deadline,
}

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
    let Scope { site, releases: Releases { live, previous, rolled_back_at }, root, .. } = scope;
    match step {
        Step::Describe => {
            let (rules, used_bytes) =
                (records.load_or_default(Key::Rules(root)), records.ledger().used_bytes);
            let (host, release, previous_release) = (site.to_owned(), live, previous);
            return Ok(Answer::Site(SiteSummary {
                host,
                release,
                previous_release,
                rules,
                used_bytes,
            }));
        }
        Step::Begin => return Ok(Answer::Draft(begin(records, site, live))),
        Step::Keep(_) | Step::Publish if scope.is_live() => return Err(Refusal::NoSuchDraft),
        Step::Keep(pages) => return keep(records, live, root, pages).map(Answer::Missing),
        Step::SetRules(rules) => records.store(Key::Rules(root), &rules),
        Step::Publish => {
            take_drafts(records, |draft| draft.root == root);
            previous.into_iter().for_each(|oldest| garbage::discard_folder(records, oldest));
            records.store(
                Key::Site(site),
                &Releases { live: root, previous: Some(live), rolled_back_at },
            );
        }
        Step::RollBack => {
            let (back, rolled_back_at) =
                (previous.ok_or(Refusal::NoPreviousRelease)?, records.time());
            records.store(
                Key::Site(site),
                &Releases { live: back, previous: Some(live), rolled_back_at },
            );
        }
    }
    Ok(Answer::Done)
}

pub fn check_draft(records: &mut Records, site: &str, root: FolderId) -> Result<(), Refusal> {
    let drafts: Vec<Draft> = records.load_or_default(Key::Drafts);
    let is_open = drafts.iter().any(|draft| draft.site == site && draft.root == root);
    if is_open { Ok(()) } else { Err(Refusal::NoSuchDraft) }
}

pub fn drop_draft_of(records: &mut Records, site: &str) {
    drop_drafts(records, |draft| draft.site == site);
}

pub fn drop_old_drafts(records: &mut Records) {
    let (now, mut drafts) = (records.time(), records.load_or_default::<Vec<Draft>>(Key::Drafts));
    if drafts.iter_mut().fold(false, |changed, draft| draft.deadline.advance(now) | changed) {
        records.store_list(Key::Drafts, &drafts);
    }
    drop_drafts(records, |draft| draft.deadline.is_over(now));
}

fn begin(records: &mut Records, site: &str, live: FolderId) -> FolderId {
    drop_draft_of(records, site);
    let (root, deadline) = (records.new_id(), Deadline::after(records.time(), DRAFT_MS));
    let mut drafts: Vec<Draft> = records.load_or_default(Key::Drafts);
    drafts.push(Draft { site: site.to_owned(), root, deadline });
    records.store_list(Key::Drafts, &drafts);
    let rules: Rules = records.load_or_default(Key::Rules(live));
    records.store(Key::Rules(root), &rules);
    root
}

fn keep(
    records: &mut Records,
    live: FolderId,
    draft: FolderId,
    pages: Vec<(String, Digest)>,
) -> Result<Vec<String>, Refusal> {
    if pages.len() > KEPT_PAGES_MAX {
        return Err(Refusal::Malformed);
    }
    let mut missing = Vec::new();
    for (path, digest) in pages {
        let found = tree::find(records, live, &path);
        let Some(same) = found.filter(|one| one.page().is_some_and(|page| page.digest == digest))
        else {
            missing.push(path);
            continue;
        };
        same.page().into_iter().for_each(|page| blobs::share(records, page));
        let old = Spot::making_folders(records, draft, &path)?.fill(records, same);
        garbage::discard(records, old);
    }
    Ok(missing)
}

fn drop_drafts(records: &mut Records, is_over: impl Fn(&Draft) -> bool) {
    for draft in take_drafts(records, is_over) {
        garbage::discard_folder(records, draft.root);
    }
}

fn take_drafts(records: &mut Records, is_taken: impl Fn(&Draft) -> bool) -> Vec<Draft> {
    let drafts: Vec<Draft> = records.load_or_default(Key::Drafts);
    let (taken, rest): (Vec<_>, Vec<_>) = drafts.into_iter().partition(is_taken);
    if !taken.is_empty() {
        records.store_list(Key::Drafts, &rest);
    }
    taken
}
