//! When to move the window to a proven checkpoint.
//!
//! Moving it gives up the batches below. So a replica waits until it has executed them, and
//! jumps ahead, at the price of a state transfer, only when execution has stalled or crawls.

use std::collections::BTreeMap;

use troika_wire::OrderNumber;

/// Long enough for lost messages to be sent again.
const STALL_TICKS: u32 = 3;
/// A faulty leader could otherwise keep a follower far behind by feeding it slowly.
const CRAWL_TICKS: u32 = 8;
const PROOFS_MAX: usize = 16;

pub struct Window<Proof> {
    stable: OrderNumber,
    executed: OrderNumber,
    proven: BTreeMap<OrderNumber, Proof>,
    stalled_ticks: u32,
    /// A proven checkpoint that execution has yet to reach, and for how many ticks it has not.
    goal: Option<(OrderNumber, u32)>,
}

impl<Proof> From<OrderNumber> for Window<Proof> {
    fn from(base: OrderNumber) -> Self {
        Self { stable: base, executed: base, proven: BTreeMap::new(), stalled_ticks: 0, goal: None }
    }
}

impl<Proof: Clone> Window<Proof> {
    pub fn stable(&self) -> OrderNumber {
        self.stable
    }

    pub fn last_executed(&self) -> OrderNumber {
        self.executed
    }

    pub fn executed(&mut self, order: OrderNumber) {
        self.executed = order;
        self.goal.take_if(|(goal, _)| *goal <= order);
        if self.goal.is_none_or(|(_, ticks)| ticks < CRAWL_TICKS) {
            self.stalled_ticks = 0;
        }
    }

    /// Keeps the nearest proofs and the furthest.
    pub fn add_proof(&mut self, order: OrderNumber, proof: Proof) {
        if order > self.stable {
            self.proven.insert(order, proof);
        }
        if self.proven.len() > PROOFS_MAX
            && let Some(&second_highest) = self.proven.keys().nth_back(1)
        {
            self.proven.remove(&second_highest);
        }
    }

    /// The highest proven checkpoint that execution has reached or, if that has stalled, the
    /// highest of all. A jump is best made just as a proof arrives, while peers have its state.
    pub fn destination(&self) -> Option<Proof> {
        let limit =
            if self.stalled_ticks >= STALL_TICKS { OrderNumber::MAX } else { self.executed };
        self.proven.range(..=limit).next_back().map(|(_, proof)| proof.clone())
    }

    /// The checkpoint to jump to, if no further proof comes.
    pub fn tick(&mut self) -> Option<Proof> {
        let (order, highest) = self.proven.last_key_value()?;
        self.stalled_ticks += 1;
        self.goal.get_or_insert((*order, 0)).1 += 1;
        (self.stalled_ticks > STALL_TICKS + 1).then(|| highest.clone())
    }

    pub fn advance(&mut self, order: OrderNumber) -> bool {
        let rises = order > self.stable;
        if rises {
            self.stable = order;
            self.goal.take_if(|(goal, _)| *goal <= order);
            self.proven = self.proven.split_off(&(order + 1));
            self.stalled_ticks = 0;
        }
        rises
    }

    pub fn retained(&self) -> usize {
        self.proven.len()
    }
}
