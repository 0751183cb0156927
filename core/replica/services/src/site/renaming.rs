//! What follows from the new name of something that is moved or copied.

use troika_operations::site::{FolderId, Kind, PATH_BYTES_MAX, Refusal, Resource};

use super::records::Records;
use super::scope::Scope;
use super::summary::{self, TreeSummary};
use super::walk::{WALKED_ENTRIES_MAX, Walk};
use super::{content_type, rules, tree};

pub fn adapt(
    records: &mut Records,
    scope: &Scope,
    (from, to): (&str, &str),
    media_types: &(String, String),
    arriving: &mut Resource,
) -> Result<(), Refusal> {
    let (from, to) = (from.trim_end_matches('/'), to.trim_end_matches('/'));
    let longest = match &mut arriving.kind {
        Kind::Page(page) => {
            content_type::follow_name(records, page, media_types);
            to.len()
        }
        Kind::Folder(_) if to.len() <= from.len() => to.len(),
        Kind::Folder(folder) if tree::groups(records, *folder) == 0 => to.len(),
        Kind::Folder(folder) => {
            // A walk cannot see a copy yet, so it goes through the original.
            let original = tree::find(records, scope.root, from).and_then(|it| it.folder());
            let bound = TreeSummary::of(records, scope.root).path_bytes_bound;
            longest_path(records, original.unwrap_or(*folder), to)
                .unwrap_or(bound + to.len() - from.len())
        }
    };
    if longest > PATH_BYTES_MAX {
        return Err(Refusal::PathTooLong);
    }
    summary::raise_bound(records, scope.root, longest);
    rules::follow(records, scope, from, to)
}

/// If the folder were at `path`. Nothing if it has too many entries to look at.
fn longest_path(records: &Records, folder: FolderId, path: &str) -> Option<usize> {
    let (mut walk, mut longest) = (Walk::below(folder, path), path.len());
    for _ in 0..=WALKED_ENTRIES_MAX {
        if walk.next(records).is_none() {
            return Some(longest);
        }
        longest = longest.max(walk.path().len());
    }
    None
}
