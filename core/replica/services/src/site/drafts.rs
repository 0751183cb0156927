//! Drafts: trees that are being uploaded to replace a site. A site has at most one.

use serde::{Deserialize, Serialize};
use troika_operations::ServiceError;
use troika_operations::site::{FolderId, Resource};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use super::tree::{self, EntrySlot};
use super::{copying, garbage};
use crate::storage::clock::{self, Deadline};
use crate::storage::{Key, WriteBatch};
use crate::{Result, blobs, ensure};

const DRAFT_MS: UnixMs = 24 * 60 * 60 * 1000;

#[derive(Serialize, Deserialize)]
struct Draft {
    site: String,
    root: FolderId,
    deadline: Deadline,
}

fn load(batch: &mut WriteBatch) -> Vec<Draft> {
    batch.load_or_default(Key::Drafts)
}

pub fn begin(batch: &mut WriteBatch, site: &str) -> FolderId {
    discard_for_site(batch, site);
    let (root, deadline) = (batch.new_id(), Deadline::after(batch, DRAFT_MS));
    let mut drafts = load(batch);
    drafts.push(Draft { site: site.to_owned(), root, deadline });
    batch.store_list(Key::Drafts, &drafts);
    root
}

pub fn check(batch: &mut WriteBatch, site: &str, root: FolderId) -> Result<()> {
    let is_open = load(batch).iter().any(|draft| draft.site == site && draft.root == root);
    ensure(is_open, ServiceError::NoSuchDraft)
}

pub fn roots(batch: &mut WriteBatch) -> Vec<FolderId> {
    load(batch).iter().map(|draft| draft.root).collect()
}

/// The live page at that path, if its body has that digest.
pub fn find_same(
    batch: &mut WriteBatch,
    live: FolderId,
    path: &str,
    digest: Digest,
) -> Option<Resource> {
    tree::find(batch, live, path).filter(|one| one.page().is_some_and(|page| page.digest == digest))
}

/// Adds a page that shares its body with a live one. Returns whether its name was free.
pub fn add_shared(
    batch: &mut WriteBatch,
    draft: FolderId,
    path: &str,
    resource: Resource,
) -> Result<bool> {
    resource.page().into_iter().for_each(|page| blobs::share(batch, page));
    let old = EntrySlot::creating_parents(batch, draft, path)?.set(batch, resource);
    let was_free = old.is_none();
    copying::record_change(batch, draft, path, copying::Changed::Everything);
    garbage::discard(batch, old);
    Ok(was_free)
}

/// Removes the draft from the list, but keeps its tree.
pub fn end(batch: &mut WriteBatch, root: FolderId) {
    take(batch, |draft| draft.root == root);
}

pub fn discard_for_site(batch: &mut WriteBatch, site: &str) {
    discard_where(batch, |draft| draft.site == site);
}

pub fn discard_expired(batch: &mut WriteBatch) {
    let (now, mut drafts) = (clock::now(batch), load(batch));
    if drafts.iter_mut().fold(false, |changed, draft| draft.deadline.advance(now) | changed) {
        batch.store_list(Key::Drafts, &drafts);
    }
    discard_where(batch, |draft| draft.deadline.is_over(now));
}

fn discard_where(batch: &mut WriteBatch, is_over: impl Fn(&Draft) -> bool) {
    for draft in take(batch, is_over) {
        garbage::discard_tree(batch, draft.root);
    }
}

fn take(batch: &mut WriteBatch, is_taken: impl Fn(&Draft) -> bool) -> Vec<Draft> {
    let (taken, rest): (Vec<_>, Vec<_>) = load(batch).into_iter().partition(is_taken);
    if !taken.is_empty() {
        batch.store_list(Key::Drafts, &rest);
    }
    taken
}
