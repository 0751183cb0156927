//! A copy-on-write Merkle trie over the hashes of the keys.
//!
//! Its shape depends only on what it holds, and hashing the keys keeps it shallow whatever names
//! a client picks. A digest is computed when asked for and then kept, so a checkpoint costs what
//! changed since the last.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use troika_wire::{Digest, Hasher};

pub const FANOUT: usize = 16;

#[derive(Clone, Default)]
pub enum Node {
    #[default]
    Empty,
    Leaf(Arc<Leaf>),
    /// Has at least two leaves below it.
    Branch(Arc<Branch>),
}

pub struct Leaf {
    pub path: Digest,
    pub key: Bytes,
    pub value: Bytes,
    digest: OnceLock<Digest>,
}

#[derive(Clone, Default)]
pub struct Branch {
    pub children: [Node; FANOUT],
    digest: OnceLock<Digest>,
}

pub fn nibble(path: &Digest, depth: usize) -> usize {
    let byte = path.0[depth / 2];
    usize::from(if depth.is_multiple_of(2) { byte >> 4 } else { byte & 15 })
}

pub fn branch_digest(children: &[Digest; FANOUT]) -> Digest {
    children.iter().fold(Hasher::new("branch"), |hasher, child| hasher.with(&child.0)).finish()
}

impl Leaf {
    pub fn new(path: Digest, key: Bytes, value: Bytes) -> Arc<Self> {
        Arc::new(Self { path, key, value, digest: OnceLock::new() })
    }
}

impl Branch {
    pub fn child_digests(&self) -> [Digest; FANOUT] {
        self.children.each_ref().map(Node::digest)
    }
}

impl Node {
    pub fn digest(&self) -> Digest {
        match self {
            Self::Empty => Digest::default(),
            Self::Leaf(leaf) => *(leaf.digest)
                .get_or_init(|| Hasher::new("leaf").with(&leaf.path.0).with(&leaf.value).finish()),
            Self::Branch(branch) => {
                *branch.digest.get_or_init(|| branch_digest(&branch.child_digests()))
            }
        }
    }

    pub fn find(&self, path: &Digest, depth: usize) -> Option<&Leaf> {
        match self {
            Self::Empty => None,
            Self::Leaf(leaf) => (leaf.path == *path).then_some(leaf),
            Self::Branch(branch) => branch.children[nibble(path, depth)].find(path, depth + 1),
        }
    }

    pub fn insert(&mut self, leaf: Arc<Leaf>, depth: usize) {
        match self {
            Self::Empty => *self = Self::Leaf(leaf),
            Self::Leaf(old) if old.path == leaf.path => *old = leaf,
            _ => self.edit(depth, |children| {
                children[nibble(&leaf.path, depth)].insert(leaf, depth + 1);
            }),
        }
    }

    /// The path must be present.
    pub fn remove(&mut self, path: &Digest, depth: usize) {
        if !matches!(self, Self::Branch(_)) {
            *self = Self::Empty;
            return;
        }
        let lone_leaf = self.edit(depth, |children| {
            children[nibble(path, depth)].remove(path, depth + 1);
            let mut rest = children.iter().filter(|child| !matches!(child, Self::Empty));
            match (rest.next(), rest.next()) {
                (Some(leaf @ Self::Leaf(_)), None) => Some(leaf.clone()),
                _ => None,
            }
        });
        if let Some(leaf) = lone_leaf {
            *self = leaf;
        }
    }

    /// Makes this node a branch that no snapshot shares, and changes its children.
    pub fn edit<T>(&mut self, depth: usize, change: impl FnOnce(&mut [Node; FANOUT]) -> T) -> T {
        let mut shared = match std::mem::take(self) {
            Self::Branch(branch) => branch,
            Self::Empty => Arc::default(),
            Self::Leaf(leaf) => {
                let (mut branch, position) = (Branch::default(), nibble(&leaf.path, depth));
                branch.children[position] = Self::Leaf(leaf);
                Arc::new(branch)
            }
        };
        let branch = Arc::make_mut(&mut shared);
        branch.digest = OnceLock::new();
        let result = change(&mut branch.children);
        *self = Self::Branch(shared);
        result
    }
}
