//! A summary of a release or a draft, which avoids walking its tree.

use serde::{Deserialize, Serialize};
use troika_operations::site::FolderId;
use troika_wire::Digest;

use crate::storage::{Key, WriteBatch};

/// The bound rises in steps, so that few writes change it.
const PATH_STEP_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeSummary {
    /// No path in the tree is longer.
    pub path_bytes_bound: usize,
    /// The sum of the added entries' fingerprints, as long as the tree has only had additions. Two
    /// trees with the same sum are identical.
    pub fingerprint: Option<u128>,
}

impl TreeSummary {
    pub fn load(batch: &mut WriteBatch, root: FolderId) -> Self {
        let unknown = Self { path_bytes_bound: PATH_STEP_BYTES, fingerprint: None };
        batch.load(Key::TreeSummary(root)).unwrap_or(unknown)
    }
}

pub fn begin(batch: &mut WriteBatch, root: FolderId) {
    let empty = TreeSummary { path_bytes_bound: PATH_STEP_BYTES, fingerprint: Some(0) };
    batch.store(Key::TreeSummary(root), &empty);
}

/// `added` is the new entry's fingerprint, if the change only added an entry.
pub fn update(batch: &mut WriteBatch, root: FolderId, path_bytes: usize, added: Option<u128>) {
    let old = TreeSummary::load(batch, root);
    let path_bytes_bound = match path_bytes > old.path_bytes_bound {
        true => path_bytes.next_multiple_of(PATH_STEP_BYTES),
        false => old.path_bytes_bound,
    };
    let fingerprint = old.fingerprint.zip(added).map(|(sum, added)| sum.wrapping_add(added));
    let new = TreeSummary { path_bytes_bound, fingerprint };
    if new != old {
        batch.store(Key::TreeSummary(root), &new);
    }
}

/// The bound is not rounded up here, because the next move of a large folder adds to it.
pub fn raise_bound(batch: &mut WriteBatch, root: FolderId, path_bytes: usize) {
    let old = TreeSummary::load(batch, root);
    if path_bytes > old.path_bytes_bound {
        batch.store(Key::TreeSummary(root), &TreeSummary { path_bytes_bound: path_bytes, ..old });
    }
}

/// The fingerprint of a page, given its body's digest and its type, or else of a folder.
pub fn fingerprint(path: &str, page: Option<(Digest, &str)>) -> u128 {
    let digest = Digest::of("tree entry", &(path, page));
    u128::from_be_bytes(std::array::from_fn(|index| digest.0[index]))
}
