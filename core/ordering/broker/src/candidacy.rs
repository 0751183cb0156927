//! What the next leader gathers. A VIEW-CHANGE counts once the batches that it proves are here, so
//! a node that withholds them holds up nothing but its own.

use std::collections::BTreeMap;

use troika_splitbft::{Dossier, Prepare, Proven};
use troika_wire::bundle::Batch;
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, NodeId, OrderNumber, View};

use crate::log::Log;

#[derive(Default)]
pub struct Candidacy {
    /// Verified, and the latest of each node.
    view_changes: BTreeMap<NodeId, Dossier>,
    fetched: BTreeMap<Digest, Batch>,
}

impl Candidacy {
    pub fn add(&mut self, from: NodeId, dossier: Dossier) {
        if self.view_changes.get(&from).is_none_or(|held| held.view <= dossier.view) {
            self.view_changes.insert(from, dossier);
            self.drop_unwanted_batches();
        }
    }

    pub fn add_batch(&mut self, batch: Batch) {
        if is_wanted(&self.view_changes, batch.digest()) {
            self.fetched.insert(batch.digest(), batch);
        }
    }

    /// What is decided need not be proposed again, since a decision travels by itself.
    pub fn lacking(
        &self,
        dossier: &Dossier,
        stable: OrderNumber,
        log: &Log,
    ) -> Vec<(OrderNumber, Digest)> {
        let is_settled =
            |order| order <= stable || log.get(&order).is_some_and(|slot| slot.decided.is_some());
        let proposals = dossier.proposals().map(|one| (one.order, one.batch));
        proposals
            .filter(|(order, digest)| {
                !is_settled(*order) && self.batch(*order, *digest, log).is_none()
            })
            .collect()
    }

    pub fn batch<'a>(
        &'a self,
        order: OrderNumber,
        digest: Digest,
        log: &'a Log,
    ) -> Option<&'a Batch> {
        self.fetched.get(&digest).or_else(|| log.get(&order)?.batch(digest))
    }

    /// The highest checkpoint of a quorum, and above it each order number's latest proof.
    pub fn merge(
        &self,
        view: View,
        quorum: usize,
        stable: &Proven<Checkpoint>,
        log: &Log,
    ) -> Option<Dossier> {
        let counts = |one: &&Dossier| {
            one.view == view && self.lacking(one, stable.statement.order, log).is_empty()
        };
        let chosen: Vec<&Dossier> =
            self.view_changes.values().filter(counts).take(quorum).collect();
        if chosen.len() < quorum {
            return None;
        }
        let checkpoints = chosen.iter().map(|one| &one.checkpoint).chain([stable]);
        let checkpoint = checkpoints.max_by_key(|proof| proof.statement.order)?.clone();

        let mut latest: BTreeMap<OrderNumber, &Proven<Prepare>> = BTreeMap::new();
        for proof in chosen.iter().flat_map(|one| &one.prepared) {
            let Prepare(proposal) = proof.statement;
            let is_later = |held: &&Proven<Prepare>| held.statement.0.view < proposal.view;
            if proposal.order > checkpoint.statement.order
                && latest.get(&proposal.order).is_none_or(is_later)
            {
                latest.insert(proposal.order, proof);
            }
        }
        let view_changes = chosen.iter().flat_map(|one| one.view_changes.clone()).collect();
        Some(Dossier {
            view,
            view_changes,
            checkpoint,
            prepared: latest.into_values().cloned().collect(),
        })
    }

    pub fn forget_through(&mut self, view: View) {
        self.view_changes.retain(|_, dossier| dossier.view > view);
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

fn is_wanted(view_changes: &BTreeMap<NodeId, Dossier>, digest: Digest) -> bool {
    view_changes.values().flat_map(Dossier::proposals).any(|one| one.batch == digest)
}
