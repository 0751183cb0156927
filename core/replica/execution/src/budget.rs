//! Bounds what a batch does, alike on every replica.
//!
//! Work is counted in units of about a nanosecond. A request that needs much of it leaves a debt,
//! which each batch pays off in part. While there is debt, only light requests run, and the others
//! are sent again. So few heavy requests can be ahead of a light one, however many are waiting.
//! A token that caused much debt goes after the others.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_wire::envelope::Credential;

pub const ACCESS_WORK: u64 = 1024;
pub const VISIT_WORK: u64 = 128;
/// Of counting or deleting a range.
pub const RANGE_WORK: u64 = 64 * 1024;
pub const WRITTEN_BYTE_WORK: u64 = 4;

pub const REQUEST_WORK_MAX: u64 = 1 << 28;
const LIGHT_WORK_MAX: u64 = 1 << 19;
const DEBT_MAX: u64 = 1 << 25;
const REPAID_PER_BATCH: u64 = 1 << 24;
/// No request begins once the batch has done this much, or has dirtied this many bytes.
const BATCH_WORK: u64 = 1 << 27;
const BATCH_DIRTY_BYTES: u64 = 8 << 20;
/// After this many of a token's requests were too heavy, the rest of them wait too.
const ATTEMPTS_PER_TOKEN_MAX: u32 = 16;
/// Enough for the other tokens' requests to be sent again.
const BATCHES_FOR_OTHERS: u8 = 4;
const DEBTORS_MAX: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Debt {
    work: u64,
    /// The tokens of the heaviest requests, oldest first.
    debtors: Vec<Option<Credential>>,
    batches_below_limit: u8,
}

#[derive(Default)]
pub struct BatchBudget {
    pub debt: Debt,
    work: u64,
    unsealed_bytes_before: u64,
    failed_attempts: BTreeMap<Option<Credential>, u32>,
}

impl BatchBudget {
    pub fn new(mut debt: Debt, unsealed_bytes: u64) -> Self {
        debt.work = debt.work.saturating_sub(REPAID_PER_BATCH);
        debt.batches_below_limit += u8::from(debt.work < DEBT_MAX && !debt.debtors.is_empty());
        if debt.batches_below_limit > BATCHES_FOR_OTHERS {
            debt = Debt { work: debt.work, ..Debt::default() };
        }
        Self { debt, unsealed_bytes_before: unsealed_bytes, ..Self::default() }
    }

    /// The work that the next request may do, or `None` if it must wait.
    pub fn limit(&self, token: Option<Credential>, unsealed_bytes: u64) -> Option<u64> {
        let has_room = self.work < BATCH_WORK
            && unsealed_bytes < self.unsealed_bytes_before + BATCH_DIRTY_BYTES
            && self.failed_attempts.get(&token).is_none_or(|it| *it < ATTEMPTS_PER_TOKEN_MAX);
        let may_be_heavy = self.debt.work < DEBT_MAX && !self.debt.debtors.contains(&token);
        has_room.then_some(if may_be_heavy { REQUEST_WORK_MAX } else { LIGHT_WORK_MAX })
    }

    pub fn record(&mut self, token: Option<Credential>, work: u64) {
        let debt = &mut self.debt;
        self.work += work;
        // Not every request stops at its limit.
        debt.work =
            (debt.work + work.saturating_sub(LIGHT_WORK_MAX)).min(DEBT_MAX + REQUEST_WORK_MAX);
        if work >= DEBT_MAX && !debt.debtors.contains(&token) {
            debt.debtors.drain(..debt.debtors.len().saturating_sub(DEBTORS_MAX - 1));
            debt.debtors.push(token);
            debt.batches_below_limit = 0;
        }
    }

    pub fn record_failed_attempt(&mut self, token: Option<Credential>, work: u64) {
        self.work += work;
        *self.failed_attempts.entry(token).or_default() += 1;
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::Tag;

    use super::*;

    #[test]
    fn tokens_with_heavy_requests_take_turns() {
        let (mut debt, mut turns) = (Debt::default(), [0; 3]);
        for _ in 0..3000 {
            let mut budget = BatchBudget::new(debt, 0);
            for (number, turns) in turns.iter_mut().enumerate() {
                let token = Some(Tag([number as u8; 32]));
                if budget.limit(token, 0) == Some(REQUEST_WORK_MAX) {
                    budget.record(token, REQUEST_WORK_MAX);
                    *turns += 1;
                }
            }
            debt = budget.debt;
        }
        assert!(turns[2] > 50 && turns[0] - turns[2] <= 1, "{turns:?}");
    }
}
