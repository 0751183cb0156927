//! Turns one state into another by walking down from a trusted root digest. Every piece is
//! checked on arrival, and a subtree that is the same already is not fetched.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;

use crate::node::{FANOUT, Leaf, Node, branch_digest};
use crate::{State, Store};

/// The way from the root to a node: one child's position for each level.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place(Vec<u8>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Piece {
    Leaf { key: Bytes, value: Bytes },
    Branch(Box<[Digest; FANOUT]>),
}

impl Piece {
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Leaf { key, value } => key.len() + value.len(),
            Self::Branch(children) => size_of_val(&**children),
        }
    }
}

impl State {
    pub fn piece(&self, place: &Place) -> Option<Piece> {
        let mut node = self.root.loaded(&self.store).into_owned();
        for position in &place.0 {
            let Node::Branch(branch) = node else { return None };
            node = branch.children.get(usize::from(*position))?.loaded(&self.store).into_owned();
        }
        match node {
            Node::Leaf(leaf) => {
                Some(Piece::Leaf { key: leaf.key.clone(), value: leaf.value.clone() })
            }
            Node::Branch(branch) => Some(Piece::Branch(Box::new(branch.child_digests()))),
            _ => None,
        }
    }
}

/// Leaves go to the database as they arrive, so the state may be larger than memory.
pub struct Transfer {
    state: State,
    wanted: BTreeMap<Place, Digest>,
}

impl Transfer {
    pub fn new(from: State, target: Digest) -> Self {
        let mut transfer = Self { state: from, wanted: BTreeMap::new() };
        transfer.aim_at(target);
        transfer
    }

    /// Changes the target, and keeps what has arrived.
    pub fn aim_at(&mut self, target: Digest) {
        self.wanted.clear();
        let State { root, store, .. } = &mut self.state;
        compare(root, target, Place::default(), store, &mut self.wanted);
    }

    /// Leftmost first, which keeps the list of wanted places short.
    pub fn wanted(&self) -> impl ExactSizeIterator<Item = &Place> {
        self.wanted.keys()
    }

    /// Returns whether the piece was wanted and genuine.
    pub fn accept(&mut self, place: &Place, piece: Piece) -> bool {
        let Some(&expected) = self.wanted.get(place) else { return false };
        let State { root, store, .. } = &mut self.state;
        match piece {
            Piece::Leaf { key, value } => {
                let leaf = Leaf::new(key, value).map(Node::Leaf);
                let Some(leaf) = leaf.filter(|leaf| leaf.digest() == expected) else {
                    return false;
                };
                reach(root, &place.0, 0, store, |node| *node = store.stage(&leaf));
            }
            Piece::Branch(digests) => {
                if branch_digest(&digests) != expected {
                    return false;
                }
                let compare_all = |children: &mut [Node; FANOUT]| {
                    for ((position, child), digest) in (0..).zip(children).zip(*digests) {
                        let below = Place([&place.0[..], &[position]].concat());
                        compare(child, digest, below, store, &mut self.wanted);
                    }
                };
                reach(root, &place.0, 0, store, |node| {
                    node.edit(place.0.len(), store, compare_all)
                });
            }
        }
        self.wanted.remove(place);
        true
    }

    pub fn finished(&self) -> Option<State> {
        self.wanted.is_empty().then(|| self.state.clone())
    }
}

fn compare(
    node: &mut Node,
    target: Digest,
    place: Place,
    store: &Store,
    wanted: &mut BTreeMap<Place, Digest>,
) {
    if target == Node::Empty.digest() {
        *node = Node::Empty;
    } else if node.digest() != target {
        match store.spare_leaf(&target) {
            Some(leaf) => *node = store.stage(&leaf),
            None => _ = wanted.insert(place, target),
        }
    }
}

fn reach(node: &mut Node, way: &[u8], depth: usize, store: &Store, change: impl FnOnce(&mut Node)) {
    match way.get(depth) {
        None => change(node),
        Some(&position) => node.edit(depth, store, |children| {
            reach(&mut children[usize::from(position)], way, depth + 1, store, change);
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

    /// Returns how many pieces moved.
    fn pump(transfer: &mut Transfer, source: &State, pieces_max: usize) -> usize {
        for moved in 0..pieces_max {
            let Some(place) = transfer.wanted().next().cloned() else { return moved };
            assert!(transfer.accept(&place, source.piece(&place).unwrap()));
        }
        pieces_max
    }

    #[test]
    fn moves_only_what_differs() {
        let source = state(1..5001);
        let mut transfer = Transfer::new(state(0..5000), source.digest());
        assert!(pump(&mut transfer, &source, usize::MAX) <= 14);
        let copy = transfer.finished().unwrap();
        assert_eq!(copy.digest(), source.digest());
        assert_eq!(copy.get(Table(0), &5000u32.to_be_bytes()).unwrap(), "5000");
        assert_eq!(copy.get(Table(0), &0u32.to_be_bytes()), None);
    }

    #[test]
    fn reaches_a_new_target_from_any_point_of_an_unfinished_transfer() {
        for second in [state(0..0), state(7..8), state(20..90)] {
            for pieces in 0..80 {
                let first = state(0..60);
                let mut transfer = Transfer::new(state(50..70), first.digest());
                pump(&mut transfer, &first, pieces);
                transfer.aim_at(second.digest());
                pump(&mut transfer, &second, usize::MAX);
                assert_eq!(transfer.finished().unwrap().digest(), second.digest());
            }
        }
    }

    #[test]
    fn a_transfer_resumes_with_the_leaves_of_one_that_a_restart_cut_off() {
        let (mut source, database) = (state(0..0), crate::MemoryDatabase::default());
        (0..200).for_each(|key| source.put(Table(0), &[key], vec![key; 256 * 1024].into()));
        let attempt = |database, pieces_max| {
            let mut transfer = Transfer::new(Store::open(database).unwrap().0, source.digest());
            (pump(&mut transfer, &source, pieces_max), transfer.finished())
        };
        let (from_scratch, _) = attempt(database.committed(), usize::MAX);
        attempt(database.clone(), from_scratch - 1);
        let (resumed, copy) = attempt(database.committed(), usize::MAX);
        assert!(resumed + 120 < from_scratch);
        assert_eq!(copy.unwrap().get(Table(0), &[0]).unwrap(), vec![0; 256 * 1024]);
    }

    #[test]
    fn refuses_pieces_of_another_state() {
        let (source, liar) = (state(0..1), state(1..2));
        let mut transfer = Transfer::new(State::in_memory().unwrap(), source.digest());
        let root = Place::default();
        assert!(!transfer.accept(&root, liar.piece(&root).unwrap()));
        assert!(!transfer.accept(&root, state(0..9).piece(&root).unwrap()));
        assert!(!transfer.accept(&Place(vec![99; 99]), source.piece(&root).unwrap()));
        assert!(source.piece(&Place(vec![99; 99])).is_none());
        assert!(transfer.finished().is_none());
    }
}
