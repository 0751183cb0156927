//! Copies and moves pages and folders. A copy shares its original's blob.

use troika_operations::site::{FolderId, PATH_BYTES_MAX, Resource, ResourceKind, media_type_of};
use troika_operations::{ServiceError, ServiceLimit};

use super::summary::{self, TreeSummary};
use super::tree::{self, EntrySlot, TreeWalk, WALKED_ENTRIES_MAX};
use super::{Scope, content_type, rules};
use crate::storage::WriteBatch;
use crate::{Result, blobs, ensure};

/// Bounded because a copy is one operation, which blocks all other requests.
pub const COPIED_ENTRIES_MAX: usize = 10_000;
const COPIED_BYTES_MAX: u64 = 64 * 1024 * 1024;

pub fn copy(batch: &mut WriteBatch, original: &Resource, with_entries: bool) -> Result<Resource> {
    let (top, mut copied) = (copy_one(batch, original), 0);
    let bytes_max = batch.space_usage().used_bytes + COPIED_BYTES_MAX;
    let mut folders = Vec::from_iter(original.folder().zip(top.folder()).filter(|_| with_entries));
    while let Some((from, to)) = folders.pop() {
        for group in 0..tree::groups(batch, from) {
            for name in tree::names(batch, from, group) {
                let Some(original) = tree::child(batch, from, &name) else { continue };
                let copy = copy_one(batch, &original);
                folders.extend(original.folder().zip(copy.folder()));
                EntrySlot::load(batch, to, &name).set(batch, copy);
                copied += 1;
            }
            if copied > COPIED_ENTRIES_MAX || batch.space_usage().used_bytes > bytes_max {
                return Err(ServiceError::TooMany(ServiceLimit::CopiedEntries));
            }
        }
    }
    Ok(top)
}

fn copy_one(batch: &mut WriteBatch, original: &Resource) -> Resource {
    let kind = match original.page() {
        Some(page) => {
            blobs::share(batch, page);
            ResourceKind::Page(page.clone())
        }
        None => ResourceKind::Folder(batch.new_id()),
    };
    Resource { properties: original.properties.clone(), ..Resource::new(kind, batch.time()) }
}

/// Updates the content type, the rules and the path length bound for the resource's new path.
pub fn rename(batch: &mut WriteBatch, scope: &Scope, to: &str, moved: &mut Resource) -> Result<()> {
    let (from, to) = (scope.path.trim_end_matches('/'), to.trim_end_matches('/'));
    let longest = match &mut moved.kind {
        ResourceKind::Page(page) => {
            content_type::update_for_rename(batch, page, media_type_of(from), media_type_of(to));
            to.len()
        }
        ResourceKind::Folder(_) if to.len() <= from.len() => to.len(),
        ResourceKind::Folder(folder) if tree::groups(batch, *folder) == 0 => to.len(),
        ResourceKind::Folder(folder) => {
            // A walk cannot see the uncommitted copy, so it walks the original.
            let original = tree::find_folder(batch, scope.root, from);
            let bound = TreeSummary::load(batch, scope.root).path_bytes_bound;
            longest_path(batch, original.unwrap_or(*folder), to)
                .unwrap_or(bound + to.len() - from.len())
        }
    };
    ensure(longest <= PATH_BYTES_MAX, ServiceError::PathTooLong)?;
    summary::raise_bound(batch, scope.root, longest);
    rules::rename(batch, scope, from, to)
}

/// The longest path if the folder were at `path`, or `None` if it has too many entries to walk.
fn longest_path(batch: &WriteBatch, folder: FolderId, path: &str) -> Option<usize> {
    let (mut walk, mut longest) = (TreeWalk::below(folder, path), path.len());
    for _ in 0..=WALKED_ENTRIES_MAX {
        if walk.next(batch).is_none() {
            return Some(longest);
        }
        longest = longest.max(walk.path.len());
    }
    None
}
