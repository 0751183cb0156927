//! Decides when to advance the ordering window to a proven checkpoint.
//!
//! Advancing discards the batches below the checkpoint, so a replica normally executes them first.
//! It skips ahead, which needs a state transfer, only if execution has stalled or is too slow.

use std::collections::BTreeMap;

use troika_wire::OrderNumber;

/// Long enough for lost messages to be retransmitted.
const STALL_TICKS: u32 = 3;
/// Without this limit, a faulty leader could keep a follower behind by sending it batches slowly.
const SLOW_TICKS: u32 = 8;
const PROOFS_MAX: usize = 16;

pub struct OrderingWindow<Proof> {
    stable: OrderNumber,
    executed: OrderNumber,
    proven: BTreeMap<OrderNumber, Proof>,
    stalled_ticks: u32,
    /// A proven checkpoint that execution has not reached, and the ticks spent waiting for it.
    target: Option<(OrderNumber, u32)>,
}

impl<Proof> From<OrderNumber> for OrderingWindow<Proof> {
    fn from(base: OrderNumber) -> Self {
        Self {
            stable: base,
            executed: base,
            proven: BTreeMap::new(),
            stalled_ticks: 0,
            target: None,
        }
    }
}

impl<Proof: Clone> OrderingWindow<Proof> {
    pub fn stable(&self) -> OrderNumber {
        self.stable
    }

    pub fn last_executed(&self) -> OrderNumber {
        self.executed
    }

    pub fn record_executed(&mut self, order: OrderNumber) {
        self.executed = order;
        self.target.take_if(|(target, _)| *target <= order);
        if self.target.is_none_or(|(_, ticks)| ticks < SLOW_TICKS) {
            self.stalled_ticks = 0;
        }
    }

    /// When there are too many proofs, keeps the lowest ones and the highest.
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

    /// The highest proven checkpoint that execution has reached or, if execution has stalled, the
    /// highest known. Skipping ahead works best just as a proof arrives, while peers still have its
    /// state.
    pub fn next_stable(&self) -> Option<Proof> {
        let limit =
            if self.stalled_ticks >= STALL_TICKS { OrderNumber::MAX } else { self.executed };
        self.proven.range(..=limit).next_back().map(|(_, proof)| proof.clone())
    }

    /// Returns the checkpoint to skip to if execution has stalled and no further proof has arrived.
    pub fn tick(&mut self) -> Option<Proof> {
        let (order, highest) = self.proven.last_key_value()?;
        self.stalled_ticks += 1;
        self.target.get_or_insert((*order, 0)).1 += 1;
        (self.stalled_ticks > STALL_TICKS + 1).then(|| highest.clone())
    }

    pub fn advance(&mut self, order: OrderNumber) -> bool {
        let rises = order > self.stable;
        if rises {
            self.stable = order;
            self.target.take_if(|(target, _)| *target <= order);
            self.proven = self.proven.split_off(&(order + 1));
            self.stalled_ticks = 0;
        }
        rises
    }

    pub fn retained(&self) -> usize {
        self.proven.len()
    }
}
