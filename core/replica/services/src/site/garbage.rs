//! Garbage collection. A folder is unlinked at once, and its entries are deleted incrementally.

use troika_operations::site::{FolderId, Resource, ResourceKind};

use super::tree::{self, EntrySlot};
use crate::blobs;
use crate::storage::{Key, WriteBatch};

/// Frees a resource that has been removed from its folder.
pub fn discard(batch: &mut WriteBatch, resource: Option<Resource>) {
    match resource.map(|resource| resource.kind) {
        Some(ResourceKind::Page(page)) => blobs::release(batch, &page),
        Some(ResourceKind::Folder(folder)) => discard_folder(batch, folder),
        None => {}
    }
}

/// Frees a release or a draft.
pub fn discard_tree(batch: &mut WriteBatch, root: FolderId) {
    batch.delete_above_level_3(Key::TreeSummary(root));
    discard_folder(batch, root);
}

fn discard_folder(batch: &mut WriteBatch, folder: FolderId) {
    let index = batch.space_usage().discarded.end;
    batch.space_usage().discarded.end += 1;
    batch.store(Key::Discarded(index), &folder);
}

/// Returns whether there was anything to do.
pub fn collect_one(batch: &mut WriteBatch) -> bool {
    let Some(index) = batch.space_usage().discarded.clone().next() else { return false };
    let Some(folder) = batch.load(Key::Discarded(index)) else { return false };
    let last_group = tree::groups(batch, folder).saturating_sub(1);
    match tree::names(batch, folder, last_group).pop() {
        Some(name) => {
            let resource = EntrySlot::load(batch, folder, &name).remove(batch);
            discard(batch, resource);
        }
        None => {
            batch.delete(Key::Rules(folder));
            batch.delete(Key::Discarded(index));
            batch.space_usage().discarded.start += 1;
        }
    }
    true
}
