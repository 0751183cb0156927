//! The key-value service's layout in the state, and one operation's buffered writes. Nothing is
//! written before `commit`, so an error at any point changes nothing.

use std::cell::Cell;
use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_execution::{ScratchTable, Transaction};
use troika_operations::kv::{HistoryPosition, KeySelector, Revision};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::KeyRange;

/// The first byte of this service's keys in the state. The sites use lower bytes.
const KEY_PREFIX: u8 = 64;
/// Nothing is stored under this prefix. It names keys in replies' dependencies and in receipts.
const DEPENDENCY_PREFIX: u8 = 65;
const COMPACTION_DEPENDENCY: &[u8] = &[DEPENDENCY_PREFIX + 1];
/// Likewise names the end of a transaction. The apps use the two bytes in between.
const TXN_END_PREFIX: u8 = 69;
/// Represents any change to the scratch tables.
const SCRATCH_DEPENDENCY: &[u8] = &[TXN_END_PREFIX];

/// The encoding is the stored key, so new variants go at the end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum StateKey {
    Head,
    Change(HistoryPosition),
    Node(TreeId, u64),
    LastNode(TreeId),
    Retention,
    LeaseClock,
    TxnCounters,
    /// This and the next two variants are keyed by the transaction's number.
    Txn(u64),
    TxnValue(u64, u32),
    TxnRanges(u64),
    TxnOutcomes(u64),
    RangeLocks,
    /// The next revision, if a restore skipped ahead from this one.
    Gap(Revision),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum TreeId {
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

impl StateKey {
    fn key(self) -> Vec<u8> {
        encode(&(KEY_PREFIX, self))
    }

    fn scratch_table(self) -> Option<ScratchTable> {
        match self {
            Self::Head | Self::Change(_) | Self::Retention | Self::LeaseClock | Self::Gap(_) => {
                None
            }
            Self::Node(tree_id, _) | Self::LastNode(tree_id) => {
                matches!(tree_id, TreeId::TxnDeadlines | TreeId::TxnKeys(_) | TreeId::KeyLocks)
                    .then_some(ScratchTable::ShortLived)
            }
            Self::TxnCounters
            | Self::Txn(_)
            | Self::TxnValue(..)
            | Self::TxnRanges(_)
            | Self::RangeLocks => Some(ScratchTable::ShortLived),
            Self::TxnOutcomes(_) => Some(ScratchTable::LongLived),
        }
    }
}

pub struct KvWriteBatch<'a, 'state> {
    pub transaction: &'a mut Transaction<'state>,
    changed: BTreeMap<StateKey, Option<Bytes>>,
    marked_written: Vec<Bytes>,
    /// Each loaded byte costs 1.
    cost: Cell<usize>,
}

impl<'a, 'state> KvWriteBatch<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>) -> Self {
        Self {
            transaction,
            changed: BTreeMap::new(),
            marked_written: Vec::new(),
            cost: Cell::new(0),
        }
    }

    pub fn load<T: DeserializeOwned>(&self, state_key: StateKey) -> Option<T> {
        decode(&self.load_bytes(state_key)?).ok()
    }

    pub fn load_bytes(&self, state_key: StateKey) -> Option<Bytes> {
        let bytes = self.changed.get(&state_key).cloned().unwrap_or_else(|| {
            match state_key.scratch_table() {
                Some(scratch_table) => {
                    self.transaction.get_scratch(scratch_table, &state_key.key())
                }
                None => self.transaction.peek(&state_key.key()),
            }
        });
        bytes.inspect(|bytes| self.add_cost(bytes.len()))
    }

    pub fn cost(&self) -> usize {
        self.cost.get()
    }

    pub fn add_cost(&self, more: usize) {
        self.cost.update(|cost| cost.saturating_add(more));
    }

    pub fn store(&mut self, state_key: StateKey, value: &impl Serialize) {
        self.store_bytes(state_key, encode(value).into());
    }

    pub fn store_bytes(&mut self, state_key: StateKey, bytes: Bytes) {
        self.changed.insert(state_key, Some(bytes));
    }

    pub fn delete(&mut self, state_key: StateKey) {
        self.changed.insert(state_key, None);
    }

    pub fn depend_on(&mut self, keys: &KeySelector) {
        let start = dependency_key(keys.start());
        self.transaction.depend_on(match keys {
            KeySelector::One(_) => KeyRange::Key(start),
            KeySelector::Between(_, end) => KeyRange::Span { start, end: dependency_key(end) },
            KeySelector::From(_) => KeyRange::Span { start, end: COMPACTION_DEPENDENCY.into() },
        });
    }

    pub fn depend_on_compaction(&mut self) {
        self.transaction.depend_on(KeyRange::Key(COMPACTION_DEPENDENCY.into()));
    }

    pub fn depend_on_txn_end(&mut self, transaction: u64) {
        self.transaction.depend_on(KeyRange::Key(encode(&(TXN_END_PREFIX, transaction)).into()));
    }

    pub fn mark_txn_ended(&mut self, transaction: u64) {
        self.marked_written.push(encode(&(TXN_END_PREFIX, transaction)).into());
    }

    pub fn mark_written(&mut self, key: &[u8]) {
        self.marked_written.push(dependency_key(key));
    }

    pub fn mark_compacted(&mut self) {
        self.marked_written.push(COMPACTION_DEPENDENCY.into());
    }

    pub fn commit(self) {
        if self.changed.keys().any(|state_key| state_key.scratch_table().is_some()) {
            self.transaction.mark_written(SCRATCH_DEPENDENCY.into());
        }
        for (state_key, value) in self.changed {
            match (state_key.scratch_table(), value) {
                (Some(scratch_table), value) => {
                    self.transaction.set_scratch(scratch_table, &state_key.key(), value)
                }
                (None, Some(value)) => self.transaction.put(state_key.key().into(), value),
                (None, None) => self.transaction.delete(state_key.key().into()),
            }
        }
        self.marked_written.into_iter().for_each(|name| self.transaction.mark_written(name));
    }

    /// See [`Transaction::put_untracked`].
    pub fn commit_untracked(self) {
        for (state_key, value) in self.changed {
            match (state_key.scratch_table(), value) {
                (Some(scratch_table), value) => {
                    self.transaction.set_scratch(scratch_table, &state_key.key(), value)
                }
                (None, Some(value)) => self.transaction.put_untracked(&state_key.key(), value),
                (None, None) => self.transaction.delete_untracked(&state_key.key()),
            }
        }
    }
}

fn dependency_key(key: &[u8]) -> Bytes {
    [&[DEPENDENCY_PREFIX], key].concat().into()
}
