//! An app's keys, and one request's view of them. Nothing is written before `commit`.
//!
//! A value lies directly under its key. An ordered index has only the keys, so changing a value
//! does not touch it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_js_runtime::Storage;
use troika_operations::site::Refusal;
use troika_wire::bundle::UnixMs;
use troika_wire::envelope::KeyRange;

use super::registry::AppId;
use crate::kv::{Cursor, Forest, Shelf, Slot, Tree};
use crate::site::{Key, Records};

/// The first byte of a value's key in the state. The key-value service's are lower.
const VALUES: u8 = 67;
/// Nothing is stored under these. They stand for whether a key exists, which a list depends on.
const PRESENCES: u8 = 68;
/// No UTF-8 has this byte.
const AFTER_ALL: u8 = 0xff;
/// A reply that has read more depends on all of the app's keys.
const DEPENDENCY_BYTES_MAX: usize = 32 * 1024;
const KEY_OVERHEAD_BYTES: usize = 64;
const SWEPT_PAGES_PER_TENDING: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub keys: u64,
    pub bytes: u64,
}

pub struct Data<'a, 'state> {
    id: AppId,
    shelf: Shelf<'a, 'state>,
    index: Tree<()>,
    written: BTreeMap<String, Option<Bytes>>,
    /// Of the stored values, under each key that was read or written.
    lengths: HashMap<String, Option<usize>>,
    /// Keys among the values, and prefixes among the presences.
    read: BTreeSet<Bytes>,
}

fn name(kind: u8, id: AppId, key: &[u8]) -> Bytes {
    [&[kind][..], &id.to_be_bytes(), key].concat().into()
}

fn all_from(start: Bytes) -> KeyRange {
    KeyRange::Span { end: [&start[..], &[AFTER_ALL]].concat().into(), start }
}

impl<'a, 'state> Data<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>, id: AppId) -> Self {
        let (shelf, index) = (Shelf::new(transaction), Tree::new(Forest::App(id)));
        let (written, lengths, read) = Default::default();
        Self { id, shelf, index, written, lengths, read }
    }

    pub fn transaction(&self) -> &Transaction<'state> {
        self.shelf.transaction
    }

    pub fn has_writes(&self) -> bool {
        !self.written.is_empty()
    }

    /// Returns whether the request wrote.
    pub fn commit(mut self) -> Result<bool, Refusal> {
        self.declare_reads();
        let Self { id, mut shelf, mut index, written, lengths, .. } = self;
        let wrote = !written.is_empty();
        let (mut before, mut after, mut changes) = (Usage::default(), Usage::default(), Vec::new());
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
            account(Records::new(shelf.transaction), id, before, after)?;
        }
        for (key, was_there, new) in changes {
            if was_there != new.is_some() {
                shelf.transaction.announce(name(PRESENCES, id, &key));
                match was_there {
                    true => index.remove(&shelf, &key),
                    false => index.insert(&mut shelf, key.clone(), ()),
                }
            }
            match new {
                Some(value) => shelf.transaction.put(name(VALUES, id, &key), value),
                None if was_there => shelf.transaction.delete_present(name(VALUES, id, &key)),
                // It counts as a write all the same: a retry must not delete what came later.
                None => shelf.transaction.announce(name(VALUES, id, &key)),
            }
        }
        index.flush(&mut shelf);
        shelf.commit();
        Ok(wrote)
    }

    fn declare_reads(&mut self) {
        let read = std::mem::take(&mut self.read);
        let transaction = &mut self.shelf.transaction;
        if read.iter().map(Bytes::len).sum::<usize>() > DEPENDENCY_BYTES_MAX {
            return transaction.depend_on(all_from(name(VALUES, self.id, &[])));
        }
        for name in read {
            let is_prefix = name.starts_with(&[PRESENCES]);
            transaction.depend_on(if is_prefix { all_from(name) } else { KeyRange::Key(name) });
        }
    }
}

fn account(mut records: Records, id: AppId, before: Usage, after: Usage) -> Result<(), Refusal> {
    let Usage { keys, bytes } = records.load_or_default(Key::AppUsage(id));
    let usage = Usage {
        keys: (keys + after.keys).saturating_sub(before.keys),
        bytes: (bytes + after.bytes).saturating_sub(before.bytes),
    };
    records.store(Key::AppUsage(id), &usage);
    let ledger = records.ledger();
    ledger.used_bytes = (ledger.used_bytes + after.bytes).saturating_sub(before.bytes);
    records.check_room().map(|()| records.commit())
}

impl Storage for Data<'_, '_> {
    fn get(&mut self, key: &str) -> Option<Bytes> {
        if let Some(own) = self.written.get(key) {
            return own.clone();
        }
        let name = name(VALUES, self.id, key.as_bytes());
        let value = self.shelf.transaction.peek(&name);
        self.read.insert(name);
        self.lengths.insert(key.into(), value.as_ref().map(Bytes::len));
        value
    }

    fn set(&mut self, key: &str, value: Option<Bytes>) -> usize {
        self.written.insert(key.into(), value);
        if self.lengths.contains_key(key) {
            return 0;
        }
        let old = self.shelf.transaction.peek(&name(VALUES, self.id, key.as_bytes()));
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
        self.read.insert(name(PRESENCES, self.id, prefix.as_bytes()));
        let start = after.filter(|after| *after >= prefix);
        let start = start.map_or(Bound::Included(prefix), Bound::Excluded);
        let mut own = self.written.range::<str, _>((start, Bound::Unbounded)).peekable();
        let mut cursor = Cursor::new(start.map(|key| Bytes::copy_from_slice(key.as_bytes())));
        let next_stored = || {
            let (key, ()) = cursor.next(&mut self.index, &self.shelf)?;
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
        self.shelf.transaction.time()
    }
}

/// Deletes some keys of an app that has been removed.
pub fn sweep(transaction: &mut Transaction) {
    let mut unswept: Vec<AppId> = Records::new(transaction).load_or_default(Key::UnsweptApps);
    let Some(&id) = unswept.last() else { return };
    let Data { mut shelf, mut index, .. } = Data::new(transaction, id);
    for _ in 0..SWEPT_PAGES_PER_TENDING {
        for (key, ()) in index.page(&shelf, Bound::Unbounded) {
            index.remove(&shelf, &key);
            shelf.transaction.delete_present(name(VALUES, id, &key));
        }
    }
    if index.page(&shelf, Bound::Unbounded).is_empty() {
        shelf.delete(Slot::LastNode(Forest::App(id)));
        unswept.pop();
        let mut records = Records::new(shelf.transaction);
        records.store_list(Key::UnsweptApps, &unswept);
        records.commit();
    }
    index.flush(&mut shelf);
    shelf.commit();
}
