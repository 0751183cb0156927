//! One operation's view of the state. Nothing is written before `commit`, so an error at any point
//! changes nothing.
//!
//! `load` makes the reply depend on the key, so that a write to it invalidates the cached reply.
//! `peek` does not: a service with its own index peeks, and names its dependencies itself.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_execution::{ScratchTable, Transaction};
use troika_operations::kv::KeySelector;
use troika_operations::settings::SiteSettings;
use troika_operations::{Response, ServiceError};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{KeyRange, Reply};
use troika_wire::level::LEVEL_MIN;

use super::keys::Key;
use crate::{Result, ensure};

/// By encoded key: its table, and its new value or `None` for a deletion.
pub type Changes = BTreeMap<Bytes, (Option<ScratchTable>, Option<Bytes>)>;

/// The space that sites and apps use, and the source of ids.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpaceUsage {
    pub used_bytes: u64,
    last_id: u64,
    /// The indexes in the queue of discarded folders, and in that of retired blobs.
    pub discarded: Range<u64>,
    pub retired: Range<u64>,
    pub retired_bytes: u64,
}

pub struct WriteBatch<'a, 'state> {
    pub transaction: &'a mut Transaction<'state>,
    pub changes: Changes,
    pub freed: Vec<Bytes>,
    marked_written: Vec<Bytes>,
    /// The stored value and the current value.
    space_usage: Option<(SpaceUsage, SpaceUsage)>,
    /// Each byte that is peeked at costs 1.
    cost: Cell<usize>,
}

impl<'a, 'state> WriteBatch<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>) -> Self {
        let (changes, freed, marked_written, space_usage, cost) = Default::default();
        Self { transaction, changes, freed, marked_written, space_usage, cost }
    }

    /// The agreed time. A reply that has read it is not cached.
    pub fn time(&mut self) -> UnixMs {
        self.transaction.time()
    }

    /// Whether the operation comes from a log of release 0.1.0, and must behave as it did there.
    pub fn is_level_3(&self) -> bool {
        self.transaction.level() < LEVEL_MIN
    }

    pub fn load_bytes(&mut self, key: Key) -> Option<Bytes> {
        let key = key.encode();
        self.changes.get(&key).map_or_else(|| self.transaction.get(key), |(_, new)| new.clone())
    }

    pub fn load<T: DeserializeOwned>(&mut self, key: Key) -> Option<T> {
        decode(&self.load_bytes(key)?).ok()
    }

    pub fn load_or_default<T: DeserializeOwned + Default>(&mut self, key: Key) -> T {
        self.load(key).unwrap_or_default()
    }

    pub fn peek_bytes<'k>(&self, key: impl Into<Key<'k>>) -> Option<Bytes> {
        let key = key.into();
        let encoded = key.encode();
        let value = match (self.changes.get(&encoded), key.scratch_table()) {
            (Some((_, new)), _) => new.clone(),
            (None, Some(table)) => self.transaction.get_scratch(table, &encoded),
            (None, None) => self.transaction.peek(&encoded),
        };
        value.inspect(|bytes| self.add_cost(bytes.len()))
    }

    pub fn peek<'k, T: DeserializeOwned>(&self, key: impl Into<Key<'k>>) -> Option<T> {
        decode(&self.peek_bytes(key)?).ok()
    }

    /// Peeks at the value from before this batch.
    pub fn peek_stored<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        decode(&self.transaction.peek(&key.encode())?).ok()
    }

    pub fn cost(&self) -> usize {
        self.cost.get()
    }

    pub fn add_cost(&self, more: usize) {
        self.cost.update(|cost| cost.saturating_add(more));
    }

    pub fn depend_on(&mut self, key: Key) {
        self.transaction.depend_on(KeyRange::Key(key.encode()));
    }

    pub fn depend_on_entries(&mut self, keys: &KeySelector) {
        let start = Key::KvEntry(keys.start()).encode();
        let end = match keys {
            KeySelector::One(_) => return self.transaction.depend_on(KeyRange::Key(start)),
            KeySelector::Between(_, end) => Key::KvEntry(end),
            // That is the first key after all entries.
            KeySelector::From(_) => Key::KvCompaction,
        };
        self.transaction.depend_on(KeyRange::Span { start, end: end.encode() });
    }

    /// Invalidates the replies that depend on the key, as a write would.
    pub fn mark_written(&mut self, key: Key) {
        self.marked_written.push(key.encode());
    }

    /// `None` deletes the key.
    pub fn set<'k>(&mut self, key: impl Into<Key<'k>>, value: Option<Bytes>) {
        let key = key.into();
        self.changes.insert(key.encode(), (key.scratch_table(), value));
    }

    pub fn store_bytes<'k>(&mut self, key: impl Into<Key<'k>>, value: Bytes) {
        self.set(key, Some(value));
    }

    pub fn store<'k>(&mut self, key: impl Into<Key<'k>>, value: &impl Serialize) {
        self.store_bytes(key, encode(value).into());
    }

    /// An empty list deletes the key.
    pub fn store_list<'k, T: Serialize>(&mut self, key: impl Into<Key<'k>>, list: &[T]) {
        if list.is_empty() { self.delete(key) } else { self.store(key, &list) }
    }

    pub fn delete<'k>(&mut self, key: impl Into<Key<'k>>) {
        self.set(key, None);
    }

    /// For a key that level 3 does not have. A backup in progress records even the deletion of a
    /// missing key.
    pub fn delete_above_level_3(&mut self, key: Key) {
        if !self.is_level_3() {
            self.delete(key);
        }
    }

    /// Deletes a key that exists, without reading its value. This batch can still read it.
    pub fn free(&mut self, key: Key) {
        self.freed.push(key.encode());
    }

    pub fn space_usage(&mut self) -> &mut SpaceUsage {
        let space_usage = self.space_usage.take().unwrap_or_else(|| {
            let stored: SpaceUsage = self.load_or_default(Key::SpaceUsage);
            (stored.clone(), stored)
        });
        &mut self.space_usage.insert(space_usage).1
    }

    pub fn new_id(&mut self) -> u64 {
        let space_usage = self.space_usage();
        space_usage.last_id += 1;
        space_usage.last_id
    }

    pub fn storage_limit_bytes(&mut self) -> u64 {
        self.load_or_default::<SiteSettings>(Key::Settings).storage_bytes
    }

    /// A full site still accepts any operation that does not increase its size.
    pub fn check_quota(&mut self) -> Result<()> {
        let used_bytes = match &self.space_usage {
            Some((before, after)) if after.used_bytes > before.used_bytes => after.used_bytes,
            _ => return Ok(()),
        };
        let limit_bytes = self.storage_limit_bytes();
        ensure(used_bytes <= limit_bytes, ServiceError::StorageFull { limit_bytes })
    }

    /// Runs `operation` on a new batch, and commits that if it succeeds and fits the storage limit.
    pub fn run(
        transaction: &'a mut Transaction<'state>,
        operation: impl FnOnce(&mut Self) -> Result<Reply>,
    ) -> Reply {
        let mut batch = Self::new(transaction);
        let result = operation(&mut batch).and_then(|reply| batch.check_quota().map(|()| reply));
        if result.is_ok() {
            batch.commit();
        }
        result.unwrap_or_else(|error| Response::Refused(error).into_reply())
    }

    pub fn commit(mut self) {
        if let Some((_, space_usage)) = self.space_usage.take_if(|(old, new)| old != new) {
            self.store(Key::SpaceUsage, &space_usage);
        }
        if self.changes.values().any(|(table, _)| table.is_some()) {
            self.mark_written(Key::ScratchTables);
        }
        for (key, change) in self.changes {
            match change {
                (Some(table), value) => self.transaction.set_scratch(table, &key, value),
                (None, Some(value)) => self.transaction.put(key, value),
                (None, None) => self.transaction.delete(key),
            }
        }
        self.freed.into_iter().for_each(|key| self.transaction.delete_present(key));
        self.marked_written.into_iter().for_each(|key| self.transaction.mark_written(key));
    }

    /// See [`Transaction::put_untracked`].
    pub fn commit_untracked(self) {
        for (key, change) in self.changes {
            match change {
                (Some(table), value) => self.transaction.set_scratch(table, &key, value),
                (None, Some(value)) => self.transaction.put_untracked(&key, value),
                (None, None) => self.transaction.delete_untracked(&key),
            }
        }
    }
}
