//! An ordered map, as a B+ tree in the unordered state. A node goes only when it is empty.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_wire::codec::decode;

use super::shelf::{Forest, Shelf, Slot};

const ROOT: u64 = 0;
const NODE_ENTRIES_MAX: usize = 32;
const NODE_KEY_BYTES_MAX: usize = 16 * 1024;
/// Each half of a split keeps two, so that long keys cannot make the tree deep.
const SPLIT_ENTRIES_MIN: usize = 4;

/// It keeps the nodes that one operation has read, and writes those that changed on `flush`.
pub struct Tree<V> {
    forest: Forest,
    nodes: BTreeMap<u64, Node<V>>,
    changed: BTreeSet<u64>,
}

#[derive(Serialize, Deserialize)]
enum Node<V, Key = Bytes> {
    Leaf(Vec<(Key, V)>),
    /// A child holds the keys from its own up to the next one's. The first one's means nothing.
    Branch(Vec<(Key, u64)>),
}

/// The branches above a leaf, each with the place of the child that leads on.
type Path = Vec<(u64, usize)>;

impl<V: Clone + Serialize + DeserializeOwned> Tree<V> {
    pub fn new(forest: Forest) -> Self {
        Self { forest, nodes: BTreeMap::new(), changed: BTreeSet::new() }
    }

    pub fn get(&mut self, shelf: &Shelf, key: &[u8]) -> Option<V> {
        let (_, leaf) = self.descend(shelf, key);
        let Node::Leaf(entries) = self.node(shelf, leaf) else { return None };
        search(entries, key).ok().map(|place| entries[place].1.clone())
    }

    /// The next few entries, in order. None only at the end.
    pub fn page(&mut self, shelf: &Shelf, mut from: Bound<Bytes>) -> Vec<(Bytes, V)> {
        loop {
            let (start, is_included) = match &from {
                Bound::Included(start) => (&start[..], true),
                Bound::Excluded(start) => (&start[..], false),
                Bound::Unbounded => (&[][..], true),
            };
            let (path, leaf) = self.descend(shelf, start);
            if let Node::Leaf(entries) = self.node(shelf, leaf) {
                let first = search(entries, start)
                    .map_or_else(|place| place, |place| place + usize::from(!is_included));
                if first < entries.len() {
                    return entries[first..].to_vec();
                }
            }
            let next = path.iter().rev().find_map(|(id, place)| match self.nodes.get(id)? {
                Node::Branch(children) => children.get(place + 1).map(|(key, _)| key.clone()),
                Node::Leaf(_) => None,
            });
            let Some(next) = next else { return Vec::new() };
            from = Bound::Included(next);
        }
    }

    pub fn insert(&mut self, shelf: &mut Shelf, key: Bytes, value: V) {
        let (mut path, mut id) = self.descend(shelf, &key);
        if let Node::Leaf(entries) = self.edit(shelf, id) {
            match search(entries, &key) {
                Ok(place) => entries[place].1 = value,
                Err(place) => entries.insert(place, (key, value)),
            }
        }
        while let Some((border, upper)) = self.node(shelf, id).split() {
            let upper = (border, self.adopt(shelf, upper));
            let Some((parent, place)) = path.pop() else {
                let lower = std::mem::replace(self.edit(shelf, ROOT), Node::Leaf(Vec::new()));
                let lower = (Bytes::new(), self.adopt(shelf, lower));
                *self.edit(shelf, ROOT) = Node::Branch(vec![lower, upper]);
                return;
            };
            if let Node::Branch(children) = self.edit(shelf, parent) {
                children.insert(place + 1, upper);
            }
            id = parent;
        }
    }

    pub fn remove(&mut self, shelf: &Shelf, key: &[u8]) {
        let (mut path, mut id) = self.descend(shelf, key);
        if let Node::Leaf(entries) = self.edit(shelf, id)
            && let Ok(place) = search(entries, key)
        {
            entries.remove(place);
        }
        while self.node(shelf, id).is_empty()
            && let Some((parent, place)) = path.pop()
        {
            if let Node::Branch(children) = self.edit(shelf, parent) {
                children.remove(place);
            }
            id = parent;
        }
        while let Node::Branch(children) = self.node(shelf, ROOT)
            && children.len() < 2
        {
            let mut heir = Node::Leaf(Vec::new());
            if let Some((_, only)) = children.pop() {
                std::mem::swap(self.edit(shelf, only), &mut heir);
            }
            *self.edit(shelf, ROOT) = heir;
        }
    }

    pub fn flush(&self, shelf: &mut Shelf) {
        for id in &self.changed {
            match self.nodes.get(id).filter(|node| !node.is_empty()) {
                Some(node) => shelf.store(Slot::Node(self.forest, *id), node),
                None => shelf.delete(Slot::Node(self.forest, *id)),
            }
        }
    }

    /// Gives up all of its slots.
    pub fn destroy(self, shelf: &mut Shelf) {
        let last = shelf.load(Slot::LastNode(self.forest));
        (ROOT..=last.unwrap_or(ROOT)).for_each(|id| shelf.delete(Slot::Node(self.forest, id)));
        last.into_iter().for_each(|_| shelf.delete(Slot::LastNode(self.forest)));
    }

    fn descend(&mut self, shelf: &Shelf, key: &[u8]) -> (Path, u64) {
        let (mut path, mut id) = (Vec::new(), ROOT);
        while let Node::Branch(children) = self.node(shelf, id)
            && let Some((_, later)) = children.split_first()
        {
            let place = later.partition_point(|(border, _)| &border[..] <= key);
            path.push((id, place));
            id = children[place].1;
        }
        (path, id)
    }

    fn node(&mut self, shelf: &Shelf, id: u64) -> &mut Node<V> {
        let load = || Node::sharing(&shelf.load_bytes(Slot::Node(self.forest, id))?);
        self.nodes.entry(id).or_insert_with(|| load().unwrap_or(Node::Leaf(Vec::new())))
    }

    fn edit(&mut self, shelf: &Shelf, id: u64) -> &mut Node<V> {
        self.changed.insert(id);
        self.node(shelf, id)
    }

    fn adopt(&mut self, shelf: &mut Shelf, node: Node<V>) -> u64 {
        let id = shelf.load(Slot::LastNode(self.forest)).unwrap_or(ROOT) + 1;
        shelf.store(Slot::LastNode(self.forest), &id);
        self.nodes.insert(id, node);
        self.changed.insert(id);
        id
    }
}

/// A tree's entries one by one. The tree may change meanwhile at those that it has passed.
pub struct Cursor<V> {
    from: Option<Bound<Bytes>>,
    page: std::vec::IntoIter<(Bytes, V)>,
}

impl<V: Clone + Serialize + DeserializeOwned> Cursor<V> {
    pub fn new(from: Bound<Bytes>) -> Self {
        Self { from: Some(from), page: Vec::new().into_iter() }
    }

    pub fn at(start: &Bytes) -> Self {
        Self::new(Bound::Included(start.clone()))
    }

    pub fn next(&mut self, tree: &mut Tree<V>, shelf: &Shelf) -> Option<(Bytes, V)> {
        if self.page.as_slice().is_empty() {
            let page = tree.page(shelf, self.from.take()?);
            self.from = page.last().map(|(key, _)| Bound::Excluded(key.clone()));
            self.page = page.into_iter();
        }
        self.page.next()
    }
}

impl<V: DeserializeOwned> Node<V> {
    /// Its keys point into `bytes`, which spares an allocation for each.
    fn sharing(bytes: &Bytes) -> Option<Self> {
        fn share<T>(bytes: &Bytes, entries: Vec<(&[u8], T)>) -> Vec<(Bytes, T)> {
            entries.into_iter().map(|(key, value)| (bytes.slice_ref(key), value)).collect()
        }
        Some(match decode(bytes).ok()? {
            Node::Leaf(entries) => Self::Leaf(share(bytes, entries)),
            Node::Branch(children) => Self::Branch(share(bytes, children)),
        })
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(entries) => entries.is_empty(),
            Self::Branch(children) => children.is_empty(),
        }
    }

    /// If it is too large, takes off its upper half and returns that with its first key.
    fn split(&mut self) -> Option<(Bytes, Self)> {
        match self {
            Self::Leaf(entries) => halve(entries).map(|(key, upper)| (key, Self::Leaf(upper))),
            Self::Branch(below) => halve(below).map(|(key, upper)| (key, Self::Branch(upper))),
        }
    }
}

fn halve<T>(entries: &mut Vec<(Bytes, T)>) -> Option<(Bytes, Vec<(Bytes, T)>)> {
    let key_bytes: usize = entries.iter().map(|(key, _)| key.len()).sum();
    let is_too_large = entries.len() > NODE_ENTRIES_MAX
        || (key_bytes > NODE_KEY_BYTES_MAX && entries.len() >= SPLIT_ENTRIES_MIN);
    let upper = is_too_large.then(|| entries.split_off(entries.len() / 2))?;
    Some((upper.first()?.0.clone(), upper))
}

fn search<T>(entries: &[(Bytes, T)], key: &[u8]) -> Result<usize, usize> {
    entries.binary_search_by(|(other, _)| other[..].cmp(key))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use troika_execution::{Regime, Transaction};
    use troika_store::State;

    use super::*;

    fn with_tree(state: &mut State, act: impl FnOnce(&mut Tree<u16>, &mut Shelf)) {
        let mut regime = Regime::default();
        let mut transaction = Transaction::new(state, &mut regime, 1, 0);
        let (mut tree, mut shelf) = (Tree::new(Forest::Keys), Shelf::new(&mut transaction));
        act(&mut tree, &mut shelf);
        tree.flush(&mut shelf);
        shelf.commit();
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

        #[test]
        fn it_is_an_ordered_map_and_gives_its_nodes_back(
            writes in proptest::collection::vec((0u16..500, any::<Option<u16>>()), 0..1500),
            key_bytes in prop::sample::select(vec![3, 6000]),
        ) {
            let key_of = |number: u16| Bytes::from(format!("{number:.<key_bytes$}"));
            let (mut state, mut model) = (State::in_memory().unwrap(), BTreeMap::new());
            for writes in writes.chunks(7) {
                with_tree(&mut state, |tree, shelf| {
                    for (key, value) in writes.iter().map(|(key, value)| (key_of(*key), *value)) {
                        assert_eq!(tree.get(shelf, &key), model.get(&key).copied());
                        match value {
                            Some(value) => {
                                model.insert(key.clone(), value);
                                tree.insert(shelf, key, value);
                            }
                            None => {
                                model.remove(&key);
                                tree.remove(shelf, &key);
                            }
                        }
                    }
                });
            }
            with_tree(&mut state, |tree, shelf| {
                for from in (0..500).map(key_of).flat_map(|key| [Bound::Included(key.clone()), Bound::Excluded(key)]) {
                    let page = tree.page(shelf, from.clone());
                    let expected = model.range((from, Bound::Unbounded)).take(page.len().max(1));
                    assert!(expected.eq(page.iter().map(|(key, value)| (key, value))));
                }
                model.keys().for_each(|key| tree.remove(shelf, key));
            });
            prop_assert!(crate::tests::slots(&state) <= 1, "only the last node's number may stay");
        }
    }
}
