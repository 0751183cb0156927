//! How transactions have ended, for clients that ask later.
//!
//! They lie in pages by their numbers, so that many share one key of the state.

use serde::{Deserialize, Serialize};
use troika_operations::txn::{Age, Id, State};
use troika_wire::envelope::Credential;

use super::record::Record;
use crate::kv::shelf::{Shelf, Slot};

pub const PAGE_ENDINGS: u64 = 32;
const KEPT_MS: u64 = 60 * 60 * 1000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ending {
    id: Id,
    owner: [u8; 8],
    /// For one retry to take over.
    age: Option<Age>,
    pub state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct Page {
    latest_ms: u64,
    endings: Vec<Ending>,
}

impl Ending {
    pub fn belongs_to(&self, credential: Credential) -> bool {
        credential.0.starts_with(&self.owner)
    }
}

pub fn add(shelf: &mut Shelf, record: &Record, state: State, now_ms: u64) {
    let owner = record.owner.0.first_chunk().copied().unwrap_or_default();
    let mut page: Page = shelf.load(slot_of(record.id)).unwrap_or_default();
    page.latest_ms = now_ms;
    let is_retried = matches!(state, State::Aborted(cause) if cause.is_worth_a_retry());
    page.endings.push(Ending {
        id: record.id,
        owner,
        age: is_retried.then_some(record.rank.age),
        state,
    });
    shelf.store(slot_of(record.id), &page);
}

pub fn find(shelf: &Shelf, id: Id) -> Option<Ending> {
    shelf.load::<Page>(slot_of(id))?.endings.into_iter().find(|ending| ending.id == id)
}

pub fn take_age(shelf: &mut Shelf, id: Id, credential: Credential) -> Option<Age> {
    let mut page: Page = shelf.load(slot_of(id))?;
    let own =
        page.endings.iter_mut().find(|ending| ending.id == id && ending.belongs_to(credential));
    let age = own?.age.take()?;
    shelf.store(slot_of(id), &page);
    Some(age)
}

/// Returns whether all of the page's transactions ended long enough ago.
pub fn forget_if_old(shelf: &mut Shelf, number: u64, now_ms: u64) -> bool {
    let page: Page = shelf.load(Slot::TxnEndings(number)).unwrap_or_default();
    let is_old = page.endings.len() as u64 == PAGE_ENDINGS && page.latest_ms + KEPT_MS < now_ms;
    if is_old {
        shelf.delete(Slot::TxnEndings(number));
    }
    is_old
}

fn slot_of(id: Id) -> Slot {
    Slot::TxnEndings(id.number.saturating_sub(1) / PAGE_ENDINGS)
}
