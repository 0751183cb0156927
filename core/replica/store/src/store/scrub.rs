//! Reads the saved state a little at a time, to find damage before a request needs the block.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::saving::Writer;
use super::{Store, lock};
use crate::block::{BlockId, Node, Value};
use crate::{Keyspace, StoreError};

/// Runs are numbered from the oldest, which changes least.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScrubPosition {
    keyspace: u8,
    run: usize,
    key: Bytes,
}

impl Store {
    /// Checks about this many bytes, but stops at the state's end.
    pub fn scrub(&self, mut bytes: u64) -> Result<(), StoreError> {
        let Writer { saved, scrubbed } = &mut *lock(&self.0.writer);
        let ScrubPosition { keyspace: first, run: first_run, mut key } = std::mem::take(scrubbed);
        let trees = saved.trees.range(Keyspace(first)..);
        let runs = trees.flat_map(|(keyspace, tree)| {
            (0..).zip(&tree.runs).map(|(at, run)| (keyspace.0, at, run))
        });
        for (keyspace, number, run) in
            runs.skip_while(|(keyspace, at, _)| (*keyspace, *at) < (first, first_run))
        {
            if let Some(key) = self.scrub_node(&run.id, &std::mem::take(&mut key), &mut bytes) {
                *scrubbed = ScrubPosition { keyspace, run: number, key };
                break;
            }
        }
        self.failure().cloned().map_or(Ok(()), Err)
    }

    /// Returns the key to go on from, if the budget has run out.
    fn scrub_node(&self, id: &BlockId, start: &[u8], budget: &mut u64) -> Option<Bytes> {
        let node = Node::parse(self.scrub_block(id, budget));
        let first = node.search(start).unwrap_or_else(|above| above.saturating_sub(1));
        (first..node.len).find_map(|index| {
            let value = node.entry(index).and_then(|entry| entry.value);
            let (id, is_node) = match value {
                Some(Value::External(id, _)) => (id, false),
                _ => (node.child(index)?.id, true),
            };
            if *budget == 0 && index > first {
                return node.key(index).map(Bytes::copy_from_slice);
            }
            if is_node {
                return self.scrub_node(&id, start, budget);
            }
            self.scrub_block(&id, budget);
            None
        })
    }

    fn scrub_block(&self, id: &BlockId, budget: &mut u64) -> Bytes {
        let bytes = self.read_or_fail(id);
        *budget = budget.saturating_sub(bytes.len() as u64);
        bytes
    }
}
