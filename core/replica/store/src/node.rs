//! A copy-on-write Merkle trie over the hashes of the keys.
//!
//! Its shape depends only on its contents, and hashing keeps it shallow whatever keys a client
//! picks. Digests are computed lazily and cached, so a checkpoint's cost is proportional to the
//! changes since the last one. A saved subtree can be replaced by its digest.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::codec::{decode, encode};
use troika_wire::{Digest, Hasher};

use crate::Store;

pub const FANOUT: usize = 16;

#[derive(Clone, Default)]
pub enum TrieNode {
    #[default]
    Empty,
    Leaf(Arc<Leaf>),
    /// Has at least two leaves below it.
    Branch(Arc<Branch>),
    Stored(NodeRef),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct NodeRef {
    pub digest: Digest,
    pub is_leaf: bool,
}

pub struct Leaf {
    pub path: Digest,
    /// The first byte is the table.
    pub key: Bytes,
    pub value: Bytes,
    digest: OnceLock<Digest>,
    saved: AtomicBool,
}

#[derive(Default)]
pub struct Branch {
    pub children: [TrieNode; FANOUT],
    digest: OnceLock<Digest>,
    saved: AtomicBool,
}

#[derive(Serialize, Deserialize)]
enum Row {
    Leaf(Bytes, Bytes),
    Branch(Box<[Option<NodeRef>; FANOUT]>),
}

/// Each table has its own child of the root, so a small, busy table shares no nodes with a large
/// one.
pub fn path_of(table: u8, key: &[u8]) -> Digest {
    let mut path = Hasher::new("key").with(&[table]).with(key).finish();
    path.0[0] = (table << 4) | (path.0[0] & 15);
    path
}

fn nibble(path: &Digest, depth: usize) -> usize {
    let byte = path.0[depth / 2];
    usize::from(if depth.is_multiple_of(2) { byte >> 4 } else { byte & 15 })
}

pub fn branch_digest(children: &[Digest; FANOUT]) -> Digest {
    let hash = Hasher::new("branch").with(children.map(|child| child.0).as_flattened());
    let first = children.iter().find(|child| **child != Digest::default());
    with_path_prefix(first.unwrap_or(&children[0]), hash.finish())
}

/// A digest starts with the path of its first leaf, and keeps 232 bits of its hash. The rows that
/// one write changes are then adjacent in the database's index, and share its pages.
fn with_path_prefix(path: &Digest, mut hash: Digest) -> Digest {
    hash.0[..3].copy_from_slice(&path.0[..3]);
    hash
}

impl Leaf {
    pub fn new(key: Bytes, value: Bytes) -> Option<Arc<Self>> {
        let path = key.split_first().map(|(table, rest)| path_of(*table, rest))?;
        Some(Arc::new(Self {
            path,
            key,
            value,
            digest: OnceLock::new(),
            saved: AtomicBool::new(false),
        }))
    }
}

impl Branch {
    pub fn child_digests(&self) -> [Digest; FANOUT] {
        self.children.each_ref().map(TrieNode::digest)
    }
}

impl Clone for Branch {
    fn clone(&self) -> Self {
        Self { children: self.children.clone(), ..Self::default() }
    }
}

impl TrieNode {
    pub fn digest(&self) -> Digest {
        match self {
            Self::Empty => Digest::default(),
            Self::Stored(reference) => reference.digest,
            Self::Leaf(leaf) => *(leaf.digest).get_or_init(|| {
                with_path_prefix(
                    &leaf.path,
                    Hasher::new("leaf").with(&leaf.path.0).with(&leaf.value).finish(),
                )
            }),
            Self::Branch(branch) => {
                *branch.digest.get_or_init(|| branch_digest(&branch.child_digests()))
            }
        }
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::Leaf(_) | Self::Stored(NodeRef { is_leaf: true, .. }))
    }

    /// Whether this leaf is in no checkpoint or save, which would have computed its digest.
    fn is_fresh_leaf(&self) -> bool {
        matches!(self, Self::Leaf(leaf) if leaf.digest.get().is_none())
    }

    pub fn reference(&self) -> Option<NodeRef> {
        (!matches!(self, Self::Empty))
            .then(|| NodeRef { digest: self.digest(), is_leaf: self.is_leaf() })
    }

    fn as_stored(&self) -> Self {
        self.reference().map_or(Self::Empty, Self::Stored)
    }

    /// Loads the node if necessary. Never returns `Stored`.
    pub fn loaded(&self, store: &Store) -> Cow<'_, Self> {
        match self {
            Self::Stored(reference) => Cow::Owned(store.load(&reference.digest)),
            _ => Cow::Borrowed(self),
        }
    }

    pub fn find(&self, path: &Digest, depth: usize, store: &Store) -> Option<Bytes> {
        match self {
            Self::Empty => None,
            Self::Leaf(leaf) => (leaf.path == *path).then(|| leaf.value.clone()),
            Self::Branch(branch) => {
                branch.children[nibble(path, depth)].find(path, depth + 1, store)
            }
            Self::Stored(reference) => store.load(&reference.digest).find(path, depth, store),
        }
    }

    /// Visits the leaves whose paths are above `after`, in order, while `visit` returns true.
    pub fn scan(
        &self,
        after: Option<&Digest>,
        depth: usize,
        store: &Store,
        visit: &mut impl FnMut(&Leaf) -> bool,
    ) -> bool {
        match &*self.loaded(store) {
            Self::Leaf(leaf) => Some(&leaf.path) <= after || visit(leaf),
            Self::Branch(branch) => {
                let first = after.map_or(0, |after| nibble(after, depth));
                (first..FANOUT).all(|position| {
                    let after = after.filter(|_| position == first);
                    branch.children[position].scan(after, depth + 1, store, visit)
                })
            }
            _ => true,
        }
    }

    /// Returns whether the leaf replaced a fresh leaf.
    pub fn insert(&mut self, leaf: Arc<Leaf>, depth: usize, store: &Store) -> bool {
        let is_free = matches!(self, Self::Empty)
            || self.is_leaf()
                && matches!(&*self.loaded(store), Self::Leaf(old) if old.path == leaf.path);
        if is_free {
            std::mem::replace(self, Self::Leaf(leaf)).is_fresh_leaf()
        } else {
            self.edit(depth, store, |children| {
                children[nibble(&leaf.path, depth)].insert(leaf, depth + 1, store)
            })
        }
    }

    /// The path must be present. Returns whether its leaf was fresh.
    pub fn remove(&mut self, path: &Digest, depth: usize, store: &Store) -> bool {
        if self.is_leaf() || matches!(self, Self::Empty) {
            return std::mem::take(self).is_fresh_leaf();
        }
        let (was_fresh, lone_leaf) = self.edit(depth, store, |children| {
            let was_fresh = children[nibble(path, depth)].remove(path, depth + 1, store);
            let mut rest = children.iter().filter(|child| !matches!(child, Self::Empty));
            (
                was_fresh,
                rest.next().filter(|first| first.is_leaf() && rest.next().is_none()).cloned(),
            )
        });
        if let Some(leaf) = lone_leaf {
            *self = leaf;
        }
        was_fresh
    }

    /// Makes this node a branch that no snapshot shares, and changes its children.
    pub fn edit<T>(
        &mut self,
        depth: usize,
        store: &Store,
        change: impl FnOnce(&mut [TrieNode; FANOUT]) -> T,
    ) -> T {
        let old = std::mem::take(self);
        let mut shared = match old {
            Self::Branch(branch) => branch,
            old => match old.loaded(store).into_owned() {
                Self::Branch(branch) => branch,
                Self::Leaf(leaf) => {
                    let mut branch = Branch::default();
                    branch.children[nibble(&leaf.path, depth)] = old;
                    Arc::new(branch)
                }
                _ => Arc::default(),
            },
        };
        let branch = Arc::make_mut(&mut shared);
        (branch.digest, branch.saved) = Default::default();
        let result = change(&mut branch.children);
        *self = Self::Branch(shared);
        result
    }

    pub fn mark_saved(&self) {
        match self {
            Self::Leaf(leaf) => leaf.saved.store(true, Ordering::Relaxed),
            Self::Branch(branch) => {
                branch.saved.store(true, Ordering::Relaxed);
                branch.children.iter().for_each(Self::mark_saved);
            }
            _ => {}
        }
    }

    /// Replaces saved subtrees by their digests.
    pub fn release_saved(&mut self, depth: usize, store: &Store) {
        let saved = match self {
            Self::Leaf(leaf) => &leaf.saved,
            Self::Branch(branch) => &branch.saved,
            _ => return,
        };
        if saved.load(Ordering::Relaxed) {
            *self = self.as_stored();
        } else if !self.is_leaf() {
            self.edit(depth, store, |children| {
                children.iter_mut().for_each(|child| child.release_saved(depth + 1, store))
            });
        }
    }

    /// Returns `None` for a node that is not in memory.
    pub fn to_row(&self) -> Option<Vec<u8>> {
        Some(encode(&match self {
            Self::Leaf(leaf) => Row::Leaf(leaf.key.clone(), leaf.value.clone()),
            Self::Branch(branch) => {
                Row::Branch(Box::new(branch.children.each_ref().map(Self::reference)))
            }
            _ => return None,
        }))
    }

    /// Returns the node as the store would read it back.
    pub fn without_subtrees(&self) -> Self {
        let Self::Branch(branch) = self else { return self.clone() };
        let (children, digest) =
            (branch.children.each_ref().map(Self::as_stored), branch.digest.clone());
        Self::Branch(Arc::new(Branch { children, digest, ..Branch::default() }))
    }

    pub fn from_row(row: &[u8]) -> Option<Self> {
        match decode(row).ok()? {
            Row::Leaf(key, value) => Leaf::new(key, value).map(Self::Leaf),
            Row::Branch(children) => {
                let children = children.map(|child| child.map_or(Self::Empty, Self::Stored));
                Some(Self::Branch(Arc::new(Branch { children, ..Branch::default() })))
            }
        }
    }

    /// The memory that this node uses, without its children.
    pub fn own_bytes(&self) -> usize {
        match self {
            Self::Leaf(leaf) => 2 * size_of::<Leaf>() + leaf.key.len() + leaf.value.len(),
            _ => size_of::<Branch>() + size_of::<Leaf>(),
        }
    }
}
