//! Folders and their entries. An entry hangs from its folder's id, so moving a folder or switching
//! a release changes one key. The state has no order, so a folder also keeps its names, in groups.

use serde::{Deserialize, Serialize};
use troika_operations::site::{Body, FolderId, Kind, Refusal, Resource};

use super::records::{Key, Records};

const NAMES_PER_GROUP: u32 = 32;
/// What an entry costs besides its name and contents, so that empty pages fill the site too.
const ENTRY_OVERHEAD_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// Of its name, among those of its folder.
    position: u32,
    resource: Resource,
}

/// A name in a folder, and what is there. It is stale once that folder has changed.
pub struct Spot<'a> {
    folder: FolderId,
    name: &'a str,
    entry: Option<Entry>,
}

pub fn find(records: &mut Records, root: FolderId, path: &str) -> Option<Resource> {
    let mut names = path.split('/').filter(|name| !name.is_empty());
    names.try_fold(Resource::new(Kind::Folder(root), 0), |parent, name| {
        child(records, parent.folder()?, name)
    })
}

/// The shortest start of `path` that names nothing.
pub fn first_missing<'a>(records: &mut Records, root: FolderId, path: &'a str) -> &'a str {
    let (mut folder, mut end) = (Some(root), 0);
    for name in path.split('/').skip(1) {
        let Some(parent) = folder else { break };
        folder = child(records, parent, name).and_then(|found| found.folder());
        end += 1 + name.len();
    }
    &path[..end]
}

pub fn child(records: &mut Records, folder: FolderId, name: &str) -> Option<Resource> {
    Spot::of(records, folder, name).entry.map(|entry| entry.resource)
}

pub fn groups(records: &mut Records, folder: FolderId) -> u32 {
    records.load_or_default::<u32>(Key::EntryCount(folder)).div_ceil(NAMES_PER_GROUP)
}

pub fn names(records: &mut Records, folder: FolderId, group: u32) -> Vec<String> {
    records.load_or_default(Key::Names(folder, group))
}

/// As it was before this operation. The reply does not depend on it.
pub fn peek_at(records: &Records, folder: FolderId, position: u32) -> Option<(String, Resource)> {
    let group: Vec<String> = records.peek(Key::Names(folder, position / NAMES_PER_GROUP))?;
    let name = group.into_iter().nth((position % NAMES_PER_GROUP) as usize)?;
    let Entry { resource, .. } = records.peek(Key::Entry(folder, &name))?;
    Some((name, resource))
}

pub fn new_folder(records: &mut Records) -> Resource {
    Resource::new(Kind::Folder(records.new_id()), records.time())
}

impl<'a> Spot<'a> {
    pub fn of(records: &mut Records, folder: FolderId, name: &'a str) -> Self {
        Self { folder, name, entry: records.load(Key::Entry(folder, name)) }
    }

    pub fn at(records: &mut Records, root: FolderId, path: &'a str) -> Result<Self, Refusal> {
        let (parent, name) = split(path)?;
        let folder = find(records, root, parent).and_then(|parent| parent.folder());
        Ok(Self::of(records, folder.ok_or(Refusal::NoParent)?, name))
    }

    pub fn making_folders(
        records: &mut Records,
        root: FolderId,
        path: &'a str,
    ) -> Result<Self, Refusal> {
        let ((parent, name), mut folder) = (split(path)?, root);
        for name in parent.split('/').filter(|name| !name.is_empty()) {
            let spot = Spot::of(records, folder, name);
            folder = match spot.resource() {
                Some(found) => found.folder(),
                None => {
                    let made = new_folder(records);
                    let id = made.folder();
                    spot.fill(records, made);
                    id
                }
            }
            .ok_or(Refusal::NoParent)?;
        }
        Ok(Self::of(records, folder, name))
    }

    pub fn resource(&self) -> Option<&Resource> {
        self.entry.as_ref().map(|entry| &entry.resource)
    }

    /// Returns what was there.
    pub fn fill(self, records: &mut Records, resource: Resource) -> Option<Resource> {
        let Self { folder, name, entry: old } = self;
        let position = old.as_ref().map(|old| old.position).unwrap_or_else(|| {
            let count: u32 = records.load_or_default(Key::EntryCount(folder));
            let mut group = names(records, folder, count / NAMES_PER_GROUP);
            group.push(name.to_owned());
            records.store(Key::Names(folder, count / NAMES_PER_GROUP), &group);
            records.store(Key::EntryCount(folder), &(count + 1));
            count
        });
        let old = old.map(|old| old.resource);
        let (added, freed) = (cost(name, &resource), old.as_ref().map_or(0, |old| cost(name, old)));
        if added != freed {
            let ledger = records.ledger();
            ledger.used_bytes = ledger.used_bytes + added - freed;
        }
        records.store(Key::Entry(folder, name), &Entry { position, resource });
        old
    }

    /// To a name that is free. It keeps its position.
    pub fn rename(self, records: &mut Records, name: &str) -> Option<()> {
        let (folder, entry) = (self.folder, self.entry?);
        let mut group = names(records, folder, entry.position / NAMES_PER_GROUP);
        name.clone_into(group.get_mut((entry.position % NAMES_PER_GROUP) as usize)?);
        records.store(Key::Names(folder, entry.position / NAMES_PER_GROUP), &group);
        records.delete(Key::Entry(folder, self.name));
        records.store(Key::Entry(folder, name), &entry);
        let ledger = records.ledger();
        ledger.used_bytes = ledger.used_bytes + name.len() as u64 - self.name.len() as u64;
        Some(())
    }

    /// The folder's last name takes the place of this one. A listing goes from last to first, so
    /// it misses nothing by that.
    pub fn clear(self, records: &mut Records) -> Option<Resource> {
        let (folder, Entry { position, resource }) = (self.folder, self.entry?);
        let last = records.load::<u32>(Key::EntryCount(folder))?.checked_sub(1)?;
        let mut last_group = names(records, folder, last / NAMES_PER_GROUP);
        let moved = last_group.pop()?;
        records.store_list(Key::Names(folder, last / NAMES_PER_GROUP), &last_group);
        if position != last {
            let entry = Entry { position, ..records.load(Key::Entry(folder, &moved))? };
            records.store(Key::Entry(folder, &moved), &entry);
            let mut group = names(records, folder, position / NAMES_PER_GROUP);
            *group.get_mut((position % NAMES_PER_GROUP) as usize)? = moved;
            records.store(Key::Names(folder, position / NAMES_PER_GROUP), &group);
        }
        match last {
            0 => records.delete(Key::EntryCount(folder)),
            _ => records.store(Key::EntryCount(folder), &last),
        }
        records.delete(Key::Entry(folder, self.name));
        records.ledger().used_bytes -= cost(self.name, &resource);
        Some(resource)
    }
}

fn split(path: &str) -> Result<(&str, &str), Refusal> {
    path.trim_end_matches('/').rsplit_once('/').ok_or(Refusal::IsRoot)
}

pub fn property_bytes(resource: &Resource) -> usize {
    let sizes = resource.properties.iter();
    sizes.map(|one| one.name.namespace.len() + one.name.local.len() + one.xml.len()).sum()
}

/// A blob is paid for by itself, because pages share it.
fn cost(name: &str, resource: &Resource) -> u64 {
    let page_bytes = resource.page().map_or(0, |page| {
        page.content_type.len() + if let Body::Inline(body) = &page.body { body.len() } else { 0 }
    });
    (ENTRY_OVERHEAD_BYTES + name.len() + page_bytes + property_bytes(resource)) as u64
}
