//! Keeps the outcomes of finished transactions, for clients that ask later.
//!
//! Outcomes are grouped into pages by transaction number, so that many share one key of the state.

use serde::{Deserialize, Serialize};
use troika_operations::txn::{TxnAge, TxnId, TxnState};
use troika_wire::envelope::Credential;

use super::open_txn::TxnRecord;
use crate::storage::{Key, WriteBatch};

pub const OUTCOMES_PER_PAGE: u64 = 32;
const RETENTION_MS: u64 = 60 * 60 * 1000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FinishedTxn {
    id: TxnId,
    owner: [u8; 8],
    /// The age that one retry may inherit.
    age: Option<TxnAge>,
    pub state: TxnState,
}

#[derive(Default, Serialize, Deserialize)]
struct Page {
    latest_ms: u64,
    outcomes: Vec<FinishedTxn>,
}

impl FinishedTxn {
    pub fn belongs_to(&self, credential: Credential) -> bool {
        credential.0.starts_with(&self.owner)
    }
}

pub fn add(batch: &mut WriteBatch, record: &TxnRecord, state: TxnState, now_ms: u64) {
    let owner = record.owner.0.first_chunk().copied().unwrap_or_default();
    let mut page: Page = batch.peek(page_key(record.id)).unwrap_or_default();
    page.latest_ms = now_ms;
    let is_retried = matches!(state, TxnState::Aborted(cause) if cause.is_retryable());
    let age = is_retried.then_some(record.priority.age);
    page.outcomes.push(FinishedTxn { id: record.id, owner, age, state });
    batch.store(page_key(record.id), &page);
}

pub fn find(batch: &WriteBatch, id: TxnId) -> Option<FinishedTxn> {
    batch.peek::<Page>(page_key(id))?.outcomes.into_iter().find(|finished| finished.id == id)
}

pub fn take_age(batch: &mut WriteBatch, id: TxnId, credential: Credential) -> Option<TxnAge> {
    let mut page: Page = batch.peek(page_key(id))?;
    let own = page.outcomes.iter_mut().find(|it| it.id == id && it.belongs_to(credential));
    let age = own?.age.take()?;
    batch.store(page_key(id), &page);
    Some(age)
}

/// Returns whether all of the page's transactions ended long enough ago.
pub fn delete_if_expired(batch: &mut WriteBatch, number: u64, now_ms: u64) -> bool {
    let page: Page = batch.peek(Key::TxnOutcomes(number)).unwrap_or_default();
    let is_old =
        page.outcomes.len() as u64 == OUTCOMES_PER_PAGE && page.latest_ms + RETENTION_MS < now_ms;
    if is_old {
        batch.delete(Key::TxnOutcomes(number));
    }
    is_old
}

fn page_key(id: TxnId) -> Key<'static> {
    Key::TxnOutcomes(id.number.saturating_sub(1) / OUTCOMES_PER_PAGE)
}
