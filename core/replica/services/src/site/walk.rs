//! Visits all that lies below a folder. It can be stored, and go on in a later operation.

use serde::{Deserialize, Serialize};
use troika_operations::site::{FolderId, Resource};

use super::records::Records;
use super::tree;

/// For one request. All others wait for it.
pub const WALKED_ENTRIES_MAX: usize = 10_000;

/// It sees the tree as it was before the operation.
#[derive(Serialize, Deserialize)]
pub struct Walk {
    open: Vec<OpenFolder>,
    path: String,
    /// The last entry, if that is a folder.
    entered: Option<FolderId>,
}

#[derive(Serialize, Deserialize)]
struct OpenFolder {
    id: FolderId,
    next_position: u32,
    path_bytes: usize,
}

impl Walk {
    pub fn below(folder: FolderId, path: &str) -> Self {
        Self { open: Vec::new(), path: path.trim_end_matches('/').into(), entered: Some(folder) }
    }

    /// Returns the folder that the entry is in, too.
    pub fn next(&mut self, records: &Records) -> Option<(FolderId, Resource)> {
        let path_bytes = self.path.len();
        self.open.extend(self.entered.take().map(|id| OpenFolder {
            id,
            next_position: 0,
            path_bytes,
        }));
        loop {
            let folder = self.open.last_mut()?;
            let Some((name, resource)) = tree::peek_at(records, folder.id, folder.next_position)
            else {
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

    /// Of the last entry.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// For a last entry that has been renamed.
    pub fn set_path(&mut self, path: String) {
        self.path = path;
    }
}
