//! An ordered map, stored as a B+ tree in the unordered state. A node is removed only when it is
//! empty.

mod node;

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::ops::Bound;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::node::{BTreeNode, NodeKind};
use crate::storage::{KvKey, TreeId, WriteBatch};

const ROOT: u64 = 0;

/// Caches the nodes that one operation has read, and writes the changed ones on `flush`.
pub struct BTree<V> {
    tree_id: TreeId,
    nodes: BTreeMap<u64, BTreeNode>,
    changed: BTreeSet<u64>,
    values: PhantomData<V>,
}

/// The branches above a leaf, each with the index of the child that was followed.
type Path = Vec<(u64, usize)>;

impl<V: Serialize + DeserializeOwned> BTree<V> {
    pub fn new(tree_id: TreeId) -> Self {
        Self { tree_id, nodes: BTreeMap::new(), changed: BTreeSet::new(), values: PhantomData }
    }

    pub fn get(&mut self, batch: &WriteBatch, key: &[u8]) -> Option<V> {
        let (_, leaf) = self.descend(batch, key);
        let leaf = self.node(batch, leaf);
        leaf.value(leaf.search(key).ok()?)
    }

    pub fn first(&mut self, batch: &WriteBatch) -> Option<(Bytes, V)> {
        self.page(batch, Bound::Unbounded).into_iter().next()
    }

    pub fn entries(&mut self, batch: &WriteBatch) -> Vec<(Bytes, V)> {
        let mut cursor = TreeCursor::new(Bound::Unbounded);
        std::iter::from_fn(|| cursor.next(self, batch)).collect()
    }

    /// The next few entries, in order. Empty only at the end.
    pub fn page(&mut self, batch: &WriteBatch, mut from: Bound<Bytes>) -> Vec<(Bytes, V)> {
        loop {
            let (start, is_included) = match &from {
                Bound::Included(start) => (&start[..], true),
                Bound::Excluded(start) => (&start[..], false),
                Bound::Unbounded => (&[][..], true),
            };
            let (path, leaf) = self.descend(batch, start);
            let leaf = self.node(batch, leaf);
            let first = leaf
                .search(start)
                .map_or_else(|index| index, |index| index + usize::from(!is_included));
            if first < leaf.len() {
                let entry = |index| Some((leaf.key(index)?, leaf.value(index)?));
                return (first..leaf.len()).filter_map(entry).collect();
            }
            let next = path.iter().rev().find_map(|(id, index)| self.nodes.get(id)?.key(index + 1));
            let Some(next) = next else { return Vec::new() };
            from = Bound::Included(next);
        }
    }

    pub fn insert(&mut self, batch: &mut WriteBatch, key: Bytes, value: V) {
        let (mut path, mut id) = self.descend(batch, &key);
        let leaf = self.edit(batch, id);
        match leaf.search(&key) {
            Ok(index) => leaf.replace(index, &key, &value),
            Err(index) => leaf.insert(index, &key, &value),
        }
        while let Some((separator, upper)) = self.node(batch, id).split() {
            let upper = self.allocate(batch, upper);
            let Some((parent, index)) = path.pop() else {
                let lower = std::mem::replace(self.edit(batch, ROOT), BTreeNode::branch());
                let lower = self.allocate(batch, lower);
                let root = self.edit(batch, ROOT);
                root.insert(0, &[], &lower);
                return root.insert(1, &separator, &upper);
            };
            self.edit(batch, parent).insert(index + 1, &separator, &upper);
            id = parent;
        }
    }

    pub fn remove(&mut self, batch: &WriteBatch, key: &[u8]) {
        let (mut path, mut id) = self.descend(batch, key);
        let leaf = self.edit(batch, id);
        if let Ok(index) = leaf.search(key) {
            leaf.remove(index);
        }
        while self.node(batch, id).is_empty()
            && let Some((parent, index)) = path.pop()
        {
            self.edit(batch, parent).remove(index);
            id = parent;
        }
        while let root @ BTreeNode { kind: NodeKind::Branch, .. } = self.node(batch, ROOT)
            && root.len() < 2
        {
            let new_root = root.value(0).map(|only| std::mem::take(self.edit(batch, only)));
            *self.edit(batch, ROOT) = new_root.unwrap_or_default();
        }
    }

    pub fn flush(&self, batch: &mut WriteBatch) {
        for id in &self.changed {
            match self.nodes.get(id).filter(|node| !node.is_empty()) {
                Some(node) => batch.store_bytes(KvKey::Node(self.tree_id, *id), node.encoded()),
                None => batch.delete(KvKey::Node(self.tree_id, *id)),
            }
        }
    }

    /// Deletes all of the tree's nodes.
    pub fn destroy(&self, batch: &mut WriteBatch) {
        let last = batch.peek(KvKey::LastNode(self.tree_id));
        (ROOT..=last.unwrap_or(ROOT)).for_each(|id| batch.delete(KvKey::Node(self.tree_id, id)));
        last.into_iter().for_each(|_| batch.delete(KvKey::LastNode(self.tree_id)));
    }

    fn descend(&mut self, batch: &WriteBatch, key: &[u8]) -> (Path, u64) {
        let (mut path, mut id) = (Vec::new(), ROOT);
        while let Some((index, child)) = self.node(batch, id).child_for(key) {
            path.push((id, index));
            id = child;
        }
        (path, id)
    }

    fn node(&mut self, batch: &WriteBatch, id: u64) -> &mut BTreeNode {
        let load = || BTreeNode::read::<V>(&batch.peek_bytes(KvKey::Node(self.tree_id, id))?);
        self.nodes.entry(id).or_insert_with(|| load().unwrap_or_default())
    }

    fn edit(&mut self, batch: &WriteBatch, id: u64) -> &mut BTreeNode {
        self.changed.insert(id);
        self.node(batch, id)
    }

    fn allocate(&mut self, batch: &mut WriteBatch, node: BTreeNode) -> u64 {
        let id = batch.peek(KvKey::LastNode(self.tree_id)).unwrap_or(ROOT) + 1;
        batch.store(KvKey::LastNode(self.tree_id), &id);
        self.nodes.insert(id, node);
        self.changed.insert(id);
        id
    }
}

/// Iterates over a tree's entries. Entries that were already returned may be changed meanwhile.
pub struct TreeCursor<V> {
    from: Option<Bound<Bytes>>,
    page: std::vec::IntoIter<(Bytes, V)>,
}

impl<V: Serialize + DeserializeOwned> TreeCursor<V> {
    pub fn new(from: Bound<Bytes>) -> Self {
        Self { from: Some(from), page: Vec::new().into_iter() }
    }

    pub fn at(start: &Bytes) -> Self {
        Self::new(Bound::Included(start.clone()))
    }

    pub fn next(&mut self, tree: &mut BTree<V>, batch: &WriteBatch) -> Option<(Bytes, V)> {
        if self.page.as_slice().is_empty() {
            let page = tree.page(batch, self.from.take()?);
            self.from = page.last().map(|(key, _)| Bound::Excluded(key.clone()));
            self.page = page.into_iter();
        }
        self.page.next()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use troika_execution::{SystemState, Transaction};
    use troika_store::State;

    use super::*;

    fn with_tree(state: &mut State, act: impl FnOnce(&mut BTree<u16>, &mut WriteBatch)) {
        let mut system_state = SystemState::default();
        let mut transaction = Transaction::new(state, &mut system_state, 1, 0);
        let (mut tree, mut batch) = (BTree::new(TreeId::Keys), WriteBatch::new(&mut transaction));
        act(&mut tree, &mut batch);
        tree.flush(&mut batch);
        batch.commit();
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn the_tree_is_an_ordered_map_and_frees_its_nodes(
            writes in proptest::collection::vec((0u16..500, any::<Option<u16>>()), 0..1500),
            key_bytes in prop::sample::select(vec![3, 6000]),
        ) {
            let key_of = |number: u16| Bytes::from(format!("{number:.<key_bytes$}"));
            let (mut replica, mut model) = (crate::tests::TestReplica::<()>::new(), BTreeMap::new());
            for writes in writes.chunks(7) {
                with_tree(&mut replica.state, |tree, batch| {
                    for (key, value) in writes.iter().map(|(key, value)| (key_of(*key), *value)) {
                        assert_eq!(tree.get(batch, &key), model.get(&key).copied());
                        match value {
                            Some(value) => {
                                model.insert(key.clone(), value);
                                tree.insert(batch, key, value);
                            }
                            None => {
                                model.remove(&key);
                                tree.remove(batch, &key);
                            }
                        }
                    }
                });
            }
            with_tree(&mut replica.state, |tree, batch| {
                for from in (0..500).map(key_of).flat_map(|key| [Bound::Included(key.clone()), Bound::Excluded(key)]) {
                    let page = tree.page(batch, from.clone());
                    let expected = model.range((from, Bound::Unbounded)).take(page.len().max(1));
                    assert!(expected.eq(page.iter().map(|(key, value)| (key, value))));
                }
                model.keys().for_each(|key| tree.remove(batch, key));
            });
            prop_assert!(replica.key_count() <= 1, "only the last node's number may stay");
        }
    }
}
