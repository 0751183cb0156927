//! Garbage collection. A folder is unlinked at once, and its entries are deleted incrementally.

use troika_operations::site::{FolderId, Resource, ResourceKind};

use super::tree;
use crate::blobs;
use crate::storage::{Key, WriteBatch};

const ENTRIES_PER_STEP: usize = 2048;
const BYTES_PER_STEP: u64 = 8 << 20;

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
    batch.delete(Key::TreeSummary(root));
    discard_folder(batch, root);
}

pub fn discard_folder(batch: &mut WriteBatch, folder: FolderId) {
    let index = batch.space_usage().discarded.end;
    batch.space_usage().discarded.end += 1;
    batch.store(Key::Discarded(index), &folder);
}

pub fn collect(batch: &mut WriteBatch) {
    let end = batch.begin_pass();
    while let Some(index) = batch.space_usage().discarded.clone().next()
        && let Some(folder) = batch.load(Key::Discarded(index))
        && !batch.is_pass_over(end)
    {
        if !delete_first_entries(batch, folder) {
            batch.delete(Key::Rules(folder));
            batch.delete(Key::Discarded(index));
            batch.space_usage().discarded.start += 1;
        }
    }
}

/// Returns whether the folder had any.
fn delete_first_entries(batch: &mut WriteBatch, folder: FolderId) -> bool {
    let mut bytes = 0;
    let first =
        tree::entries(batch, folder, None).take(ENTRIES_PER_STEP).map_while(|(name, resource)| {
            (bytes < BYTES_PER_STEP)
                .then(|| bytes += tree::cost(&name, &resource))
                .map(|()| (name, resource))
        });
    let entries = Vec::from_iter(first);
    let Some((last, _)) = entries.last() else { return false };
    batch.delete_range(&Key::Entry(folder, "").until(Key::Entry(folder, &format!("{last}\0"))));
    batch.space_usage().used_bytes -= bytes;
    entries.into_iter().for_each(|(_, resource)| discard(batch, Some(resource)));
    true
}
