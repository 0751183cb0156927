//! Tracks the keys that each batch wrote, in order, as its receipt reaches a quorum.

use std::collections::{BTreeMap, VecDeque};

use troika_wire::envelope::KeyRange;
use troika_wire::epoch::Position;
use troika_wire::receipt::{Receipt, WrittenKeys};
use troika_wire::{Digest, NodeId, OrderNumber};

const RECEIVED_PER_NODE_MAX: usize = 128;
const RECENT_MAX: usize = 64;

#[derive(Default)]
pub struct WriteHistory {
    applied: Position,
    /// Authenticated receipts that have not reached a quorum yet.
    received: BTreeMap<NodeId, VecDeque<ReceivedReceipt>>,
    /// The writes of the consecutive batches that end at `applied`, latest first.
    recent: VecDeque<WrittenKeys>,
}

#[derive(Clone)]
struct ReceivedReceipt {
    order: OrderNumber,
    digest: Digest,
    previous: Digest,
    written: WrittenKeys,
}

impl WriteHistory {
    pub fn starting_at(applied: Position) -> Self {
        Self { applied, ..Self::default() }
    }

    pub fn applied(&self) -> Position {
        self.applied
    }

    pub fn on_receipt(
        &mut self,
        node: NodeId,
        receipt: &Receipt,
        digest: Digest,
        quorum: usize,
        mut invalidate: impl FnMut(&WrittenKeys),
    ) {
        let Receipt { epoch, order, previous, .. } = *receipt;
        if epoch != self.applied.epoch || order <= self.applied.order {
            return;
        }
        let received =
            ReceivedReceipt { order, digest, previous, written: receipt.written.clone() };
        let agreeing = self.received.iter().filter(|(other, theirs)| {
            **other != node && theirs.iter().any(|one| one.digest == digest)
        });
        if agreeing.count() + 1 < quorum {
            let theirs = self.received.entry(node).or_default();
            theirs.push_back(received);
            if theirs.len() > RECEIVED_PER_NODE_MAX {
                theirs.pop_front();
            }
            return;
        }

        let chain = self.chain_ending_in(received);
        if order - chain.len() as OrderNumber > self.applied.order {
            invalidate(&WrittenKeys::Any);
            self.recent.clear();
        }
        for ReceivedReceipt { written, .. } in chain.into_iter().rev() {
            invalidate(&written);
            self.recent.push_front(written);
        }
        self.recent.truncate(RECENT_MAX);
        self.applied.order = order;
        // A correct node's receipts arrive in order. A faulty node's leftovers match no later
        // digest.
        for theirs in self.received.values_mut() {
            while theirs.pop_front_if(|one| one.order <= order).is_some() {}
        }
    }

    /// Whether it is known that no batch from `since` on wrote to `keys`. The batch at `since` is
    /// included, because it may have written after it read.
    pub fn is_unchanged_since(&self, keys: &[KeyRange], since: Position) -> bool {
        let spares =
            |written: &WrittenKeys| keys.iter().all(|range| written.is_disjoint_from(range));
        if since.epoch != self.applied.epoch || since.order > self.applied.order {
            return false;
        }
        let batches = (self.applied.order - since.order) as usize + 1;
        batches <= self.recent.len() && self.recent.iter().take(batches).all(spares)
    }

    /// A voted receipt contains its predecessor's digest, so one node's copy of the predecessor is
    /// enough.
    fn chain_ending_in(&self, voted: ReceivedReceipt) -> Vec<ReceivedReceipt> {
        let before = |later: &ReceivedReceipt| {
            if later.order == self.applied.order + 1 {
                return None;
            }
            self.received.values().flatten().find(|one| one.digest == later.previous).cloned()
        };
        std::iter::successors(Some(voted), before).collect()
    }
}
