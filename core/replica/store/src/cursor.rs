//! A position in a run: an entry, or a subtree that has not been read yet.

use crate::Store;
use crate::block::{Child, Entry, Node};
use crate::run::Run;
use crate::store::Caching;

pub struct Cursor<'a> {
    store: &'a Store,
    caching: Caching,
    /// The nodes from the root down, each with the index of its current record.
    path: Vec<(Node, usize)>,
}

impl<'a> Cursor<'a> {
    pub fn new(run: &Run, store: &'a Store, caching: Caching) -> Self {
        Self { store, caching, path: vec![(run.root(store).clone(), 0)] }
    }

    /// The entry's key, or the first key of the subtree. `None` at the run's end.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.path.last().and_then(|(node, index)| node.key(*index))
    }

    /// The node that has the current record.
    pub fn node(&self) -> Option<&Node> {
        self.path.last().map(|(node, _)| node)
    }

    /// 0 at an entry.
    pub fn height(&self) -> u8 {
        self.node().map_or(0, |node| node.height)
    }

    pub fn entry(&self) -> Option<Entry<'_>> {
        self.path.last().and_then(|(node, index)| node.entry(*index))
    }

    pub fn child(&self) -> Option<Child<'_>> {
        self.path.last().and_then(|(node, index)| node.child(*index))
    }

    /// Whether the subtree is known to have only keys below `end`.
    pub fn ends_before(&self, end: &[u8]) -> bool {
        let next = self.path.iter().rev().find_map(|(node, index)| node.key(index + 1));
        next.is_some_and(|next| next <= end)
    }

    /// The keys of the later records in the open nodes, in order.
    pub fn later_keys(&self) -> impl Iterator<Item = &[u8]> {
        let nodes = self.path.iter().rev();
        nodes.flat_map(|(node, index)| (index + 1..node.len).filter_map(|later| node.key(later)))
    }

    /// Moves past the entry or the subtree.
    pub fn advance(&mut self) {
        while let Some((node, index)) = self.path.last_mut() {
            *index += 1;
            if *index < node.len {
                return;
            }
            self.path.pop();
        }
    }

    /// Moves to the subtree's first record.
    pub fn open(&mut self) {
        let node = self.child().map(|child| Node::parse(self.store.load(&child.id, self.caching)));
        match node.filter(|node| node.len > 0) {
            Some(node) => self.path.push((node, 0)),
            None => self.advance(),
        }
    }

    pub fn open_to_entry(&mut self) {
        while self.height() > 0 {
            self.open();
        }
    }

    /// Moves forward until the key is not below `start`.
    pub fn seek(&mut self, start: &[u8]) {
        while let [.., (parent, index), _] = &self.path[..]
            && parent.key(index + 1).is_none_or(|next| next <= start)
            && self.key().is_some_and(|key| key < start)
        {
            self.path.pop();
        }
        while self.key().is_some_and(|key| key < start)
            && let Some((node, index)) = self.path.last_mut()
        {
            match node.search(start) {
                Ok(equal) => *index = equal,
                Err(above) => {
                    *index = above.saturating_sub(1);
                    if node.height > 0 { self.open() } else { self.advance() }
                }
            }
        }
    }
}
