//! What each batch wrote, taken in order as its receipt wins a vote.

use std::collections::{BTreeMap, VecDeque};

use troika_wire::envelope::KeyRange;
use troika_wire::epoch::Position;
use troika_wire::receipt::{Receipt, Written};
use troika_wire::{Digest, NodeId, OrderNumber};

const HEARD_PER_NODE_MAX: usize = 128;
const RECENT_MAX: usize = 64;

#[derive(Default)]
pub struct History {
    applied: Position,
    /// Stamped receipts that came before their vote was won.
    heard: BTreeMap<NodeId, VecDeque<Heard>>,
    /// Of the batches that lead up to `applied` without a gap, latest first.
    recent: VecDeque<Written>,
}

#[derive(Clone)]
struct Heard {
    order: OrderNumber,
    digest: Digest,
    previous: Digest,
    written: Written,
}

impl History {
    pub fn starting_at(applied: Position) -> Self {
        Self { applied, ..Self::default() }
    }

    pub fn applied(&self) -> Position {
        self.applied
    }

    pub fn hear(
        &mut self,
        node: NodeId,
        receipt: &Receipt,
        digest: Digest,
        quorum: usize,
        mut invalidate: impl FnMut(&Written),
    ) {
        let Receipt { epoch, order, previous, .. } = *receipt;
        if epoch != self.applied.epoch || order <= self.applied.order {
            return;
        }
        let heard = Heard { order, digest, previous, written: receipt.written.clone() };
        let agreeing = self.heard.iter().filter(|(other, theirs)| {
            **other != node && theirs.iter().any(|one| one.digest == digest)
        });
        if agreeing.count() + 1 < quorum {
            let theirs = self.heard.entry(node).or_default();
            theirs.push_back(heard);
            if theirs.len() > HEARD_PER_NODE_MAX {
                theirs.pop_front();
            }
            return;
        }

        let chain = self.chain_ending_in(heard);
        if order - chain.len() as OrderNumber > self.applied.order {
            invalidate(&Written::Any);
            self.recent.clear();
        }
        for Heard { written, .. } in chain.into_iter().rev() {
            invalidate(&written);
            self.recent.push_front(written);
        }
        self.recent.truncate(RECENT_MAX);
        self.applied.order = order;
        // A correct node's come in order. What a faulty one's leave behind matches no later digest.
        for theirs in self.heard.values_mut() {
            while theirs.pop_front_if(|one| one.order <= order).is_some() {}
        }
    }

    /// Whether every batch from `since` on is known to have left `keys` alone. That batch counts
    /// too: it may have written after it read.
    pub fn has_spared(&self, keys: &[KeyRange], since: Position) -> bool {
        let spares = |written: &Written| keys.iter().all(|range| written.spares(range));
        if since.epoch != self.applied.epoch || since.order > self.applied.order {
            return false;
        }
        let batches = (self.applied.order - since.order) as usize + 1;
        batches <= self.recent.len() && self.recent.iter().take(batches).all(spares)
    }

    /// A voted receipt names the one before it, so one node's copy of that is enough.
    fn chain_ending_in(&self, voted: Heard) -> Vec<Heard> {
        let before = |later: &Heard| {
            if later.order == self.applied.order + 1 {
                return None;
            }
            self.heard.values().flatten().find(|one| one.digest == later.previous).cloned()
        };
        std::iter::successors(Some(voted), before).collect()
    }
}
