//! Giving space back. A folder is discarded at once, and taken apart a little at a time.

use troika_operations::site::{FolderId, Kind, Resource};

use super::blobs;
use super::records::{Key, Records};
use super::tree::{self, Spot};

/// For what has been taken out of its folder.
pub fn discard(records: &mut Records, resource: Option<Resource>) {
    match resource.map(|resource| resource.kind) {
        Some(Kind::Page(page)) => blobs::release(records, &page),
        Some(Kind::Folder(folder)) => discard_folder(records, folder),
        None => {}
    }
}

/// For a release or a draft.
pub fn discard_tree(records: &mut Records, root: FolderId) {
    records.delete_above_level_3(Key::TreeSummary(root));
    discard_folder(records, root);
}

fn discard_folder(records: &mut Records, folder: FolderId) {
    let place = records.ledger().discarded.push();
    records.store(Key::Discarded(place), &folder);
}

/// Returns whether there was anything to do.
pub fn collect_one(records: &mut Records) -> bool {
    let Some(place) = records.ledger().discarded.front() else { return false };
    let Some(folder) = records.load(Key::Discarded(place)) else { return false };
    let last_group = tree::groups(records, folder).saturating_sub(1);
    match tree::names(records, folder, last_group).pop() {
        Some(name) => {
            let resource = Spot::of(records, folder, &name).clear(records);
            discard(records, resource);
        }
        None => {
            records.delete(Key::Rules(folder));
            records.delete(Key::Discarded(place));
            records.ledger().discarded.pop();
        }
    }
    true
}
