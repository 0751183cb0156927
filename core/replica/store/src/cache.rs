//! Caches recently read or saved nodes in two generations. A hit moves a node to the young
//! generation, and the old one is dropped when the young one is full.

use std::collections::HashMap;

use troika_wire::Digest;

use crate::node::TrieNode;

const GENERATION_BYTES: usize = 16 * 1024 * 1024;

#[derive(Default)]
pub struct NodeCache {
    young: HashMap<Digest, TrieNode>,
    old: HashMap<Digest, TrieNode>,
    young_bytes: usize,
}

impl NodeCache {
    pub fn get(&mut self, digest: &Digest) -> Option<TrieNode> {
        if let Some(node) = self.young.get(digest) {
            return Some(node.clone());
        }
        let node = self.old.remove(digest)?;
        self.add(*digest, node.clone());
        Some(node)
    }

    pub fn remove(&mut self, digest: &Digest) {
        self.young_bytes -= self.young.remove(digest).map_or(0, |node| node.own_bytes());
        self.old.remove(digest);
    }

    pub fn add(&mut self, digest: Digest, node: TrieNode) {
        self.young_bytes += node.own_bytes();
        self.young_bytes -= self.young.insert(digest, node).map_or(0, |same| same.own_bytes());
        if self.young_bytes > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
    }
}
