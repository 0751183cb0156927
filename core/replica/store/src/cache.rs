//! Nodes that were lately read or saved, in two generations: a hit moves a node to the young one,
//! and when that is full the old one is dropped.

use std::collections::HashMap;

use troika_wire::Digest;

use crate::node::Node;

const GENERATION_BYTES: usize = 16 * 1024 * 1024;

#[derive(Default)]
pub struct Cache {
    young: HashMap<Digest, Node>,
    old: HashMap<Digest, Node>,
    young_bytes: usize,
}

impl Cache {
    pub fn get(&mut self, digest: &Digest) -> Option<Node> {
        if let Some(node) = self.young.get(digest) {
            return Some(node.clone());
        }
        let node = self.old.remove(digest)?;
        self.add(*digest, node.clone());
        Some(node)
    }

    pub fn forget(&mut self, digest: &Digest) {
        self.young_bytes -= self.young.remove(digest).map_or(0, |node| node.own_bytes());
        self.old.remove(digest);
    }

    pub fn add(&mut self, digest: Digest, node: Node) {
        self.young_bytes += node.own_bytes();
        self.young_bytes -= self.young.insert(digest, node).map_or(0, |same| same.own_bytes());
        if self.young_bytes > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
    }
}
