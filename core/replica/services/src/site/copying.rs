//! Copies of pages and folders. A copy shares its original's blob.

use troika_operations::site::{Counted, Kind, Refusal, Resource};

use super::blobs;
use super::records::Records;
use super::tree::{self, Spot};

/// A copy is one step, and all other requests wait for it.
pub const COPIED_ENTRIES_MAX: usize = 10_000;
const COPIED_BYTES_MAX: u64 = 64 * 1024 * 1024;

pub fn copy(
    records: &mut Records,
    original: &Resource,
    with_entries: bool,
) -> Result<Resource, Refusal> {
    let (top, mut copied) = (copy_one(records, original), 0);
    let bytes_max = records.ledger().used_bytes + COPIED_BYTES_MAX;
    let mut folders = Vec::from_iter(original.folder().zip(top.folder()).filter(|_| with_entries));
    while let Some((from, to)) = folders.pop() {
        for group in 0..tree::groups(records, from) {
            for name in tree::names(records, from, group) {
                let Some(original) = tree::child(records, from, &name) else { continue };
                let copy = copy_one(records, &original);
                folders.extend(original.folder().zip(copy.folder()));
                Spot::of(records, to, &name).fill(records, copy);
                copied += 1;
            }
            if copied > COPIED_ENTRIES_MAX || records.ledger().used_bytes > bytes_max {
                return Err(Refusal::TooMany(Counted::CopiedEntries));
            }
        }
    }
    Ok(top)
}

fn copy_one(records: &mut Records, original: &Resource) -> Resource {
    let kind = match original.page() {
        Some(page) => {
            blobs::share(records, page);
            Kind::Page(page.clone())
        }
        None => Kind::Folder(records.new_id()),
    };
    Resource { properties: original.properties.clone(), ..Resource::new(kind, records.time()) }
}
