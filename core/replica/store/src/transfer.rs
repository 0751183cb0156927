//! State transfer: turns one state into another by descending from a trusted root digest. Every
//! chunk is verified on arrival, and identical subtrees are not fetched.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;

use crate::node::{FANOUT, Leaf, TrieNode, branch_digest};
use crate::{State, Store};

/// The path from the root to a node: one child index per level.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodePath(Vec<u8>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StateChunk {
    Leaf { key: Bytes, value: Bytes },
    Branch(Box<[Digest; FANOUT]>),
}

impl StateChunk {
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Leaf { key, value } => key.len() + value.len(),
            Self::Branch(children) => size_of_val(&**children),
        }
    }
}

impl State {
    pub fn chunk(&self, path: &NodePath) -> Option<StateChunk> {
        let mut node = self.root.loaded(&self.store).into_owned();
        for position in &path.0 {
            let TrieNode::Branch(branch) = node else { return None };
            node = branch.children.get(usize::from(*position))?.loaded(&self.store).into_owned();
        }
        match node {
            TrieNode::Leaf(leaf) => {
                Some(StateChunk::Leaf { key: leaf.key.clone(), value: leaf.value.clone() })
            }
            TrieNode::Branch(branch) => Some(StateChunk::Branch(Box::new(branch.child_digests()))),
            _ => None,
        }
    }
}

/// Leaves go to the database as they arrive, so the state may be larger than memory.
pub struct StateTransfer {
    state: State,
    wanted: BTreeMap<NodePath, Digest>,
}

impl StateTransfer {
    pub fn new(from: State, target: Digest) -> Self {
        let mut transfer = Self { state: from, wanted: BTreeMap::new() };
        transfer.set_target(target);
        transfer
    }

    /// Changes the target, and keeps what has arrived.
    pub fn set_target(&mut self, target: Digest) {
        self.wanted.clear();
        let State { root, store, .. } = &mut self.state;
        compare(root, target, NodePath::default(), store, &mut self.wanted);
    }

    /// Leftmost first, which keeps the list of wanted paths short.
    pub fn wanted(&self) -> impl ExactSizeIterator<Item = &NodePath> {
        self.wanted.keys()
    }

    /// Returns whether the chunk was wanted and valid.
    pub fn accept(&mut self, path: &NodePath, chunk: StateChunk) -> bool {
        let Some(&expected) = self.wanted.get(path) else { return false };
        let State { root, store, .. } = &mut self.state;
        match chunk {
            StateChunk::Leaf { key, value } => {
                let leaf = Leaf::new(key, value).map(TrieNode::Leaf);
                let Some(leaf) = leaf.filter(|leaf| leaf.digest() == expected) else {
                    return false;
                };
                edit_at(root, &path.0, 0, store, |node| *node = store.write_fetched(&leaf));
            }
            StateChunk::Branch(digests) => {
                if branch_digest(&digests) != expected {
                    return false;
                }
                let compare_all = |children: &mut [TrieNode; FANOUT]| {
                    for ((position, child), digest) in (0..).zip(children).zip(*digests) {
                        let below = NodePath([&path.0[..], &[position]].concat());
                        compare(child, digest, below, store, &mut self.wanted);
                    }
                };
                edit_at(root, &path.0, 0, store, |node| {
                    node.edit(path.0.len(), store, compare_all)
                });
            }
        }
        self.wanted.remove(path);
        true
    }

    pub fn finished(&self) -> Option<State> {
        self.wanted.is_empty().then(|| self.state.clone())
    }
}

fn compare(
    node: &mut TrieNode,
    target: Digest,
    path: NodePath,
    store: &Store,
    wanted: &mut BTreeMap<NodePath, Digest>,
) {
    if target == TrieNode::Empty.digest() {
        *node = TrieNode::Empty;
    } else if node.digest() != target {
        match store.reusable_leaf(&target) {
            Some(leaf) => *node = store.write_fetched(&leaf),
            None => _ = wanted.insert(path, target),
        }
    }
}

fn edit_at(
    node: &mut TrieNode,
    positions: &[u8],
    depth: usize,
    store: &Store,
    change: impl FnOnce(&mut TrieNode),
) {
    match positions.get(depth) {
        None => change(node),
        Some(&position) => node.edit(depth, store, |children| {
            edit_at(&mut children[usize::from(position)], positions, depth + 1, store, change);
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Table;

    fn state(keys: std::ops::Range<u32>) -> State {
        let mut state = State::in_memory().unwrap();
        keys.for_each(|key| state.put(Table(0), &key.to_be_bytes(), key.to_string().into()));
        state
    }

    /// Returns how many chunks were transferred.
    fn pump(transfer: &mut StateTransfer, source: &State, chunks_max: usize) -> usize {
        for moved in 0..chunks_max {
            let Some(path) = transfer.wanted().next().cloned() else { return moved };
            assert!(transfer.accept(&path, source.chunk(&path).unwrap()));
        }
        chunks_max
    }

    #[test]
    fn moves_only_what_differs() {
        let source = state(1..5001);
        let mut transfer = StateTransfer::new(state(0..5000), source.digest());
        assert!(pump(&mut transfer, &source, usize::MAX) <= 14);
        let copy = transfer.finished().unwrap();
        assert_eq!(copy.digest(), source.digest());
        assert_eq!(copy.get(Table(0), &5000u32.to_be_bytes()).unwrap(), "5000");
        assert_eq!(copy.get(Table(0), &0u32.to_be_bytes()), None);
    }

    #[test]
    fn reaches_a_new_target_from_any_point_of_an_unfinished_transfer() {
        for second in [state(0..0), state(7..8), state(20..90)] {
            for chunks in 0..80 {
                let first = state(0..60);
                let mut transfer = StateTransfer::new(state(50..70), first.digest());
                pump(&mut transfer, &first, chunks);
                transfer.set_target(second.digest());
                pump(&mut transfer, &second, usize::MAX);
                assert_eq!(transfer.finished().unwrap().digest(), second.digest());
            }
        }
    }

    #[test]
    fn a_transfer_resumes_with_the_leaves_of_one_that_a_restart_cut_off() {
        let (mut source, database) = (state(0..0), crate::MemoryDatabase::default());
        (0..200).for_each(|key| source.put(Table(0), &[key], vec![key; 256 * 1024].into()));
        let attempt = |database, chunks_max| {
            let mut transfer =
                StateTransfer::new(Store::open(database).unwrap().0, source.digest());
            (pump(&mut transfer, &source, chunks_max), transfer.finished())
        };
        let (from_scratch, _) = attempt(database.committed(), usize::MAX);
        attempt(database.clone(), from_scratch - 1);
        let (resumed, copy) = attempt(database.committed(), usize::MAX);
        assert!(resumed + 120 < from_scratch);
        assert_eq!(copy.unwrap().get(Table(0), &[0]).unwrap(), vec![0; 256 * 1024]);
    }

    #[test]
    fn rejects_chunks_of_another_state() {
        let (source, other) = (state(0..1), state(1..2));
        let mut transfer = StateTransfer::new(State::in_memory().unwrap(), source.digest());
        let root = NodePath::default();
        assert!(!transfer.accept(&root, other.chunk(&root).unwrap()));
        assert!(!transfer.accept(&root, state(0..9).chunk(&root).unwrap()));
        assert!(!transfer.accept(&NodePath(vec![99; 99]), source.chunk(&root).unwrap()));
        assert!(source.chunk(&NodePath(vec![99; 99])).is_none());
        assert!(transfer.finished().is_none());
    }
}
