//! What changes when a page or a folder gets another path.

use troika_operations::ServiceError;
use troika_operations::site::{FolderId, PATH_BYTES_MAX, Resource, ResourceKind, media_type_of};

use super::summary::{self, TreeSummary};
use super::tree::{TreeWalk, WALKED_ENTRIES_MAX};
use super::{Scope, content_type, rules};
use crate::storage::WriteBatch;
use crate::{Result, ensure};

/// Updates the content type, the rules and the path length bound for the resource's new path.
pub fn rename(batch: &mut WriteBatch, scope: &Scope, to: &str, moved: &mut Resource) -> Result<()> {
    let (from, to) = (scope.path.trim_end_matches('/'), to.trim_end_matches('/'));
    let longest = match &mut moved.kind {
        ResourceKind::Page(page) => {
            content_type::update_for_rename(batch, page, media_type_of(from), media_type_of(to));
            to.len()
        }
        ResourceKind::Folder(_) if to.len() <= from.len() => to.len(),
        ResourceKind::Folder(folder) => {
            let bound = TreeSummary::load(batch, scope.root).path_bytes_bound;
            longest_path(batch, *folder, to).unwrap_or(bound + to.len() - from.len())
        }
    };
    ensure(longest <= PATH_BYTES_MAX, ServiceError::PathTooLong)?;
    summary::raise_bound(batch, scope.root, longest);
    rules::rename(batch, scope, from, to)
}

/// The longest path if the folder were at `path`, or `None` if it has too many entries to walk.
fn longest_path(batch: &WriteBatch, folder: FolderId, path: &str) -> Option<usize> {
    let (mut walk, mut longest) = (TreeWalk::below(folder, path), path.len());
    for _ in (0..=WALKED_ENTRIES_MAX).take_while(|_| batch.transaction.has_budget()) {
        if walk.next(batch).is_none() {
            return Some(longest);
        }
        longest = longest.max(walk.path.len());
    }
    None
}
