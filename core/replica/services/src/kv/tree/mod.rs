//! An ordered map, as a B+ tree in the unordered state. A node goes only when it is empty.

mod node;

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::ops::Bound;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::node::{Kind, Node};
use super::shelf::{Forest, Shelf, Slot};

const ROOT: u64 = 0;

/// It keeps the nodes that one operation has read, and writes those that changed on `flush`.
pub struct Tree<V> {
    forest: Forest,
    nodes: BTreeMap<u64, Node>,
    changed: BTreeSet<u64>,
    values: PhantomData<V>,
}

/// The branches above a leaf, each with the place of the child that leads on.
type Path = Vec<(u64, usize)>;

impl<V: Serialize + DeserializeOwned> Tree<V> {
    pub fn new(forest: Forest) -> Self {
        Self { forest, nodes: BTreeMap::new(), changed: BTreeSet::new(), values: PhantomData }
    }

    pub fn get(&mut self, shelf: &Shelf, key: &[u8]) -> Option<V> {
        let (_, leaf) = self.descend(shelf, key);
        let leaf = self.node(shelf, leaf);
        leaf.value(leaf.search(key).ok()?)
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
            let leaf = self.node(shelf, leaf);
            let first = leaf
                .search(start)
                .map_or_else(|place| place, |place| place + usize::from(!is_included));
            if first < leaf.len() {
                let entry = |place| Some((leaf.key(place)?, leaf.value(place)?));
                return (first..leaf.len()).filter_map(entry).collect();
            }
            let next = path.iter().rev().find_map(|(id, place)| self.nodes.get(id)?.key(place + 1));
            let Some(next) = next else { return Vec::new() };
            from = Bound::Included(next);
        }
    }

    pub fn insert(&mut self, shelf: &mut Shelf, key: Bytes, value: V) {
        let (mut path, mut id) = self.descend(shelf, &key);
        let leaf = self.edit(shelf, id);
        match leaf.search(&key) {
            Ok(place) => leaf.replace(place, &key, &value),
            Err(place) => leaf.insert(place, &key, &value),
        }
        while let Some((border, upper)) = self.node(shelf, id).split() {
            let upper = self.adopt(shelf, upper);
            let Some((parent, place)) = path.pop() else {
                let lower = std::mem::replace(self.edit(shelf, ROOT), Node::branch());
                let lower = self.adopt(shelf, lower);
                let root = self.edit(shelf, ROOT);
                root.insert(0, &[], &lower);
                return root.insert(1, &border, &upper);
            };
            self.edit(shelf, parent).insert(place + 1, &border, &upper);
            id = parent;
        }
    }

    pub fn remove(&mut self, shelf: &Shelf, key: &[u8]) {
        let (mut path, mut id) = self.descend(shelf, key);
        let leaf = self.edit(shelf, id);
        if let Ok(place) = leaf.search(key) {
            leaf.remove(place);
        }
        while self.node(shelf, id).is_empty()
            && let Some((parent, place)) = path.pop()
        {
            self.edit(shelf, parent).remove(place);
            id = parent;
        }
        while let root @ Node { kind: Kind::Branch, .. } = self.node(shelf, ROOT)
            && root.len() < 2
        {
            let heir = root.value(0).map(|only| std::mem::take(self.edit(shelf, only)));
            *self.edit(shelf, ROOT) = heir.unwrap_or_default();
        }
    }

    pub fn flush(&self, shelf: &mut Shelf) {
        for id in &self.changed {
            match self.nodes.get(id).filter(|node| !node.is_empty()) {
                Some(node) => shelf.store_bytes(Slot::Node(self.forest, *id), node.encoded()),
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
        while let Some((place, child)) = self.node(shelf, id).child_for(key) {
            path.push((id, place));
            id = child;
        }
        (path, id)
    }

    fn node(&mut self, shelf: &Shelf, id: u64) -> &mut Node {
        let load = || Node::read::<V>(&shelf.load_bytes(Slot::Node(self.forest, id))?);
        self.nodes.entry(id).or_insert_with(|| load().unwrap_or_default())
    }

    fn edit(&mut self, shelf: &Shelf, id: u64) -> &mut Node {
        self.changed.insert(id);
        self.node(shelf, id)
    }

    fn adopt(&mut self, shelf: &mut Shelf, node: Node) -> u64 {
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

impl<V: Serialize + DeserializeOwned> Cursor<V> {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use troika_execution::{SystemState, Transaction};
    use troika_store::State;

    use super::*;

    fn with_tree(state: &mut State, act: impl FnOnce(&mut Tree<u16>, &mut Shelf)) {
        let mut regime = SystemState::default();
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
