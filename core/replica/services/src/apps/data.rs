//! An app's keys, and one request's view of them. Nothing is written before `commit`.
//!
//! A value is stored directly under its key. An ordered index holds only the keys, so changing a
//! value does not touch the index.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_js_runtime::{AppStorage, KeyVisitor};
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::KeyRange;

use super::registry::AppId;
use crate::Result;
use crate::storage::tree::{BTree, TreeCursor};
use crate::storage::{Key, KvKey, TreeId, WriteBatch};

/// This byte never occurs in UTF-8.
const AFTER_ALL: u8 = 0xff;
/// Where an app's own key begins in an encoded [`Key::AppValue`].
const KEY_START: usize = 1 + size_of::<AppId>();
/// A reply that has read more key bytes than this depends on all of the app's keys.
const DEPENDENCY_BYTES_MAX: usize = 32 * 1024;
const KEY_OVERHEAD_BYTES: usize = 64;
const SWEEP_PAGES_MAX: usize = 16;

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
    index: BTree<()>,
    /// The length of the stored value of each key that was read or written.
    lengths: HashMap<Bytes, Option<usize>>,
    /// The encoded keys that were read, and the prefixes that were listed.
    read: BTreeSet<(Bytes, bool)>,
}

fn text(key: &[u8]) -> String {
    String::from_utf8_lossy(key).into_owned()
}

fn prefix_range(start: Bytes) -> KeyRange {
    KeyRange::Span { end: [&start[..], &[AFTER_ALL]].concat().into(), start }
}

impl<'a, 'state> AppData<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>, id: AppId) -> Self {
        let (batch, index) = (WriteBatch::new(transaction), BTree::new(TreeId::App(id)));
        Self { id, batch, index, lengths: HashMap::new(), read: BTreeSet::new() }
    }

    pub fn has_writes(&self) -> bool {
        !self.batch.changes.is_empty()
    }

    /// Returns whether the request wrote.
    pub fn commit(mut self) -> Result<bool> {
        self.declare_reads();
        let Self { id, mut batch, mut index, lengths, .. } = self;
        let written = std::mem::take(&mut batch.changes);
        let wrote = !written.is_empty();
        let (mut before, mut after) = (AppUsage::default(), AppUsage::default());
        for (name, (_, new)) in written {
            let key = name.slice(KEY_START..);
            let old = lengths.get(&key).copied().flatten();
            before.add(&key, old);
            after.add(&key, new.as_ref().map(Bytes::len));
            if old.is_some() != new.is_some() {
                batch.mark_written(Key::AppKeyExists(id, &key));
                match old {
                    Some(_) => index.remove(&batch, &key),
                    None => index.insert(&mut batch, key.clone(), ()),
                }
            }
            match new {
                Some(value) => batch.store_bytes(Key::AppValue(id, &key), value),
                None if old.is_some() => batch.free(Key::AppValue(id, &key)),
                // Deleting a missing key is still a write: a retry must not delete a later value.
                None => batch.mark_written(Key::AppValue(id, &key)),
            }
        }
        if before != after {
            update_usage(&mut batch, id, before, after)?;
        }
        index.flush(&mut batch);
        batch.commit();
        Ok(wrote)
    }

    fn declare_reads(&mut self) {
        let read = std::mem::take(&mut self.read);
        let transaction = &mut self.batch.transaction;
        if read.iter().map(|(name, _)| name.len()).sum::<usize>() > DEPENDENCY_BYTES_MAX {
            return transaction.depend_on(prefix_range(Key::AppValue(self.id, &[]).encode()));
        }
        for (name, is_prefix) in read {
            transaction.depend_on(if is_prefix { prefix_range(name) } else { KeyRange::Key(name) });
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
        let name = Key::AppValue(self.id, key.as_bytes()).encode();
        if let Some((_, own)) = self.batch.changes.get(&name) {
            return own.clone();
        }
        let value = self.batch.transaction.peek(&name);
        self.lengths.insert(name.slice(KEY_START..), value.as_ref().map(Bytes::len));
        self.read.insert((name, false));
        value
    }

    fn set(&mut self, key: &str, value: Option<Bytes>) -> usize {
        let name = Key::AppValue(self.id, key.as_bytes());
        let mut read_bytes = 0;
        if !self.lengths.contains_key(key.as_bytes()) {
            let length = self.batch.peek_bytes(name).as_ref().map(Bytes::len);
            self.lengths.insert(Bytes::copy_from_slice(key.as_bytes()), length);
            read_bytes = length.unwrap_or(0);
        }
        self.batch.set(name, value);
        read_bytes
    }

    fn list(&mut self, prefix: &str, after: Option<&str>, visit: &mut KeyVisitor) {
        self.read.insert((Key::AppKeyExists(self.id, prefix.as_bytes()).encode(), true));
        let start = after.filter(|after| *after >= prefix);
        let start = start.map_or(Bound::Included(prefix), Bound::Excluded);
        let own_start = start.map(|key| Key::AppValue(self.id, key.as_bytes()).encode());
        let own = self.batch.changes.range((own_start, Bound::Unbounded));
        let mut own =
            own.map(|(name, (_, value))| (text(&name[KEY_START..]), value.is_some())).peekable();
        let mut cursor = TreeCursor::new(start.map(|key| Bytes::copy_from_slice(key.as_bytes())));
        let next_stored = || cursor.next(&mut self.index, &self.batch).map(|(key, ())| text(&key));
        let mut stored = std::iter::from_fn(next_stored).peekable();
        loop {
            let is_next = |(key, _): &(String, _)| stored.peek().is_none_or(|next| key <= next);
            let (key, exists) = match own.next_if(is_next) {
                Some((key, exists)) => {
                    stored.next_if_eq(&key);
                    (Some(key), exists)
                }
                None => (stored.next(), true),
            };
            if !key.is_some_and(|key| key.starts_with(prefix) && visit(&key, exists)) {
                return;
            }
        }
    }

    fn now(&mut self) -> UnixMs {
        self.batch.transaction.time()
    }
}

/// Deletes some keys of an app that has been removed.
pub fn sweep(transaction: &mut Transaction) {
    let mut removed: Vec<AppId> = WriteBatch::new(transaction).load_or_default(Key::RemovedApps);
    let Some(&id) = removed.last() else { return };
    let AppData { mut batch, mut index, .. } = AppData::new(transaction, id);
    for _ in 0..SWEEP_PAGES_MAX {
        for (key, ()) in index.page(&batch, Bound::Unbounded) {
            index.remove(&batch, &key);
            batch.free(Key::AppValue(id, &key));
        }
    }
    if index.page(&batch, Bound::Unbounded).is_empty() {
        batch.delete(KvKey::LastNode(TreeId::App(id)));
        removed.pop();
        batch.store_list(Key::RemovedApps, &removed);
    }
    index.flush(&mut batch);
    batch.commit();
}
