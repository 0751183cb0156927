//! An app's keys, and one request's view of them. Nothing is written before `commit`.
//!
//! A value is stored directly under its key. An ordered index holds only the keys, so changing a
//! value does not touch the index.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_js_runtime::AppStorage;
use troika_operations::site::SiteError;
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::KeyRange;

use super::registry::AppId;
use crate::kv::{BTree, KvWriteBatch, StateKey, TreeCursor, TreeId};
use crate::site::{SiteKey, WriteBatch};

/// The first byte of a value's key in the state. The key-value service uses lower bytes.
const VALUE_PREFIX: u8 = 67;
/// Nothing is stored under this prefix. It names a key's existence, which a list depends on.
const EXISTENCE_PREFIX: u8 = 68;
/// This byte never occurs in UTF-8.
const AFTER_ALL: u8 = 0xff;
/// A reply that has read more key bytes than this depends on all of the app's keys.
const DEPENDENCY_BYTES_MAX: usize = 32 * 1024;
const KEY_OVERHEAD_BYTES: usize = 64;
const SWEEP_PAGES_MAX: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppUsage {
    pub keys: u64,
    pub bytes: u64,
}

pub struct AppData<'a, 'state> {
    id: AppId,
    batch: KvWriteBatch<'a, 'state>,
    index: BTree<()>,
    written: BTreeMap<String, Option<Bytes>>,
    /// The length of the stored value of each key that was read or written.
    lengths: HashMap<String, Option<usize>>,
    /// Keys under `VALUE_PREFIX`, and listed prefixes under `EXISTENCE_PREFIX`.
    read: BTreeSet<Bytes>,
}

fn name(kind: u8, id: AppId, key: &[u8]) -> Bytes {
    [&[kind][..], &id.to_be_bytes(), key].concat().into()
}

fn prefix_range(start: Bytes) -> KeyRange {
    KeyRange::Span { end: [&start[..], &[AFTER_ALL]].concat().into(), start }
}

impl<'a, 'state> AppData<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>, id: AppId) -> Self {
        let (batch, index) = (KvWriteBatch::new(transaction), BTree::new(TreeId::App(id)));
        let (written, lengths, read) = Default::default();
        Self { id, batch, index, written, lengths, read }
    }

    pub fn transaction(&self) -> &Transaction<'state> {
        self.batch.transaction
    }

    pub fn has_writes(&self) -> bool {
        !self.written.is_empty()
    }

    /// Returns whether the request wrote.
    pub fn commit(mut self) -> Result<bool, SiteError> {
        self.declare_reads();
        let Self { id, mut batch, mut index, written, lengths, .. } = self;
        let wrote = !written.is_empty();
        let (mut before, mut after, mut changes) =
            (AppUsage::default(), AppUsage::default(), Vec::new());
        for (key, new) in written {
            let old = lengths.get(&key).copied().flatten();
            for (usage, length) in [(&mut before, old), (&mut after, new.as_ref().map(Bytes::len))]
            {
                usage.keys += u64::from(length.is_some());
                usage.bytes += length.map_or(0, |it| KEY_OVERHEAD_BYTES + key.len() + it) as u64;
            }
            changes.push((Bytes::from(key), old.is_some(), new));
        }
        if before != after {
            update_usage(WriteBatch::new(batch.transaction), id, before, after)?;
        }
        for (key, was_there, new) in changes {
            if was_there != new.is_some() {
                batch.transaction.mark_written(name(EXISTENCE_PREFIX, id, &key));
                match was_there {
                    true => index.remove(&batch, &key),
                    false => index.insert(&mut batch, key.clone(), ()),
                }
            }
            match new {
                Some(value) => batch.transaction.put(name(VALUE_PREFIX, id, &key), value),
                None if was_there => batch.transaction.delete_present(name(VALUE_PREFIX, id, &key)),
                // Deleting a missing key is still a write: a retry must not delete a later value.
                None => batch.transaction.mark_written(name(VALUE_PREFIX, id, &key)),
            }
        }
        index.flush(&mut batch);
        batch.commit();
        Ok(wrote)
    }

    fn declare_reads(&mut self) {
        let read = std::mem::take(&mut self.read);
        let transaction = &mut self.batch.transaction;
        if read.iter().map(Bytes::len).sum::<usize>() > DEPENDENCY_BYTES_MAX {
            return transaction.depend_on(prefix_range(name(VALUE_PREFIX, self.id, &[])));
        }
        for name in read {
            let is_prefix = name.starts_with(&[EXISTENCE_PREFIX]);
            transaction.depend_on(if is_prefix { prefix_range(name) } else { KeyRange::Key(name) });
        }
    }
}

fn update_usage(
    mut site_batch: WriteBatch,
    id: AppId,
    before: AppUsage,
    after: AppUsage,
) -> Result<(), SiteError> {
    let AppUsage { keys, bytes } = site_batch.load_or_default(SiteKey::AppUsage(id));
    let usage = AppUsage {
        keys: (keys + after.keys).saturating_sub(before.keys),
        bytes: (bytes + after.bytes).saturating_sub(before.bytes),
    };
    site_batch.store(SiteKey::AppUsage(id), &usage);
    let ledger = site_batch.space_usage();
    ledger.used_bytes = (ledger.used_bytes + after.bytes).saturating_sub(before.bytes);
    site_batch.check_quota().map(|()| site_batch.commit())
}

impl AppStorage for AppData<'_, '_> {
    fn get(&mut self, key: &str) -> Option<Bytes> {
        if let Some(own) = self.written.get(key) {
            return own.clone();
        }
        let name = name(VALUE_PREFIX, self.id, key.as_bytes());
        let value = self.batch.transaction.peek(&name);
        self.read.insert(name);
        self.lengths.insert(key.into(), value.as_ref().map(Bytes::len));
        value
    }

    fn set(&mut self, key: &str, value: Option<Bytes>) -> usize {
        self.written.insert(key.into(), value);
        if self.lengths.contains_key(key) {
            return 0;
        }
        let old = self.batch.transaction.peek(&name(VALUE_PREFIX, self.id, key.as_bytes()));
        let length = old.as_ref().map(Bytes::len);
        self.lengths.insert(key.into(), length);
        length.unwrap_or(0)
    }

    fn list(
        &mut self,
        prefix: &str,
        after: Option<&str>,
        visit: &mut dyn FnMut(&str, bool) -> bool,
    ) {
        self.read.insert(name(EXISTENCE_PREFIX, self.id, prefix.as_bytes()));
        let start = after.filter(|after| *after >= prefix);
        let start = start.map_or(Bound::Included(prefix), Bound::Excluded);
        let mut own = self.written.range::<str, _>((start, Bound::Unbounded)).peekable();
        let mut cursor = TreeCursor::new(start.map(|key| Bytes::copy_from_slice(key.as_bytes())));
        let next_stored = || {
            let (key, ()) = cursor.next(&mut self.index, &self.batch)?;
            Some(String::from_utf8_lossy(&key).into_owned())
        };
        let mut stored = std::iter::from_fn(next_stored).peekable();
        loop {
            let is_next = |(key, _): &(&String, _)| stored.peek().is_none_or(|next| *key <= next);
            let (key, exists) = match own.next_if(is_next) {
                Some((key, value)) => {
                    stored.next_if_eq(key);
                    (Some(key.clone()), value.is_some())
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
    let mut removed_apps: Vec<AppId> =
        WriteBatch::new(transaction).load_or_default(SiteKey::RemovedApps);
    let Some(&id) = removed_apps.last() else { return };
    let AppData { mut batch, mut index, .. } = AppData::new(transaction, id);
    for _ in 0..SWEEP_PAGES_MAX {
        for (key, ()) in index.page(&batch, Bound::Unbounded) {
            index.remove(&batch, &key);
            batch.transaction.delete_present(name(VALUE_PREFIX, id, &key));
        }
    }
    if index.page(&batch, Bound::Unbounded).is_empty() {
        batch.delete(StateKey::LastNode(TreeId::App(id)));
        removed_apps.pop();
        let mut site_batch = WriteBatch::new(batch.transaction);
        site_batch.store_list(SiteKey::RemovedApps, &removed_apps);
        site_batch.commit();
    }
    index.flush(&mut batch);
    batch.commit();
}
