//! Collects VIEW-CHANGEs at the next leader. One counts only after its prepared batches have
//! arrived, so a node that withholds batches delays only its own VIEW-CHANGE.

use std::collections::BTreeMap;

use troika_splitbft::{Prepare, Proposal, QuorumProof, ViewChangeSet};
use troika_wire::bundle::Batch;
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, NodeId, OrderNumber, View};

use crate::log::BrokerLog;

#[derive(Default)]
pub struct ViewChangeCollector {
    /// The latest verified VIEW-CHANGE of each node.
    view_changes: BTreeMap<NodeId, ViewChangeSet>,
    fetched: BTreeMap<Digest, Batch>,
}

impl ViewChangeCollector {
    pub fn add(&mut self, from: NodeId, set: ViewChangeSet) {
        if self.view_changes.get(&from).is_none_or(|held| held.view <= set.view) {
            self.view_changes.insert(from, set);
            self.drop_unwanted_batches();
        }
    }

    pub fn add_batch(&mut self, batch: Batch) {
        if is_wanted(&self.view_changes, batch.digest()) {
            self.fetched.insert(batch.digest(), batch);
        }
    }

    /// The batches that must still be fetched. Decided batches are not proposed again, because
    /// decisions are forwarded separately.
    pub fn missing_batches(
        &self,
        set: &ViewChangeSet,
        stable: OrderNumber,
        log: &BrokerLog,
    ) -> Vec<(OrderNumber, Digest)> {
        let is_decided =
            |order| order <= stable || log.get(&order).is_some_and(|slot| slot.decided.is_some());
        let lacks = |one: &Proposal| self.batch(one.order, one.batch, log).is_none();
        let missing = set.proposals().filter(|one| !is_decided(one.order) && lacks(one));
        missing.map(|one| (one.order, one.batch)).collect()
    }

    pub fn batch<'a>(
        &'a self,
        order: OrderNumber,
        digest: Digest,
        log: &'a BrokerLog,
    ) -> Option<&'a Batch> {
        self.fetched.get(&digest).or_else(|| log.get(&order)?.batch(digest))
    }

    /// Merges a quorum of VIEW-CHANGEs: the highest checkpoint, and the latest prepared proof for
    /// each order number above it.
    pub fn merge(
        &self,
        view: View,
        quorum: usize,
        stable: &QuorumProof<Checkpoint>,
        log: &BrokerLog,
    ) -> Option<ViewChangeSet> {
        let counts = |one: &&ViewChangeSet| {
            one.view == view && self.missing_batches(one, stable.statement.order, log).is_empty()
        };
        let chosen: Vec<_> = self.view_changes.values().filter(counts).take(quorum).collect();
        if chosen.len() < quorum {
            return None;
        }
        let checkpoints = chosen.iter().map(|one| &one.checkpoint).chain([stable]);
        let checkpoint = checkpoints.max_by_key(|proof| proof.statement.order)?.clone();

        let mut latest: BTreeMap<OrderNumber, &QuorumProof<Prepare>> = BTreeMap::new();
        for proof in chosen.iter().flat_map(|one| &one.prepared) {
            let Prepare(proposal) = proof.statement;
            let is_later = |held: &&QuorumProof<Prepare>| held.statement.0.view < proposal.view;
            if proposal.order > checkpoint.statement.order
                && latest.get(&proposal.order).is_none_or(is_later)
            {
                latest.insert(proposal.order, proof);
            }
        }
        let view_changes = chosen.iter().flat_map(|one| one.view_changes.clone()).collect();
        let prepared = latest.into_values().cloned().collect();
        Some(ViewChangeSet { view, view_changes, checkpoint, prepared })
    }

    pub fn remove_through(&mut self, view: View) {
        self.view_changes.retain(|_, set| set.view > view);
        self.drop_unwanted_batches();
    }

    pub fn retained(&self) -> usize {
        self.view_changes.values().map(|one| 1 + one.prepared.len()).sum::<usize>()
            + self.fetched.len()
    }

    fn drop_unwanted_batches(&mut self) {
        self.fetched.retain(|digest, _| is_wanted(&self.view_changes, *digest));
    }
}

fn is_wanted(view_changes: &BTreeMap<NodeId, ViewChangeSet>, digest: Digest) -> bool {
    view_changes.values().flat_map(ViewChangeSet::proposals).any(|one| one.batch == digest)
}
