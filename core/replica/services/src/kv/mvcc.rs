//! The multi-version store. Values are in a log of changes, which grows only at its end, so no
//! merge copies them. Two small indexes lead there: each key's latest version, and its replaced
//! ones.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::kv::{HistoryPosition, KeySelector, KeyValue, LeaseId, Revision};
use troika_wire::codec::decode;

use super::deletions::Deletion;
use super::leases;
use crate::storage::{Key, KeySpan, WriteBatch, disks};

/// What a change is charged besides its key and value.
const CHANGE_OVERHEAD_BYTES: usize = 64;
/// What it takes in the store besides them, about.
const STORED_OVERHEAD_BYTES: usize = 12;
/// The log is not in the order of the keys, so each value may need a block from the disk.
const VALUE_WORK: u64 = 8192;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MvccMetadata {
    pub revision: Revision,
    /// Requests for lower revisions are rejected.
    pub compacted: Option<Revision>,
    /// Follows `compacted` after a grace period. No change from this revision on has been freed.
    pub oldest_revision: Revision,
    /// How far `compaction::sweep` has freed the history that was compacted away.
    pub swept: HistoryPosition,
    /// How far it has freed what the changes of `oldest_revision` replaced.
    pub previous_freed: HistoryPosition,
    pub bytes: u64,
    pub has_deletions: bool,
    pub is_importing: bool,
}

impl MvccMetadata {
    pub const FIRST: Self = Self {
        revision: 1,
        compacted: None,
        oldest_revision: 0,
        swept: HistoryPosition { revision: 2, sub: 0 },
        previous_freed: HistoryPosition { revision: 0, sub: 0 },
        bytes: 0,
        has_deletions: false,
        is_importing: false,
    };
}

/// A change's metadata: everything except its key and value.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct KeyVersion {
    pub position: HistoryPosition,
    pub created: Revision,
    /// etcd's version: the puts since the key was created. It is 0 for a deletion.
    pub number: u64,
    pub lease: LeaseId,
    /// Of the key and the value. It is 0 if that is unknown, for data of release 0.1.0.
    pub bytes: u32,
}

/// Enough to free a change without reading it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ReplacedVersion {
    pub position: HistoryPosition,
    pub bytes: u32,
}

pub struct KeyChange {
    pub version: KeyVersion,
    /// `None` if the key did not exist.
    pub previous: Option<ReplacedVersion>,
    pub key: Bytes,
    pub value: Bytes,
}

impl KeyVersion {
    pub fn exists(&self) -> bool {
        self.number > 0
    }

    pub fn item(&self, key: Bytes, value: Bytes) -> KeyValue {
        let Self { position, created, number: version, lease, .. } = *self;
        KeyValue { key, value, created, modified: position.revision, version, lease }
    }
}

impl KeyChange {
    pub fn stored(&self) -> impl Serialize {
        let Self { version: KeyVersion { created, number, lease, .. }, previous, key, value } =
            self;
        (created, number, lease, previous, key, value)
    }

    pub fn from_stored(position: HistoryPosition, stored: &Bytes) -> Option<Self> {
        let (created, number, lease, previous, key, value): (_, _, _, _, &[u8], &[u8]) =
            decode(stored).ok()?;
        let version = KeyVersion {
            position,
            created,
            number,
            lease,
            bytes: (key.len() + value.len()) as u32,
        };
        Some(Self { version, previous, key: stored.slice_ref(key), value: stored.slice_ref(value) })
    }
}

pub struct MvccStore<'a, 'state> {
    pub batch: WriteBatch<'a, 'state>,
    pub head: MvccMetadata,
    pub stored_head: MvccMetadata,
    /// Large deletions that are not in the log yet, oldest first.
    pub deletions: Vec<Deletion>,
    pub have_deletions_changed: bool,
    /// Whether more keys were changed than `written` names.
    pub has_unlisted_writes: bool,
    /// The position of the next change. Reading at it gives the current state.
    pub next_position: HistoryPosition,
    /// The written keys that may be locked.
    pub written: Vec<Bytes>,
}

impl<'a, 'state> MvccStore<'a, 'state> {
    pub fn open(transaction: &'a mut Transaction<'state>) -> Self {
        let batch = WriteBatch::new(transaction);
        let head = batch.peek(Key::KvHead).unwrap_or(MvccMetadata::FIRST);
        let deletions =
            head.has_deletions.then(|| batch.peek(Key::Deletions)).flatten().unwrap_or_default();
        let next_position = HistoryPosition::end_of(head.revision);
        Self {
            batch,
            head,
            stored_head: head,
            deletions,
            have_deletions_changed: false,
            has_unlisted_writes: false,
            next_position,
            written: Vec::new(),
        }
    }

    pub fn change(&self, position: HistoryPosition) -> Option<KeyChange> {
        self.batch.transaction.add_work(VALUE_WORK);
        KeyChange::from_stored(position, &self.batch.peek_bytes(Key::Change(position))?)
    }

    /// The log from this position on.
    pub fn changes(&self, start: HistoryPosition) -> impl Iterator<Item = KeyChange> + use<'_> {
        let transaction = &*self.batch.transaction;
        self.batch.range(&Key::Change(start).onwards()).filter_map(move |row| {
            transaction.add_work(row.value_bytes() as u64);
            KeyChange::from_stored(crate::storage::position_in(&row.key), &row.value())
        })
    }

    /// It may belong to a key that a large deletion has removed.
    pub fn latest(&self, key: &[u8]) -> Option<KeyVersion> {
        self.batch.peek(Key::Latest(key))
    }

    pub fn current(&self, key: &[u8]) -> Option<KeyVersion> {
        self.latest(key).filter(|latest| self.deletion_of(key, latest).is_none())
    }

    pub fn value(&self, version: &KeyVersion) -> Bytes {
        self.change(version.position).map(|change| change.value).unwrap_or_default()
    }

    pub fn depend_on_keys(&mut self, keys: &KeySelector) {
        match keys {
            KeySelector::One(key) => self.batch.depend_on(Key::Latest(key)),
            range => self.batch.depend_on_span(&KeySpan::of(range, |key| Key::Latest(key))),
        }
    }

    pub fn has_room_for(&mut self, bytes: u64) -> bool {
        self.head.bytes + bytes <= self.batch.storage_limit_bytes()
            && disks::exceeded_quota(&self.batch).is_none()
    }

    pub fn put(&mut self, key: Bytes, value: Bytes, lease: LeaseId) {
        let old = self.latest(&key).filter(|latest| !self.log_deletion(&key, latest));
        let (created, before) =
            old.map_or((self.next_position.revision, 0), |old| (old.created, old.number));
        let version = KeyVersion { created, number: before + 1, lease, ..KeyVersion::default() };
        self.write(key, value, version, old);
    }

    /// Returns whether the key existed.
    pub fn delete(&mut self, key: Bytes) -> bool {
        let old = self.current(&key);
        old.inspect(|_| self.write(key, Bytes::new(), KeyVersion::default(), old)).is_some()
    }

    /// Later writes get a new revision.
    pub fn end_revision(&mut self) {
        self.next_position = HistoryPosition::end_of(self.head.revision);
    }

    /// Deletes a change that must exist, unless its size is unknown.
    pub fn free(&mut self, ReplacedVersion { position, bytes }: ReplacedVersion) {
        let known = Some(bytes).filter(|bytes| *bytes > 0);
        if let Some(bytes) = known.or_else(|| Some(self.change(position)?.version.bytes)) {
            self.batch
                .delete_present(Key::Change(position), bytes as usize + STORED_OVERHEAD_BYTES);
            self.head.bytes = self.head.bytes.saturating_sub(charged_bytes(bytes));
        }
    }

    pub fn commit(mut self) {
        if self.have_deletions_changed {
            self.batch.store_list(Key::Deletions, &self.deletions);
            self.head.has_deletions = !self.deletions.is_empty();
        }
        if self.head != self.stored_head {
            self.batch.store(Key::KvHead, &self.head);
        }
        if self.head.revision != self.stored_head.revision {
            self.batch.transaction.report_revision(self.head.revision);
        }
        if self.has_unlisted_writes {
            self.batch.transaction.mark_unlisted_writes();
        }
        self.batch.commit();
    }

    /// Adds a change to the log and the indexes. `old` is the key's latest version.
    pub fn log(
        &mut self,
        key: Bytes,
        value: Bytes,
        mut version: KeyVersion,
        old: Option<KeyVersion>,
    ) {
        version.bytes = (key.len() + value.len()) as u32;
        leases::move_key(&mut self.batch, &key, old.map_or(0, |old| old.lease), version.lease);
        match version.exists() {
            true => self.batch.store(Key::Latest(&key), &version),
            false => self.batch.delete(Key::Latest(&key)),
        }
        if let Some(old) = old {
            self.batch.store_new(Key::Replaced(&key, version.position), &old.position);
        }
        let previous = old.map(|old| ReplacedVersion { position: old.position, bytes: old.bytes });
        self.batch.store_new(
            Key::Change(version.position),
            &KeyChange { version, previous, key, value }.stored(),
        );
        self.head.bytes += charged_bytes(version.bytes);
    }

    fn write(&mut self, key: Bytes, value: Bytes, version: KeyVersion, old: Option<KeyVersion>) {
        let position = self.next_position;
        self.batch.mark_written(Key::Latest(&key));
        self.written.push(key.clone());
        self.log(key, value, KeyVersion { position, ..version }, old);
        (self.head.revision, self.next_position) = (position.revision, position.next_change());
    }
}

fn charged_bytes(bytes: u32) -> u64 {
    u64::from(bytes) + CHANGE_OVERHEAD_BYTES as u64
}
