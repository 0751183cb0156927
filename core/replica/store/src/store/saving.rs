//! Saves a state: writes its new nodes and lists the replaced ones as garbage. A later save deletes
//! them, once no older snapshot is left.

use std::collections::{BTreeMap, HashSet};
use std::sync::Weak;

use bytes::Bytes;
use troika_wire::Digest;
use troika_wire::codec::encode;

use super::{Head, Store, Writer, lock};
use crate::node::{FANOUT, TrieNode};
use crate::{Database, StoreError};

/// Leaves that a transfer has fetched are committed after this much, to keep the transaction small.
const FETCHED_BYTES_MAX: usize = 32 * 1024 * 1024;
/// A commit blocks reads, and in a large store it writes about one page per row.
const ROWS_PER_COMMIT: usize = 4096;
/// An upload's chunks would push everything else out of the cache.
const KEPT_NODE_BYTES_MAX: usize = 16 * 1024;

/// The node to write for each row, or `None` to delete the row.
type Changes<'a> = BTreeMap<Digest, Option<&'a TrieNode>>;

impl Store {
    pub(crate) fn save(&self, root: &TrieNode, label: Bytes) -> Result<(), StoreError> {
        let Writer { head, fetched_bytes } = &mut *lock(&self.0.writer);
        let (mut outdated, mut new) = (Vec::new(), Vec::new());
        self.compare(
            &head.root.map_or(TrieNode::Empty, TrieNode::Stored),
            root,
            &mut outdated,
            &mut new,
        );
        self.failure().cloned().map_or(Ok(()), Err)?;

        let oldest_pin =
            lock(&self.0.pins).iter().find_map(Weak::upgrade).map_or(u64::MAX, |pin| *pin);
        let expired = head.garbage.iter().filter(|(_, unused_from)| **unused_from <= oldest_pin);
        // In the order of the index, so that each of its pages is written once.
        let mut changes: Changes = expired.map(|(digest, _)| (*digest, None)).collect();
        changes.extend(new.iter().map(|node| (node.digest(), Some(node))));
        if changes.len() > ROWS_PER_COMMIT {
            self.list_as_garbage(head, &new, &outdated)?;
        }
        self.write(&changes)?;

        head.generation += 1;
        head.garbage.extend(outdated.iter().map(|digest| (*digest, head.generation)));
        head.garbage.retain(|digest, _| !changes.contains_key(digest));
        (head.root, head.label, *fetched_bytes) = (root.reference(), Some(label), 0);
        self.with_database(|database| database.commit(&encode(head)))?;
        root.mark_saved();
        self.refresh_cache(&outdated, &new);
        Ok(())
    }

    /// A save that is interrupted between its commits must leave no untracked rows.
    fn list_as_garbage(
        &self,
        head: &mut Head,
        new: &[TrieNode],
        outdated: &[Digest],
    ) -> Result<(), StoreError> {
        let in_use: HashSet<&Digest> = outdated.iter().collect();
        let unused = new.iter().map(TrieNode::digest).filter(|digest| !in_use.contains(digest));
        head.garbage.extend(unused.map(|digest| (digest, head.generation + 1)));
        let head = encode(head);
        self.with_database(|database| database.commit(&head))
    }

    fn write(&self, changes: &Changes) -> Result<(), StoreError> {
        for (done, rows) in Vec::from_iter(changes).chunks_mut(ROWS_PER_COMMIT).enumerate() {
            if done > 0 {
                self.with_database(|database| database.commit_rows())?;
            }
            // Branches are replaced soon. Keeping them in their own pages avoids rewriting leaves
            // then.
            rows.sort_by_key(|(_, node)| node.map(TrieNode::is_leaf));
            for (digest, node) in rows {
                match node.map(TrieNode::to_row) {
                    None => self.with_database(|database| database.delete(digest))?,
                    Some(Some(row)) => self.with_database(|database| database.put(digest, &row))?,
                    Some(None) => {}
                }
            }
        }
        Ok(())
    }

    /// Execution and the next save are most likely to read the nodes that were just saved.
    fn refresh_cache(&self, outdated: &[Digest], saved: &[TrieNode]) {
        outdated.iter().for_each(|digest| lock(&self.0.cache).remove(digest));
        let is_kept = |node: &&TrieNode| match node {
            TrieNode::Leaf(_) | TrieNode::Branch(_) => node.own_bytes() <= KEPT_NODE_BYTES_MAX,
            TrieNode::Empty | TrieNode::Stored(_) => false,
        };
        for node in saved.iter().filter(is_kept).map(TrieNode::without_subtrees) {
            lock(&self.0.cache).add(node.digest(), node);
        }
    }

    /// Walks both tries where they differ. A leaf that only moved ends up in both lists.
    fn compare(
        &self,
        old: &TrieNode,
        new: &TrieNode,
        outdated: &mut Vec<Digest>,
        fresh: &mut Vec<TrieNode>,
    ) {
        if old.digest() == new.digest() {
            return;
        }
        outdated.extend(old.reference().map(|reference| reference.digest));
        fresh.extend(new.reference().map(|_| new.clone()));
        let branch = |node: &TrieNode| match (!node.is_leaf()).then(|| node.loaded(self)).as_deref()
        {
            Some(TrieNode::Branch(branch)) => Some(branch.clone()),
            _ => None,
        };
        let branches = [branch(old), branch(new)];
        for position in (0..FANOUT).filter(|_| branches.iter().any(Option::is_some)) {
            let [old, new] = branches
                .each_ref()
                .map(|one| one.as_ref().map_or(&TrieNode::Empty, |one| &one.children[position]));
            self.compare(old, new, outdated, fresh);
        }
    }

    /// Moves a fetched leaf out of memory. It is garbage until a saved state uses it.
    pub(crate) fn write_fetched(&self, leaf: &TrieNode) -> TrieNode {
        let Writer { head, fetched_bytes } = &mut *lock(&self.0.writer);
        let (Some(row), Some(reference)) = (leaf.to_row(), leaf.reference()) else {
            return leaf.clone();
        };
        let write = |database: &mut dyn Database| {
            let is_in_use = !head.garbage.contains_key(&reference.digest)
                && database.get(&reference.digest)?.is_some();
            if !is_in_use {
                head.garbage.insert(reference.digest, head.generation + 1);
                database.put(&reference.digest, &row)?;
                *fetched_bytes += row.len();
            }
            if *fetched_bytes > FETCHED_BYTES_MAX {
                *fetched_bytes = 0;
                database.commit(&encode(head))?;
            }
            Ok(())
        };
        self.with_database(write).ok();
        TrieNode::Stored(reference)
    }

    /// Finds a leaf that an interrupted transfer fetched, or that an earlier state held.
    pub(crate) fn reusable_leaf(&self, digest: &Digest) -> Option<TrieNode> {
        lock(&self.0.writer).head.garbage.get(digest)?;
        self.read(digest).ok().filter(TrieNode::is_leaf)
    }
}
