//! One operation's changes, behind a savepoint. Unless the batch is committed, dropping it undoes
//! them, so an error at any point changes nothing.
//!
//! `load` makes the reply depend on the key, so that a write to it invalidates the cached reply.
//! `peek` and `range` do not: their callers name the dependencies themselves.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::settings::SiteSettings;
use troika_operations::{Response, ServiceError};
use troika_store::Savepoint;
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{KeyRange, Reply};
use troika_wire::level::LEVEL_MIN;

use super::disks;
use super::keys::{Key, KeySpan};
use crate::{Result, ensure};

/// A pass is the background work of one kind that follows one clock reading. Requests wait for it,
/// so it is limited to this much.
const PASS_WORK: u64 = 1 << 23;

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
    /// `None` once the batch is committed.
    start: Option<Savepoint>,
    written: Vec<Bytes>,
    wrote_untracked: bool,
    /// The stored value and the current value.
    space_usage: Option<(SpaceUsage, SpaceUsage)>,
}

/// The amount of work at which a pass ends.
#[derive(Clone, Copy)]
pub struct PassEnd(u64);

impl Drop for WriteBatch<'_, '_> {
    fn drop(&mut self) {
        self.start.into_iter().for_each(|start| self.transaction.roll_back(start));
    }
}

impl<'a, 'state> WriteBatch<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>) -> Self {
        let start = Some(transaction.savepoint());
        Self { transaction, start, written: Vec::new(), wrote_untracked: false, space_usage: None }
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
        let value = self.transaction.get(&key);
        self.transaction.depend_on(KeyRange::Key(key));
        value
    }

    pub fn load<T: DeserializeOwned>(&mut self, key: Key) -> Option<T> {
        decode(&self.load_bytes(key)?).ok()
    }

    pub fn load_or_default<T: DeserializeOwned + Default>(&mut self, key: Key) -> T {
        self.load(key).unwrap_or_default()
    }

    pub fn peek_bytes(&self, key: Key) -> Option<Bytes> {
        self.transaction.get(&key.encode())
    }

    pub fn peek<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        decode(&self.peek_bytes(key)?).ok()
    }

    /// The keys that it yields lack the byte of their keyspace.
    pub fn range(&self, span: &KeySpan) -> troika_store::Range<'_> {
        self.transaction.range(&span.start, span.end.as_ref())
    }

    /// The rows' keys from byte `skipped` on, and their decoded values.
    pub fn entries<T: DeserializeOwned>(
        &self,
        span: &KeySpan,
        skipped: usize,
    ) -> impl Iterator<Item = (Bytes, T)> + use<'_, T> {
        let transaction = &*self.transaction;
        self.range(span).filter_map(move |row| {
            transaction.add_work(row.value_bytes() as u64);
            Some((row.key.slice(skipped..), decode(&row.value()).ok()?))
        })
    }

    pub fn count(&self, span: &KeySpan) -> u64 {
        self.transaction.count(&span.start, span.end.as_ref())
    }

    pub fn begin_pass(&self) -> PassEnd {
        PassEnd(self.transaction.work() + PASS_WORK)
    }

    /// Call this only if work remains, which then continues soon.
    pub fn is_pass_over(&mut self, PassEnd(work): PassEnd) -> bool {
        let is_over = self.transaction.work() >= work;
        if is_over {
            self.transaction.report_backlog();
        }
        is_over
    }

    pub fn depend_on(&mut self, key: Key) {
        self.transaction.depend_on(KeyRange::Key(key.encode()));
    }

    pub fn depend_on_span(&mut self, span: &KeySpan) {
        self.transaction.depend_on(span.to_dependency());
    }

    /// Invalidates the replies that depend on the key, as a write would.
    pub fn mark_written(&mut self, key: Key) {
        self.written.push(key.encode());
    }

    /// `None` deletes the key.
    pub fn set(&mut self, key: Key, value: Option<Bytes>) {
        let encoded = key.encode();
        if self.transaction.set(&encoded, value) {
            self.record_write(key, encoded);
        }
    }

    pub fn store_bytes(&mut self, key: Key, value: Bytes) {
        self.set(key, Some(value));
    }

    pub fn store(&mut self, key: Key, value: &impl Serialize) {
        self.store_bytes(key, encode(value).into());
    }

    /// For a key that must not exist. That saves looking for it.
    pub fn store_new(&mut self, key: Key, value: &impl Serialize) {
        let encoded = key.encode();
        self.transaction.put_new(&encoded, encode(value).into());
        self.record_write(key, encoded);
    }

    /// An empty list deletes the key.
    pub fn store_list<T: Serialize>(&mut self, key: Key, list: &[T]) {
        if list.is_empty() { self.delete(key) } else { self.store(key, &list) }
    }

    pub fn delete(&mut self, key: Key) {
        self.set(key, None);
    }

    /// For a key that must exist, with a value of about this length. That saves looking for it.
    pub fn delete_present(&mut self, key: Key, value_bytes: usize) {
        let encoded = key.encode();
        self.transaction.delete_present(&encoded, value_bytes);
        self.record_write(key, encoded);
    }

    /// This invalidates no reply, so the keys must have become unreachable by another write.
    pub fn delete_range(&mut self, span: &KeySpan) {
        self.transaction.delete_range(&span.start, span.end.as_ref());
        self.wrote_untracked = true;
    }

    fn record_write(&mut self, key: Key, encoded: Bytes) {
        if key.is_tracked() { self.written.push(encoded) } else { self.wrote_untracked = true }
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
        if let Some(limit_bytes) = disks::exceeded_quota(self) {
            return Err(ServiceError::StorageFull { limit_bytes });
        }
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
        if self.wrote_untracked {
            self.mark_written(Key::Untracked);
        }
        self.written.drain(..).for_each(|key| self.transaction.mark_written(key));
        self.start = None;
    }

    /// For bookkeeping that no reply depends on. This does not make the request a write.
    pub fn commit_untracked(mut self) {
        self.start = None;
    }
}
