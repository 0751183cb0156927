//! Folders and their entries. An entry is keyed by its folder's id, so moving a folder or switching
//! a release changes one key. The state is unordered, so a folder also stores its names, in groups.

use serde::{Deserialize, Serialize};
use troika_operations::ServiceError;
use troika_operations::site::{FolderId, PageBody, Resource, ResourceKind};

use crate::Result;
use crate::storage::{Key, WriteBatch};

const NAMES_PER_GROUP: u32 = 32;
/// The size that an entry is charged besides its name and contents, so that empty pages count too.
const ENTRY_OVERHEAD_BYTES: usize = 256;
/// The limit for one request, which blocks all other requests.
pub const WALKED_ENTRIES_MAX: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The index of the entry's name in its folder.
    position: u32,
    resource: Resource,
}

/// A name in a folder, and its entry if there is one. It is stale once that folder has changed.
pub struct EntrySlot<'a> {
    folder: FolderId,
    name: &'a str,
    entry: Option<Entry>,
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
    EntrySlot::load(batch, folder, name).entry.map(|entry| entry.resource)
}

pub fn groups(batch: &mut WriteBatch, folder: FolderId) -> u32 {
    batch.load_or_default::<u32>(Key::EntryCount(folder)).div_ceil(NAMES_PER_GROUP)
}

pub fn names(batch: &mut WriteBatch, folder: FolderId, group: u32) -> Vec<String> {
    batch.load_or_default(Key::Names(folder, group))
}

/// Reads the entry from before this operation, without recording a dependency.
pub fn peek_at(batch: &WriteBatch, folder: FolderId, position: u32) -> Option<(String, Resource)> {
    let group: Vec<String> = batch.peek_stored(Key::Names(folder, position / NAMES_PER_GROUP))?;
    let name = group.into_iter().nth((position % NAMES_PER_GROUP) as usize)?;
    let Entry { resource, .. } = batch.peek_stored(Key::Entry(folder, &name))?;
    Some((name, resource))
}

pub fn new_folder(batch: &mut WriteBatch) -> Resource {
    Resource::new(ResourceKind::Folder(batch.new_id()), batch.time())
}

impl<'a> EntrySlot<'a> {
    pub fn load(batch: &mut WriteBatch, folder: FolderId, name: &'a str) -> Self {
        Self { folder, name, entry: batch.load(Key::Entry(folder, name)) }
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
        self.entry.as_ref().map(|entry| &entry.resource)
    }

    /// Returns the previous resource.
    pub fn set(self, batch: &mut WriteBatch, resource: Resource) -> Option<Resource> {
        let Self { folder, name, entry: old } = self;
        let position = old.as_ref().map(|old| old.position).unwrap_or_else(|| {
            let count: u32 = batch.load_or_default(Key::EntryCount(folder));
            let mut group = names(batch, folder, count / NAMES_PER_GROUP);
            group.push(name.to_owned());
            batch.store(Key::Names(folder, count / NAMES_PER_GROUP), &group);
            batch.store(Key::EntryCount(folder), &(count + 1));
            count
        });
        let old = old.map(|old| old.resource);
        let (added, freed) = (cost(name, &resource), old.as_ref().map_or(0, |old| cost(name, old)));
        if added != freed {
            let usage = batch.space_usage();
            usage.used_bytes = usage.used_bytes + added - freed;
        }
        batch.store(Key::Entry(folder, name), &Entry { position, resource });
        old
    }

    /// The new name must be free. The entry keeps its position.
    pub fn rename(self, batch: &mut WriteBatch, name: &str) -> Option<()> {
        let (folder, entry) = (self.folder, self.entry?);
        let mut group = names(batch, folder, entry.position / NAMES_PER_GROUP);
        name.clone_into(group.get_mut((entry.position % NAMES_PER_GROUP) as usize)?);
        batch.store(Key::Names(folder, entry.position / NAMES_PER_GROUP), &group);
        batch.delete(Key::Entry(folder, self.name));
        batch.store(Key::Entry(folder, name), &entry);
        let usage = batch.space_usage();
        usage.used_bytes = usage.used_bytes + name.len() as u64 - self.name.len() as u64;
        Some(())
    }

    /// The folder's last name moves into the freed position. A listing goes from last to first, so
    /// it still misses nothing.
    pub fn remove(self, batch: &mut WriteBatch) -> Option<Resource> {
        let (folder, Entry { position, resource }) = (self.folder, self.entry?);
        let last = batch.load::<u32>(Key::EntryCount(folder))?.checked_sub(1)?;
        let mut last_group = names(batch, folder, last / NAMES_PER_GROUP);
        let moved = last_group.pop()?;
        batch.store_list(Key::Names(folder, last / NAMES_PER_GROUP), &last_group);
        if position != last {
            let entry = Entry { position, ..batch.load(Key::Entry(folder, &moved))? };
            batch.store(Key::Entry(folder, &moved), &entry);
            let mut group = names(batch, folder, position / NAMES_PER_GROUP);
            *group.get_mut((position % NAMES_PER_GROUP) as usize)? = moved;
            batch.store(Key::Names(folder, position / NAMES_PER_GROUP), &group);
        }
        match last {
            0 => batch.delete(Key::EntryCount(folder)),
            _ => batch.store(Key::EntryCount(folder), &last),
        }
        batch.delete(Key::Entry(folder, self.name));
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

/// A blob is charged separately, because pages share it.
fn cost(name: &str, resource: &Resource) -> u64 {
    let page_bytes = resource.page().map_or(0, |page| {
        page.content_type.len()
            + if let PageBody::Inline(body) = &page.body { body.len() } else { 0 }
    });
    (ENTRY_OVERHEAD_BYTES + name.len() + page_bytes + property_bytes(resource)) as u64
}

/// Walks everything below a folder, as it was before the current operation. A walk can be stored,
/// and resumed in a later operation.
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
    next_position: u32,
    path_bytes: usize,
}

impl TreeWalk {
    pub fn below(folder: FolderId, path: &str) -> Self {
        Self { open: Vec::new(), path: path.trim_end_matches('/').into(), entered: Some(folder) }
    }

    /// Returns the next entry's folder and resource.
    pub fn next(&mut self, batch: &WriteBatch) -> Option<(FolderId, Resource)> {
        let path_bytes = self.path.len();
        let entered = self.entered.take().map(|id| WalkCursor { id, next_position: 0, path_bytes });
        self.open.extend(entered);
        loop {
            let folder = self.open.last_mut()?;
            let Some((name, resource)) = peek_at(batch, folder.id, folder.next_position) else {
                self.open.pop();
                continue;
            };
            folder.next_position += 1;
            self.path.truncate(folder.path_bytes);
            self.path.extend(["/", &name]);
            self.entered = resource.folder();
            return Some((folder.id, resource));
        }
    }
}
