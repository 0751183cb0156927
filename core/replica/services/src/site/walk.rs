//! Walks everything below a folder. A walk can be stored, and resumed in a later operation.

use serde::{Deserialize, Serialize};
use troika_operations::site::{FolderId, Resource};

use super::tree;
use crate::storage::WriteBatch;

/// The limit for one request, which blocks all other requests.
pub const WALKED_ENTRIES_MAX: usize = 10_000;

/// Sees the tree as it was before the current operation.
#[derive(Serialize, Deserialize)]
pub struct TreeWalk {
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

impl TreeWalk {
    pub fn below(folder: FolderId, path: &str) -> Self {
        Self { open: Vec::new(), path: path.trim_end_matches('/').into(), entered: Some(folder) }
    }

    /// Returns the next entry's folder and resource.
    pub fn next(&mut self, batch: &WriteBatch) -> Option<(FolderId, Resource)> {
        let path_bytes = self.path.len();
        let entered = self.entered.take().map(|id| OpenFolder { id, next_position: 0, path_bytes });
        self.open.extend(entered);
        loop {
            let folder = self.open.last_mut()?;
            let Some((name, resource)) = tree::peek_at(batch, folder.id, folder.next_position)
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

    /// The path of the last entry.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Call this after renaming the last entry.
    pub fn set_path(&mut self, path: String) {
        self.path = path;
    }
}
