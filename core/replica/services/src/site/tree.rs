//! Folders and their entries. An entry is keyed by its folder's id, so moving a folder or switching
//! a release changes one key.

use serde::{Deserialize, Serialize};
use troika_operations::ServiceError;
use troika_operations::site::{FolderId, PageBody, Resource, ResourceKind};

use crate::Result;
use crate::storage::{Key, WriteBatch};

/// The size that an entry is charged besides its name and contents, so that empty pages count too.
const ENTRY_OVERHEAD_BYTES: usize = 256;
/// The limit for one request, which blocks all other requests.
pub const WALKED_ENTRIES_MAX: usize = 10_000;

/// A name in a folder, and its entry if there is one. It is stale once that folder has changed.
pub struct EntrySlot<'a> {
    folder: FolderId,
    name: &'a str,
    entry: Option<Resource>,
}

pub fn find(batch: &mut WriteBatch, root: FolderId, path: &str) -> Option<Resource> {
    let mut names = path.split('/').filter(|name| !name.is_empty());
    names.try_fold(Resource::new(ResourceKind::Folder(root), 0), |parent, name| {
        child(batch, parent.folder()?, name)
    })
}

pub fn find_folder(batch: &mut WriteBatch, root: FolderId, path: &str) -> Option<FolderId> {
    find(batch, root, path)?.folder()
}

/// The shortest prefix of `path` that does not exist.
pub fn first_missing<'a>(batch: &mut WriteBatch, root: FolderId, path: &'a str) -> &'a str {
    let (mut folder, mut end) = (Some(root), 0);
    for name in path.split('/').skip(1) {
        let Some(parent) = folder else { break };
        folder = child(batch, parent, name).and_then(|found| found.folder());
        end += 1 + name.len();
    }
    &path[..end]
}

pub fn child(batch: &mut WriteBatch, folder: FolderId, name: &str) -> Option<Resource> {
    EntrySlot::load(batch, folder, name).entry
}

/// In the order of their names. This records no dependency.
pub fn entries<'b>(
    batch: &'b WriteBatch,
    folder: FolderId,
    after: Option<&str>,
) -> impl Iterator<Item = (String, Resource)> + use<'b> {
    let all = Key::Entry(folder, "").as_prefix();
    let span = match after {
        Some(name) => all.after(Key::Entry(folder, name)),
        None => all,
    };
    let rows = batch.entries(&span, size_of::<FolderId>());
    rows.map(|(name, resource)| (String::from_utf8_lossy(&name).into_owned(), resource))
}

pub fn new_folder(batch: &mut WriteBatch) -> Resource {
    Resource::new(ResourceKind::Folder(batch.new_id()), batch.time())
}

impl<'a> EntrySlot<'a> {
    pub fn load(batch: &mut WriteBatch, folder: FolderId, name: &'a str) -> Self {
        Self { folder, name, entry: batch.load(Key::Entry(folder, name)) }
    }

    /// The folder must not have that name.
    pub fn vacant(folder: FolderId, name: &'a str) -> Self {
        Self { folder, name, entry: None }
    }

    pub fn at_path(batch: &mut WriteBatch, root: FolderId, path: &'a str) -> Result<Self> {
        let (parent, name) = split(path)?;
        let folder = find_folder(batch, root, parent).ok_or(ServiceError::NoParent)?;
        Ok(Self::load(batch, folder, name))
    }

    pub fn creating_parents(batch: &mut WriteBatch, root: FolderId, path: &'a str) -> Result<Self> {
        let ((parent, name), mut folder) = (split(path)?, root);
        for name in parent.split('/').filter(|name| !name.is_empty()) {
            let slot = EntrySlot::load(batch, folder, name);
            let resource = slot.resource().cloned().unwrap_or_else(|| new_folder(batch));
            folder = resource.folder().ok_or(ServiceError::NoParent)?;
            if slot.entry.is_none() {
                slot.set(batch, resource);
            }
        }
        Ok(Self::load(batch, folder, name))
    }

    pub fn resource(&self) -> Option<&Resource> {
        self.entry.as_ref()
    }

    /// Returns the previous resource.
    pub fn set(self, batch: &mut WriteBatch, resource: Resource) -> Option<Resource> {
        let Self { folder, name, entry: old } = self;
        let (added, freed) = (cost(name, &resource), old.as_ref().map_or(0, |old| cost(name, old)));
        if added != freed {
            let usage = batch.space_usage();
            usage.used_bytes = usage.used_bytes + added - freed;
        }
        batch.store(Key::Entry(folder, name), &resource);
        old
    }

    /// The new name must be free.
    pub fn rename(self, batch: &mut WriteBatch, name: &str) {
        let new = EntrySlot::vacant(self.folder, name);
        self.remove(batch).map(|resource| new.set(batch, resource));
    }

    pub fn remove(self, batch: &mut WriteBatch) -> Option<Resource> {
        let resource = self.entry?;
        batch.delete(Key::Entry(self.folder, self.name));
        batch.space_usage().used_bytes -= cost(self.name, &resource);
        Some(resource)
    }
}

fn split(path: &str) -> Result<(&str, &str)> {
    path.trim_end_matches('/').rsplit_once('/').ok_or(ServiceError::IsRoot)
}

pub fn property_bytes(resource: &Resource) -> usize {
    let sizes = resource.properties.iter();
    sizes.map(|one| one.name.namespace.len() + one.name.local.len() + one.xml.len()).sum()
}

/// The bytes that count against the quota. A blob is charged separately, because pages share it.
pub fn cost(name: &str, resource: &Resource) -> u64 {
    let page_bytes = resource.page().map_or(0, |page| {
        page.content_type.len()
            + if let PageBody::Inline(body) = &page.body { body.len() } else { 0 }
    });
    (ENTRY_OVERHEAD_BYTES + name.len() + page_bytes + property_bytes(resource)) as u64
}

/// Walks everything below a folder. A walk can be stored, and resumed in a later operation.
#[derive(Serialize, Deserialize)]
pub struct TreeWalk {
    open: Vec<WalkCursor>,
    /// The path of the last entry. Whoever renames that entry must update it.
    pub path: String,
    /// The last entry, if that is a folder.
    entered: Option<FolderId>,
}

#[derive(Serialize, Deserialize)]
struct WalkCursor {
    id: FolderId,
    last_name: Option<String>,
    path_bytes: usize,
}

impl TreeWalk {
    pub fn below(folder: FolderId, path: &str) -> Self {
        Self { open: Vec::new(), path: path.trim_end_matches('/').into(), entered: Some(folder) }
    }

    /// Returns the next entry's folder and resource.
    pub fn next(&mut self, batch: &WriteBatch) -> Option<(FolderId, Resource)> {
        let path_bytes = self.path.len();
        let entered = self.entered.take().map(|id| WalkCursor { id, last_name: None, path_bytes });
        self.open.extend(entered);
        loop {
            let folder = self.open.last_mut()?;
            let Some((name, resource)) =
                entries(batch, folder.id, folder.last_name.as_deref()).next()
            else {
                self.open.pop();
                continue;
            };
            self.path.truncate(folder.path_bytes);
            self.path.extend(["/", &name]);
            (self.entered, folder.last_name) = (resource.folder(), Some(name));
            return Some((folder.id, resource));
        }
    }
}
