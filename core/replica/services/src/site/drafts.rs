//! The trees that are being filled to replace a site. A site has at most one.

use serde::{Deserialize, Serialize};
use troika_operations::site::{FolderId, Refusal, Resource};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use super::deadline::Deadline;
use super::records::{Key, Records};
use super::tree::{self, Spot};
use super::{blobs, garbage};

const DRAFT_MS: UnixMs = 24 * 60 * 60 * 1000;

#[derive(Serialize, Deserialize)]
struct Draft {
    site: String,
    root: FolderId,
    deadline: Deadline,
}

pub fn begin(records: &mut Records, site: &str) -> FolderId {
    drop_of(records, site);
    let (root, deadline) = (records.new_id(), Deadline::after(records.time(), DRAFT_MS));
    let mut drafts: Vec<Draft> = records.load_or_default(Key::Drafts);
    drafts.push(Draft { site: site.to_owned(), root, deadline });
    records.store_list(Key::Drafts, &drafts);
    root
}

pub fn check(records: &mut Records, site: &str, root: FolderId) -> Result<(), Refusal> {
    let drafts: Vec<Draft> = records.load_or_default(Key::Drafts);
    let is_open = drafts.iter().any(|draft| draft.site == site && draft.root == root);
    if is_open { Ok(()) } else { Err(Refusal::NoSuchDraft) }
}

pub fn roots(records: &mut Records) -> Vec<FolderId> {
    records.load_or_default::<Vec<Draft>>(Key::Drafts).iter().map(|draft| draft.root).collect()
}

/// The live page at that path, if its body has that digest.
pub fn find_same(
    records: &mut Records,
    live: FolderId,
    path: &str,
    digest: Digest,
) -> Option<Resource> {
    tree::find(records, live, path)
        .filter(|one| one.page().is_some_and(|page| page.digest == digest))
}

/// Adds a page that shares its body with a live one. Returns whether its name was free.
pub fn add_shared(
    records: &mut Records,
    draft: FolderId,
    path: &str,
    resource: Resource,
) -> Result<bool, Refusal> {
    resource.page().into_iter().for_each(|page| blobs::share(records, page));
    let old = Spot::making_folders(records, draft, path)?.fill(records, resource);
    let was_free = old.is_none();
    garbage::discard(records, old);
    Ok(was_free)
}

/// Its tree stays.
pub fn end(records: &mut Records, root: FolderId) {
    take(records, |draft| draft.root == root);
}

pub fn drop_of(records: &mut Records, site: &str) {
    drop_all(records, |draft| draft.site == site);
}

pub fn drop_old(records: &mut Records) {
    let (now, mut drafts) = (records.time(), records.load_or_default::<Vec<Draft>>(Key::Drafts));
    if drafts.iter_mut().fold(false, |changed, draft| draft.deadline.advance(now) | changed) {
        records.store_list(Key::Drafts, &drafts);
    }
    drop_all(records, |draft| draft.deadline.is_over(now));
}

fn drop_all(records: &mut Records, is_over: impl Fn(&Draft) -> bool) {
    for draft in take(records, is_over) {
        garbage::discard_tree(records, draft.root);
    }
}

fn take(records: &mut Records, is_taken: impl Fn(&Draft) -> bool) -> Vec<Draft> {
    let drafts: Vec<Draft> = records.load_or_default(Key::Drafts);
    let (taken, rest): (Vec<_>, Vec<_>) = drafts.into_iter().partition(is_taken);
    if !taken.is_empty() {
        records.store_list(Key::Drafts, &rest);
    }
    taken
}
