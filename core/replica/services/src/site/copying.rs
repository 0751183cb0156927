//! Copies pages and folders. A copy shares its original's blob.
//!
//! A large folder takes several operations, and its copy is in no site until the last. Paths that are
//! written meanwhile are copied again, so the copy shows the folder as it is in that last operation.

use serde::{Deserialize, Serialize};
use troika_operations::site::{FolderId, Resource, ResourceKind, is_within};
use troika_operations::{ServiceError, ServiceLimit};
use troika_wire::bundle::UnixMs;

use super::tree::{self, EntrySlot};
use super::{Scope, garbage};
use crate::storage::{Key, WriteBatch, clock};
use crate::{Result, blobs, ensure};

const UNFINISHED_MAX: usize = 16;
/// Troxy continues a copy at once, unless it was refused or its client has left.
const IDLE_MS: UnixMs = 10 * 1000;
const ENTRIES_AT_ONCE: usize = 128;
/// Release 0.1.0 copied in one operation, and refused more than this.
const LEVEL_3_ENTRIES_MAX: usize = 10_000;
const LEVEL_3_BYTES_MAX: u64 = 64 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
struct FolderCopy {
    root: FolderId,
    /// Of the original, without a final slash.
    path: String,
    original: FolderId,
    copy: FolderId,
    /// The entries to copy next, the innermost folder last.
    open: Vec<OpenFolder>,
    deadline: u64,
}

#[derive(Serialize, Deserialize)]
struct OpenFolder {
    from: FolderId,
    to: FolderId,
    last_name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Changed {
    Properties,
    Everything,
}

/// Copies a page, or a folder without its entries.
pub fn copy_one(batch: &mut WriteBatch, original: &Resource) -> Resource {
    let kind = match original.page() {
        Some(page) => {
            blobs::share(batch, page);
            ResourceKind::Page(page.clone())
        }
        None => ResourceKind::Folder(batch.new_id()),
    };
    Resource { properties: original.properties.clone(), ..Resource::new(kind, batch.time()) }
}

/// Returns `None` if the request must be sent again to continue.
pub fn copy(batch: &mut WriteBatch, scope: &Scope, top: &Resource) -> Result<Option<Resource>> {
    let Some(original) = top.folder() else { return Ok(Some(copy_one(batch, top))) };
    let mut job = take(batch, |job| job.original == original).pop().unwrap_or_else(|| {
        let (path, copy) = (scope.path.trim_end_matches('/').into(), batch.new_id());
        let open = vec![OpenFolder { from: original, to: copy, last_name: None }];
        FolderCopy { root: scope.root, path, original, copy, open, deadline: 0 }
    });
    let (end, mut entries) = (batch.begin_pass(), 0);
    let bytes_max = batch.space_usage().used_bytes + LEVEL_3_BYTES_MAX;
    while let Some(copied) = job.step(batch) {
        entries += copied;
        if batch.is_level_3() {
            let bytes = batch.space_usage().used_bytes;
            let fits = entries <= LEVEL_3_ENTRIES_MAX && bytes <= bytes_max;
            ensure(fits, ServiceError::TooMany(ServiceLimit::Copies))?;
        } else if !batch.transaction.has_budget() || batch.is_pass_over(end) {
            let mut jobs = load(batch);
            ensure(jobs.len() < UNFINISHED_MAX, ServiceError::TooMany(ServiceLimit::Copies))?;
            jobs.push(FolderCopy { deadline: clock::deadline(batch, IDLE_MS), ..job });
            batch.store_list(Key::Copies, &jobs);
            batch.transaction.leave_unfinished();
            return Ok(None);
        }
    }
    let folder = Resource::new(ResourceKind::Folder(job.copy), batch.time());
    Ok(Some(Resource { properties: top.properties.clone(), ..folder }))
}

/// Call this for each change to a tree.
pub fn record_change(batch: &mut WriteBatch, root: FolderId, path: &str, changed: Changed) {
    for job in load(batch).iter().filter(|job| job.root == root) {
        if is_within(&job.path, path) {
            discard_where(batch, |other| other.copy == job.copy && changed == Changed::Everything);
        } else if is_within(path, &job.path) {
            let key = Key::ChangedOriginal(job.copy, path[job.path.len()..].trim_matches('/'));
            batch.store(key, &changed.max(batch.peek(key).unwrap_or(changed)));
        }
    }
}

pub fn discard_idle(batch: &mut WriteBatch) {
    let now = clock::now(batch);
    discard_where(batch, |job| job.deadline <= now);
}

impl FolderCopy {
    /// Returns how many entries it copied, or `None` if the copy is complete.
    fn step(&mut self, batch: &mut WriteBatch) -> Option<usize> {
        let Some(OpenFolder { from, to, last_name }) = self.open.pop() else {
            let paths = Key::ChangedOriginal(self.copy, "").as_prefix();
            let (path, changed) = batch.entries(&paths, size_of::<FolderId>()).next()?;
            self.copy_again(batch, &String::from_utf8_lossy(&path), changed);
            return Some(1);
        };
        let entries = tree::entries(batch, from, last_name.as_deref()).take(ENTRIES_AT_ONCE);
        // A subfolder is copied before the entries that follow it.
        let mut is_after_folder = false;
        let entries = Vec::from_iter(entries.take_while(|(_, resource)| {
            !std::mem::replace(&mut is_after_folder, resource.folder().is_some())
        }));
        let last_name = entries.last().map(|(name, _)| name.clone());
        self.open.extend(last_name.is_some().then_some(OpenFolder { from, to, last_name }));
        for (name, original) in &entries {
            self.add(batch, EntrySlot::vacant(to, name), original);
        }
        Some(entries.len())
    }

    /// Replaces the first entry on the path that is not a folder in both trees, or else the last.
    fn copy_again(&mut self, batch: &mut WriteBatch, path: &str, changed: Changed) {
        batch.delete(Key::ChangedOriginal(self.copy, path));
        let (mut from, mut to, mut names) = (self.original, self.copy, path.split('/').peekable());
        while let Some(name) = names.next() {
            let (original, slot) =
                (tree::child(batch, from, name), EntrySlot::load(batch, to, name));
            let folders = [original.as_ref(), slot.resource()].map(|it| it?.folder());
            if let ([Some(next_from), Some(next_to)], Some(_)) = (folders, names.peek()) {
                (from, to) = (next_from, next_to);
                continue;
            }
            if let ([Some(_), Some(_)], Changed::Properties) = (folders, changed)
                && let Some((Resource { properties, .. }, copy)) =
                    original.clone().zip(slot.resource().cloned())
            {
                slot.set(batch, Resource { properties, ..copy });
                return;
            }
            let outdated = slot.remove(batch);
            garbage::discard(batch, outdated);
            if let Some(original) = original {
                self.add(batch, EntrySlot::vacant(to, name), &original);
            }
            return;
        }
    }

    fn add(&mut self, batch: &mut WriteBatch, slot: EntrySlot, original: &Resource) {
        let copy = copy_one(batch, original);
        let folders = original.folder().zip(copy.folder());
        self.open.extend(folders.map(|(from, to)| OpenFolder { from, to, last_name: None }));
        slot.set(batch, copy);
    }
}

fn load(batch: &mut WriteBatch) -> Vec<FolderCopy> {
    batch.peek(Key::Copies).unwrap_or_default()
}

fn discard_where(batch: &mut WriteBatch, is_over: impl Fn(&FolderCopy) -> bool) {
    for FolderCopy { copy, .. } in take(batch, is_over) {
        batch.delete_range(&Key::ChangedOriginal(copy, "").as_prefix());
        garbage::discard_folder(batch, copy);
    }
}

fn take(batch: &mut WriteBatch, is_taken: impl Fn(&FolderCopy) -> bool) -> Vec<FolderCopy> {
    let (taken, rest): (Vec<_>, Vec<_>) = load(batch).into_iter().partition(is_taken);
    if !taken.is_empty() {
        batch.store_list(Key::Copies, &rest);
    }
    taken
}
