//! What is known of a whole release or draft without walking it.

use serde::{Deserialize, Serialize};
use troika_operations::site::FolderId;
use troika_wire::Digest;

use super::records::{Key, Records};

/// The bound rises in steps, so that few writes change it.
const PATH_STEP_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeSummary {
    /// No path in the tree is longer.
    pub path_bytes_bound: usize,
    /// The sum over all that was added, while nothing else has been done to the tree. Two trees with
    /// the same sum are alike.
    pub fingerprint: Option<u128>,
}

impl TreeSummary {
    pub fn of(records: &mut Records, root: FolderId) -> Self {
        let unknown = Self { path_bytes_bound: PATH_STEP_BYTES, fingerprint: None };
        records.load(Key::TreeSummary(root)).unwrap_or(unknown)
    }
}

pub fn begin(records: &mut Records, root: FolderId) {
    let empty = TreeSummary { path_bytes_bound: PATH_STEP_BYTES, fingerprint: Some(0) };
    records.store(Key::TreeSummary(root), &empty);
}

/// `added` is for a change that only added something, at a path of that length.
pub fn note_change(records: &mut Records, root: FolderId, path_bytes: usize, added: Option<u128>) {
    let old = TreeSummary::of(records, root);
    let path_bytes_bound = match path_bytes > old.path_bytes_bound {
        true => path_bytes.next_multiple_of(PATH_STEP_BYTES),
        false => old.path_bytes_bound,
    };
    let fingerprint = old.fingerprint.zip(added).map(|(sum, added)| sum.wrapping_add(added));
    let new = TreeSummary { path_bytes_bound, fingerprint };
    if new != old {
        records.store(Key::TreeSummary(root), &new);
    }
}

/// It is not rounded up, because the next move of a large folder starts from it.
pub fn raise_bound(records: &mut Records, root: FolderId, path_bytes: usize) {
    let old = TreeSummary::of(records, root);
    if path_bytes > old.path_bytes_bound {
        records.store(Key::TreeSummary(root), &TreeSummary { path_bytes_bound: path_bytes, ..old });
    }
}

/// Of a page, with its body's digest and its type, or else of a folder.
pub fn fingerprint(path: &str, page: Option<(Digest, &str)>) -> u128 {
    let digest = Digest::of("tree entry", &(path, page));
    u128::from_be_bytes(std::array::from_fn(|index| digest.0[index]))
}
