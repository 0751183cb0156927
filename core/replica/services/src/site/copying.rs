//! Copies pages and folders. A copy shares its original's blob.

use troika_operations::site::{Resource, ResourceKind};
use troika_operations::{ServiceError, ServiceLimit};

use super::tree::{self, EntrySlot};
use crate::storage::WriteBatch;
use crate::{Result, blobs};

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
