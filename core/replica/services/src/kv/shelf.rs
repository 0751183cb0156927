//! How the keys lie in the state, and one operation's view of that. Nothing is written before
//! `commit`, so a refusal at any point changes nothing.

use std::cell::Cell;
use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_execution::{Side, Transaction};
use troika_operations::kv::{Keys, Position, Revision};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::KeyRange;

/// The first byte of this service's keys in the state. The sites' are lower.
const SLOTS: u8 = 64;
/// Nothing is stored under these. They name what replies depend on, and what receipts list.
const KEY_NAMES: u8 = 65;
const COMPACTION_NAME: &[u8] = &[KEY_NAMES + 1];
/// The same for transactions' ends. The apps have the two bytes between.
const END_NAMES: u8 = 69;
/// Stands for all changes to the side tables.
const SIDE_NAME: &[u8] = &[END_NAMES];

/// Its encoding is the key, so new variants go at the end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Slot {
    Head,
    Change(Position),
    Node(Forest, u64),
    LastNode(Forest),
    Retention,
    LeaseClock,
    TxnTally,
    /// This and the next two go by the transaction's number.
    Txn(u64),
    TxnValue(u64, u32),
    TxnRanges(u64),
    TxnEndings(u64),
    RangeLocks,
    /// The revision that follows, where a restore has skipped from this one on.
    Gap(Revision),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Forest {
    Keys,
    Leases,
    LeasedKeys,
    Deadlines,
    /// The index of an app's keys.
    App(u64),
    TxnDeadlines,
    TxnKeys(u64),
    KeyLocks,
}

impl Slot {
    fn key(self) -> Vec<u8> {
        encode(&(SLOTS, self))
    }

    fn side(self) -> Option<Side> {
        match self {
            Self::Head | Self::Change(_) | Self::Retention | Self::LeaseClock | Self::Gap(_) => {
                None
            }
            Self::Node(forest, _) | Self::LastNode(forest) => {
                matches!(forest, Forest::TxnDeadlines | Forest::TxnKeys(_) | Forest::KeyLocks)
                    .then_some(Side::Brief)
            }
            Self::TxnTally
            | Self::Txn(_)
            | Self::TxnValue(..)
            | Self::TxnRanges(_)
            | Self::RangeLocks => Some(Side::Brief),
            Self::TxnEndings(_) => Some(Side::Lasting),
        }
    }
}

pub struct Shelf<'a, 'state> {
    pub transaction: &'a mut Transaction<'state>,
    changed: BTreeMap<Slot, Option<Bytes>>,
    announced: Vec<Bytes>,
    /// A byte that is loaded counts as 1.
    effort: Cell<usize>,
}

impl<'a, 'state> Shelf<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>) -> Self {
        Self { transaction, changed: BTreeMap::new(), announced: Vec::new(), effort: Cell::new(0) }
    }

    pub fn load<T: DeserializeOwned>(&self, slot: Slot) -> Option<T> {
        decode(&self.load_bytes(slot)?).ok()
    }

    pub fn load_bytes(&self, slot: Slot) -> Option<Bytes> {
        let bytes = self.changed.get(&slot).cloned().unwrap_or_else(|| match slot.side() {
            Some(side) => self.transaction.peek_side(side, &slot.key()),
            None => self.transaction.peek(&slot.key()),
        });
        bytes.inspect(|bytes| self.add_effort(bytes.len()))
    }

    pub fn effort(&self) -> usize {
        self.effort.get()
    }

    pub fn add_effort(&self, more: usize) {
        self.effort.update(|effort| effort.saturating_add(more));
    }

    pub fn store(&mut self, slot: Slot, value: &impl Serialize) {
        self.store_bytes(slot, encode(value).into());
    }

    pub fn store_bytes(&mut self, slot: Slot, bytes: Bytes) {
        self.changed.insert(slot, Some(bytes));
    }

    pub fn delete(&mut self, slot: Slot) {
        self.changed.insert(slot, None);
    }

    pub fn depend_on(&mut self, keys: &Keys) {
        let start = name_of(keys.start());
        self.transaction.depend_on(match keys {
            Keys::One(_) => KeyRange::Key(start),
            Keys::Between(_, end) => KeyRange::Span { start, end: name_of(end) },
            Keys::From(_) => KeyRange::Span { start, end: COMPACTION_NAME.into() },
        });
    }

    pub fn depend_on_compaction(&mut self) {
        self.transaction.depend_on(KeyRange::Key(COMPACTION_NAME.into()));
    }

    pub fn depend_on_end(&mut self, transaction: u64) {
        self.transaction.depend_on(KeyRange::Key(encode(&(END_NAMES, transaction)).into()));
    }

    pub fn announce_end(&mut self, transaction: u64) {
        self.announced.push(encode(&(END_NAMES, transaction)).into());
    }

    pub fn announce(&mut self, key: &[u8]) {
        self.announced.push(name_of(key));
    }

    pub fn announce_compaction(&mut self) {
        self.announced.push(COMPACTION_NAME.into());
    }

    pub fn commit(self) {
        if self.changed.keys().any(|slot| slot.side().is_some()) {
            self.transaction.announce(SIDE_NAME.into());
        }
        for (slot, value) in self.changed {
            match (slot.side(), value) {
                (Some(side), value) => self.transaction.set_side(side, &slot.key(), value),
                (None, Some(value)) => self.transaction.put(slot.key().into(), value),
                (None, None) => self.transaction.delete(slot.key().into()),
            }
        }
        self.announced.into_iter().for_each(|name| self.transaction.announce(name));
    }

    /// See [`Transaction::put_aside`].
    pub fn commit_aside(self) {
        for (slot, value) in self.changed {
            match (slot.side(), value) {
                (Some(side), value) => self.transaction.set_side(side, &slot.key(), value),
                (None, Some(value)) => self.transaction.put_aside(&slot.key(), value),
                (None, None) => self.transaction.delete_aside(&slot.key()),
            }
        }
    }
}

fn name_of(key: &[u8]) -> Bytes {
    [&[KEY_NAMES], key].concat().into()
}
