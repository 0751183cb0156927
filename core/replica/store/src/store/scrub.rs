//! Reads the saved state a little at a time, to find damage before a request needs the block.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::saving::Writer;
use super::{Store, lock};
use crate::block::{BlockId, Node};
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
        let mut read = |id: &BlockId| {
            let bytes = self.read_or_fail(id);
            *budget = budget.saturating_sub(bytes.len() as u64);
            bytes
        };
        let node = Node::parse(read(id));
        if node.height == 0 {
            node.references().for_each(|value| _ = read(&value.id));
            return None;
        }
        let first = node.search(start).unwrap_or_else(|above| above.saturating_sub(1));
        (first..node.len).filter_map(|index| Some((index, node.child(index)?))).find_map(
            |(index, child)| match *budget == 0 && index > first {
                true => Some(Bytes::copy_from_slice(child.first_key)),
                false => self.scrub_node(&child.id, start, budget),
            },
        )
    }
}
