//! A pillar's message log: PREPAREs, COMMITs and decisions by order number.

use std::collections::BTreeMap;
use std::sync::Arc;

use troika_wire::bundle::Batch;
use troika_wire::{Digest, OrderNumber, ReplicaContext};

use crate::messages::{Decision, Prepare, Proposal, ReplicaTag};
use crate::view_change::ViewProof;

/// Some decisions below the stable checkpoint are kept, so a slightly lagging replica needs no
/// state transfer.
const OLD_DECISION_BYTES_MAX: usize = 8 * 1024 * 1024;

pub struct PillarLog {
    context: ReplicaContext,
    pillar: u8,
    stable: OrderNumber,
    slots: BTreeMap<OrderNumber, PillarSlot>,
    decisions: BTreeMap<OrderNumber, Decision>,
    /// Votes are consecutive, so a counter value shows exactly which order numbers were voted on.
    pub next_vote: OrderNumber,
    next_decision: OrderNumber,
}

#[derive(Default)]
pub struct PillarSlot {
    /// A PREPARE of the current view that awaits this pillar's vote.
    pub pending_prepare: Option<(Prepare, Batch)>,
    pub carried: Option<CarriedPrepare>,
    /// Each replica's latest COMMIT.
    pub commits: Vec<(Proposal, ReplicaTag)>,
}

/// A PREPARE that this pillar voted for or learned. It goes into every VIEW-CHANGE until a stable
/// checkpoint covers it.
pub struct CarriedPrepare {
    pub prepare: Prepare,
    pub batch: Batch,
    pub proof: Option<Arc<ViewProof>>,
}

impl PillarSlot {
    pub fn add_commit(&mut self, proposal: Proposal, by: ReplicaTag) {
        match self.commits.iter_mut().find(|(_, earlier)| earlier.node == by.node) {
            Some(earlier) if earlier.0.view < proposal.view => *earlier = (proposal, by),
            Some(_) => {}
            None => self.commits.push((proposal, by)),
        }
    }

    pub fn prepares(&self) -> impl Iterator<Item = (&Prepare, &Batch)> {
        let pending_prepare = self.pending_prepare.iter().map(|(prepare, batch)| (prepare, batch));
        pending_prepare.chain(self.carried.iter().map(|carried| (&carried.prepare, &carried.batch)))
    }

    fn decision(&self, needed: usize) -> Option<Decision> {
        self.prepares().find_map(|(&prepare, batch)| {
            let matching = self.commits.iter().filter(|(voted, _)| *voted == prepare.proposal);
            let commits: Vec<_> = matching.map(|(_, by)| *by).take(needed).collect();
            (commits.len() == needed).then(|| Decision { prepare, commits, batch: batch.clone() })
        })
    }
}

impl PillarLog {
    pub fn new(context: &ReplicaContext, pillar: u8) -> Self {
        let stable = context.members.base().order;
        let first = context.next_order(pillar, stable);
        Self {
            context: context.clone(),
            pillar,
            stable,
            slots: BTreeMap::new(),
            decisions: BTreeMap::new(),
            next_vote: first,
            next_decision: first,
        }
    }

    /// A pillar votes within one window, but also keeps messages for the next, so that a late
    /// checkpoint causes no retransmission.
    pub fn is_in_receive_window(&self, order: OrderNumber) -> bool {
        order > self.stable && order <= self.stable + 2 * self.context.settings.window
    }

    pub fn is_undecided(&self, order: OrderNumber) -> bool {
        self.is_in_receive_window(order) && !self.decisions.contains_key(&order)
    }

    pub fn next_decision(&self) -> OrderNumber {
        self.next_decision
    }

    /// The highest order number that has a slot or a decision.
    pub fn last_order(&self) -> OrderNumber {
        let (slot, decision) = (self.slots.keys().next_back(), self.decisions.keys().next_back());
        slot.max(decision).copied().unwrap_or(0)
    }

    pub fn slot(&self, order: OrderNumber) -> Option<&PillarSlot> {
        self.slots.get(&order)
    }

    pub fn slot_mut(&mut self, order: OrderNumber) -> Option<&mut PillarSlot> {
        self.is_in_receive_window(order).then(|| self.slots.entry(order).or_default())
    }

    pub fn decision(&self, order: OrderNumber) -> Option<&Decision> {
        self.decisions.get(&order)
    }

    /// The commit certificate that the slot's votes have just completed, if any.
    pub fn new_decision(&self, order: OrderNumber) -> Option<Decision> {
        self.slot(order).filter(|_| self.is_undecided(order))?.decision(self.context.quorum() - 1)
    }

    pub fn decide(&mut self, decision: Decision) {
        self.decisions.insert(decision.prepare.proposal.order, decision);
        self.skip_decided();
    }

    /// Stores `carried`, unless the slot already has a PREPARE of the same or a later view.
    pub fn keep_for_view_change(&mut self, carried: CarriedPrepare) {
        let Proposal { view, order, .. } = carried.prepare.proposal;
        if let Some(slot) = self.slot_mut(order)
            && slot.carried.as_ref().is_none_or(|old| old.prepare.proposal.view < view)
        {
            slot.carried = Some(carried);
        }
    }

    pub fn carried(&self) -> impl Iterator<Item = &CarriedPrepare> {
        self.slots.values().filter_map(|slot| slot.carried.as_ref())
    }

    pub fn payload(&self, order: OrderNumber, digest: Digest) -> Option<&Batch> {
        let voted =
            self.slot(order).into_iter().flat_map(PillarSlot::prepares).map(|(_, batch)| batch);
        let decided = self.decision(order).map(|decision| &decision.batch);
        voted.chain(decided).find(|batch| batch.digest() == digest)
    }

    /// Prepares for the next view, in which voting restarts at the stable checkpoint.
    pub fn restart_voting(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.pending_prepare = None);
        self.next_vote = self.context.next_order(self.pillar, self.stable);
    }

    pub fn stabilize(&mut self, stable: OrderNumber) {
        self.stable = stable;
        self.slots = self.slots.split_off(&(stable + 1));
        let first = self.context.next_order(self.pillar, stable);
        self.next_vote = self.next_vote.max(first);
        self.next_decision = self.next_decision.max(first);
        self.skip_decided();

        let mut bytes = 0;
        let too_old = self.decisions.range(..=stable).rev().find(|(order, decision)| {
            bytes += decision.batch.size_bytes();
            bytes > OLD_DECISION_BYTES_MAX || stable - **order >= self.context.settings.window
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
            self.next_decision = self.context.next_order(self.pillar, self.next_decision);
        }
    }
}
