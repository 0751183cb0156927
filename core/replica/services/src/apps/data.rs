//! An app's keys, and one request's view of them. Its writes are undone unless it commits.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_js_runtime::{AppStorage, KeyVisitor};
use troika_wire::bundle::UnixMs;

use super::registry::AppId;
use crate::Result;
use crate::storage::{Key, WriteBatch};

/// A reply that has read more key bytes than this depends on all of the app's keys.
const DEPENDENCY_BYTES_MAX: usize = 32 * 1024;
const KEY_OVERHEAD_BYTES: usize = 64;
const WORK_PER_SKIPPED_KEY: u64 = 512;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppUsage {
    pub keys: u64,
    pub bytes: u64,
}

impl AppUsage {
    fn add(&mut self, key: &[u8], value_bytes: Option<usize>) {
        self.keys += u64::from(value_bytes.is_some());
        self.bytes += value_bytes.map_or(0, |it| KEY_OVERHEAD_BYTES + key.len() + it) as u64;
    }
}

pub struct AppData<'a, 'state> {
    id: AppId,
    pub batch: WriteBatch<'a, 'state>,
    /// The length that each key's value had before the request, if the key was read or written.
    old_lengths: HashMap<String, Option<usize>>,
    new_lengths: BTreeMap<String, Option<usize>>,
    /// The keys that were read, and the prefixes that were listed.
    read: BTreeSet<(String, bool)>,
}

impl<'a, 'state> AppData<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>, id: AppId) -> Self {
        let (old_lengths, new_lengths, read) = Default::default();
        Self { id, batch: WriteBatch::new(transaction), old_lengths, new_lengths, read }
    }

    pub fn has_writes(&self) -> bool {
        !self.new_lengths.is_empty()
    }

    /// Returns whether the request wrote.
    pub fn commit(mut self) -> Result<bool> {
        self.declare_reads();
        let Self { id, mut batch, old_lengths, new_lengths, .. } = self;
        let (mut before, mut after) = (AppUsage::default(), AppUsage::default());
        for (key, new) in &new_lengths {
            let (old, key) = (old_lengths.get(key).copied().flatten(), key.as_bytes());
            before.add(key, old);
            after.add(key, *new);
            if old.is_some() != new.is_some() {
                batch.mark_written(Key::AppKeyExists(id, key));
            }
            // Deleting a missing key is still a write: a retry must not delete a later value.
            batch.mark_written(Key::AppValue(id, key));
        }
        if before != after {
            update_usage(&mut batch, id, before, after)?;
        }
        batch.commit();
        Ok(!new_lengths.is_empty())
    }

    fn declare_reads(&mut self) {
        let Self { id, batch, read, .. } = self;
        let bytes = read.iter().map(|(key, _)| size_of::<AppId>() + key.len()).sum::<usize>();
        if bytes > DEPENDENCY_BYTES_MAX {
            return batch.depend_on_span(&Key::AppValue(*id, &[]).as_prefix());
        }
        for (key, is_prefix) in &*read {
            match is_prefix {
                true => batch.depend_on_span(&Key::AppKeyExists(*id, key.as_bytes()).as_prefix()),
                false => batch.depend_on(Key::AppValue(*id, key.as_bytes())),
            }
        }
    }
}

fn update_usage(batch: &mut WriteBatch, id: AppId, old: AppUsage, new: AppUsage) -> Result<()> {
    let AppUsage { keys, bytes } = batch.load_or_default(Key::AppUsage(id));
    let usage = AppUsage {
        keys: (keys + new.keys).saturating_sub(old.keys),
        bytes: (bytes + new.bytes).saturating_sub(old.bytes),
    };
    batch.store(Key::AppUsage(id), &usage);
    let total = batch.space_usage();
    total.used_bytes = (total.used_bytes + new.bytes).saturating_sub(old.bytes);
    batch.check_quota()
}

impl AppStorage for AppData<'_, '_> {
    fn get(&mut self, key: &str) -> Option<Bytes> {
        let value = self.batch.peek_bytes(Key::AppValue(self.id, key.as_bytes()));
        if !self.new_lengths.contains_key(key) {
            self.old_lengths.insert(key.to_owned(), value.as_ref().map(Bytes::len));
            self.read.insert((key.to_owned(), false));
        }
        value
    }

    fn set(&mut self, key: &str, value: Option<Bytes>) -> usize {
        let name = Key::AppValue(self.id, key.as_bytes());
        let mut read_bytes = 0;
        if !self.old_lengths.contains_key(key) {
            let length = self.batch.peek_bytes(name).as_ref().map(Bytes::len);
            self.old_lengths.insert(key.to_owned(), length);
            read_bytes = length.unwrap_or(0);
        }
        self.new_lengths.insert(key.to_owned(), value.as_ref().map(Bytes::len));
        self.batch.transaction.set(&name.encode(), value);
        read_bytes
    }

    fn list(&mut self, prefix: &str, after: Option<&str>, visit: &mut KeyVisitor) {
        self.read.insert((prefix.to_owned(), true));
        let mut span = Key::AppValue(self.id, prefix.as_bytes()).as_prefix();
        if let Some(after) = after.filter(|after| *after >= prefix) {
            span = span.after(Key::AppValue(self.id, after.as_bytes()));
        }
        // The keys that the request has deleted take time to skip, which `visit` charges for.
        let from_prefix = self.new_lengths.range(after.unwrap_or(prefix).max(prefix).to_owned()..);
        let mut deleted =
            from_prefix.filter(|(_, length)| length.is_none()).map(|(key, _)| key).peekable();
        let stored = self
            .batch
            .range(&span)
            .map(|row| String::from_utf8_lossy(&row.key[size_of::<AppId>()..]).into_owned());
        let (transaction, is_level_3) = (&*self.batch.transaction, self.batch.is_level_3());
        let mut paid = transaction.work();
        for key in stored.map(Some).chain([None]) {
            // So do keys that were deleted earlier, until the store has merged them away.
            let unpaid = (transaction.work() - paid) / WORK_PER_SKIPPED_KEY;
            paid = transaction.work();
            if !is_level_3 && !(0..unpaid).all(|_| visit("", false)) {
                return;
            }
            let is_skipped =
                |it: &&String| key.as_ref().map_or(it.starts_with(prefix), |key| *it < key);
            let may_go_on =
                std::iter::from_fn(|| deleted.next_if(is_skipped)).all(|it| visit(it, false));
            if !may_go_on || !key.is_some_and(|key| visit(&key, true)) {
                return;
            }
        }
    }

    fn now(&mut self) -> UnixMs {
        self.batch.transaction.time()
    }
}
