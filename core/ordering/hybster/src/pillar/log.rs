//! What a pillar knows about its order numbers.

use std::collections::BTreeMap;
use std::sync::Arc;

use troika_wire::bundle::Batch;
use troika_wire::{Digest, OrderNumber, ReplicaContext};

use crate::messages::{Decision, Endorsement, Prepare, Proposal};
use crate::roles::Roles;
use crate::view_change::ViewProof;

/// Decisions below the stable checkpoint spare a replica that lags a little the state transfer.
const SETTLED_BYTES_MAX: usize = 8 * 1024 * 1024;

pub struct Log {
    seat: ReplicaContext,
    pillar: u8,
    stable: OrderNumber,
    slots: BTreeMap<OrderNumber, Slot>,
    decisions: BTreeMap<OrderNumber, Decision>,
    /// Votes are consecutive, so a counter value tells exactly what was voted for.
    pub next_vote: OrderNumber,
    next_decision: OrderNumber,
}

#[derive(Default)]
pub struct Slot {
    /// A PREPARE of the current view that awaits this pillar's vote.
    pub offered: Option<(Prepare, Batch)>,
    pub carried: Option<Carried>,
    /// Each replica's latest COMMIT.
    commits: Vec<(Proposal, Endorsement)>,
}

/// A PREPARE that was voted for or learned, and so goes into every VIEW-CHANGE until a
/// checkpoint passes it.
pub struct Carried {
    pub prepare: Prepare,
    pub batch: Batch,
    pub proof: Option<Arc<ViewProof>>,
}

impl Slot {
    pub fn add_commit(&mut self, proposal: Proposal, by: Endorsement) {
        match self.commits.iter_mut().find(|(_, earlier)| earlier.node == by.node) {
            Some(earlier) if earlier.0.view < proposal.view => *earlier = (proposal, by),
            Some(_) => {}
            None => self.commits.push((proposal, by)),
        }
    }

    pub fn commits(&self) -> &[(Proposal, Endorsement)] {
        &self.commits
    }

    pub fn prepares(&self) -> impl Iterator<Item = (&Prepare, &Batch)> {
        let offered = self.offered.iter().map(|(prepare, batch)| (prepare, batch));
        offered.chain(self.carried.iter().map(|carried| (&carried.prepare, &carried.batch)))
    }

    fn decision(&self, commits_needed: usize) -> Option<Decision> {
        self.prepares().find_map(|(prepare, batch)| {
            let matching = self.commits.iter().filter(|(for_, _)| *for_ == prepare.proposal);
            let commits: Vec<_> = matching.map(|(_, by)| *by).take(commits_needed).collect();
            (commits.len() == commits_needed).then(|| Decision {
                prepare: *prepare,
                commits,
                batch: batch.clone(),
            })
        })
    }
}

impl Log {
    pub fn new(seat: &ReplicaContext, pillar: u8) -> Self {
        let stable = seat.members.base().order;
        let first = seat.next_order(pillar, stable);
        Self {
            seat: seat.clone(),
            pillar,
            stable,
            slots: BTreeMap::new(),
            decisions: BTreeMap::new(),
            next_vote: first,
            next_decision: first,
        }
    }

    /// A pillar votes in one window, and keeps messages for the next so that a checkpoint that
    /// is late here costs no resend.
    pub fn has_room_for(&self, order: OrderNumber) -> bool {
        order > self.stable && order <= self.stable + 2 * self.seat.settings.window
    }

    pub fn is_undecided(&self, order: OrderNumber) -> bool {
        self.has_room_for(order) && !self.decisions.contains_key(&order)
    }

    pub fn next_decision(&self) -> OrderNumber {
        self.next_decision
    }

    /// The highest order number that anything is known of.
    pub fn last(&self) -> OrderNumber {
        let (slot, decision) = (self.slots.keys().next_back(), self.decisions.keys().next_back());
        slot.max(decision).copied().unwrap_or(0)
    }

    pub fn slot(&self, order: OrderNumber) -> Option<&Slot> {
        self.slots.get(&order)
    }

    pub fn slot_mut(&mut self, order: OrderNumber) -> Option<&mut Slot> {
        self.has_room_for(order).then(|| self.slots.entry(order).or_default())
    }

    pub fn decision(&self, order: OrderNumber) -> Option<&Decision> {
        self.decisions.get(&order)
    }

    /// The commit certificate that the slot's votes have just completed, if any.
    pub fn fresh_decision(&self, order: OrderNumber) -> Option<Decision> {
        self.slot(order).filter(|_| self.is_undecided(order))?.decision(self.seat.quorum() - 1)
    }

    pub fn decide(&mut self, decision: Decision) {
        self.decisions.insert(decision.prepare.proposal.order, decision);
        self.skip_decided();
    }

    /// Keeps `carried` unless a PREPARE of a later view is carried already.
    pub fn carry(&mut self, carried: Carried) {
        let Proposal { view, order, .. } = carried.prepare.proposal;
        if let Some(slot) = self.slot_mut(order)
            && slot.carried.as_ref().is_none_or(|old| old.prepare.proposal.view < view)
        {
            slot.carried = Some(carried);
        }
    }

    pub fn carried(&self) -> impl Iterator<Item = &Carried> {
        self.slots.values().filter_map(|slot| slot.carried.as_ref())
    }

    pub fn payload(&self, order: OrderNumber, digest: Digest) -> Option<&Batch> {
        let voted = self.slot(order).into_iter().flat_map(Slot::prepares).map(|(_, batch)| batch);
        let decided = self.decision(order).map(|decision| &decision.batch);
        voted.chain(decided).find(|batch| batch.digest() == digest)
    }

    /// Makes way for the next view's votes, which start again at the stable checkpoint.
    pub fn restart_voting(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.offered = None);
        self.next_vote = self.seat.next_order(self.pillar, self.stable);
    }

    pub fn stabilize(&mut self, stable: OrderNumber) {
        self.stable = stable;
        self.slots = self.slots.split_off(&(stable + 1));
        let first = self.seat.next_order(self.pillar, stable);
        self.next_vote = self.next_vote.max(first);
        self.next_decision = self.next_decision.max(first);
        self.skip_decided();

        let mut bytes = 0;
        let too_old = self.decisions.range(..=stable).rev().find(|(order, decision)| {
            bytes += decision.batch.size_bytes();
            bytes > SETTLED_BYTES_MAX || stable - **order >= self.seat.settings.window
        });
        if let Some((&order, _)) = too_old {
            self.decisions = self.decisions.split_off(&(order + 1));
        }
    }

    pub fn retained(&self) -> usize {
        self.slots.len() + self.decisions.len()
    }

    fn skip_decided(&mut self) {
        while self.decisions.contains_key(&self.next_decision) {
            self.next_decision = self.seat.next_order(self.pillar, self.next_decision);
        }
    }
}
