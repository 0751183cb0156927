//! The multi-version store: a log of changes, and an index from each key to its latest change.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::kv::{HistoryPosition, KeyValue, LeaseId, Revision};
use troika_wire::codec::decode;

use super::leases::Leases;
use crate::storage::tree::BTree;
use crate::storage::{Key, KvKey, TreeId, WriteBatch};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MvccMetadata {
    pub revision: Revision,
    /// Requests for lower revisions are rejected.
    pub compacted: Option<Revision>,
    /// Follows `compacted` after a grace period. Nothing from this revision on has been freed.
    pub oldest_revision: Revision,
    /// The next change that the sweep examines.
    pub swept: HistoryPosition,
    pub bytes: u64,
}

const FIRST_HEAD: MvccMetadata = MvccMetadata {
    revision: 1,
    compacted: None,
    oldest_revision: 0,
    swept: HistoryPosition { revision: 2, sub: 0 },
    bytes: 0,
};

/// A change's metadata: everything except its key and value.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct KeyVersion {
    pub position: HistoryPosition,
    pub created: Revision,
    /// etcd's version: the puts since the key was created. It is 0 for a deletion.
    pub number: u64,
    pub lease: LeaseId,
    /// How many changes of the key came before.
    depth: u64,
    pub previous: Option<HistoryPosition>,
    /// A skip pointer that goes back by the lowest set bit of `depth`, so that an old version is
    /// found in few hops.
    skip: Option<HistoryPosition>,
}

#[derive(Serialize)]
pub struct KeyChange {
    pub version: KeyVersion,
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
    pub fn size_bytes(&self) -> u64 {
        (self.key.len() + self.value.len() + size_of::<[u64; 8]>()) as u64
    }
}

pub struct MvccStore<'a, 'state> {
    pub batch: WriteBatch<'a, 'state>,
    pub index: BTree<KeyVersion>,
    pub leases: Leases,
    pub head: MvccMetadata,
    pub stored_head: MvccMetadata,
    /// The position of the next change. Reading at it gives the current state.
    pub next_position: HistoryPosition,
    pub written: Vec<Bytes>,
}

impl<'a, 'state> MvccStore<'a, 'state> {
    pub fn open(transaction: &'a mut Transaction<'state>) -> Self {
        let batch = WriteBatch::new(transaction);
        let head = batch.peek(KvKey::Head).unwrap_or(FIRST_HEAD);
        let (index, leases) = (BTree::new(TreeId::Keys), Leases::new());
        let next_position = HistoryPosition::end_of(head.revision);
        Self { batch, index, leases, head, stored_head: head, next_position, written: Vec::new() }
    }

    pub fn change(&self, position: HistoryPosition) -> Option<KeyChange> {
        let stored = self.batch.peek_bytes(KvKey::Change(position))?;
        let (version, key, value) = decode(&stored).ok()?;
        Some(KeyChange { version, key: stored.slice_ref(key), value: stored.slice_ref(value) })
    }

    /// Where to continue from a position without a change. A restore may have skipped many
    /// revisions.
    pub fn next_revision(&self, position: HistoryPosition) -> HistoryPosition {
        let HistoryPosition { revision, sub } = position;
        let after_gap = if sub == 0 { self.batch.peek(KvKey::Gap(revision)) } else { None };
        after_gap.map_or(HistoryPosition::end_of(revision), HistoryPosition::start_of)
    }

    /// The last version before `at`, or `None` if the key did not exist then.
    pub fn version_at(&self, mut version: KeyVersion, at: HistoryPosition) -> Option<KeyVersion> {
        while version.position >= at {
            let earlier = version.skip.filter(|skip| *skip >= at).or(version.previous)?;
            version = self.change(earlier)?.version;
        }
        Some(version).filter(KeyVersion::exists)
    }

    pub fn current(&mut self, key: &[u8]) -> Option<KeyVersion> {
        self.index.get(&self.batch, key).filter(KeyVersion::exists)
    }

    pub fn value(&self, version: &KeyVersion) -> Bytes {
        self.change(version.position).map(|change| change.value).unwrap_or_default()
    }

    pub fn put(&mut self, key: Bytes, value: Bytes, lease: LeaseId) {
        let (created, before) = self
            .current(&key)
            .map_or((self.next_position.revision, 0), |old| (old.created, old.number));
        let version = KeyVersion { created, number: before + 1, lease, ..KeyVersion::default() };
        self.record(key, value, version);
    }

    pub fn delete(&mut self, key: Bytes) {
        self.record(key, Bytes::new(), KeyVersion::default());
    }

    /// Later writes get a new revision.
    pub fn end_revision(&mut self) {
        self.next_position = HistoryPosition::end_of(self.head.revision);
    }

    pub fn commit(mut self) {
        self.index.flush(&mut self.batch);
        self.leases.flush(&mut self.batch);
        if self.head != self.stored_head {
            self.batch.store(KvKey::Head, &self.head);
        }
        if self.head.revision != self.stored_head.revision {
            self.batch.transaction.report_revision(self.head.revision);
        }
        self.batch.commit();
    }

    fn record(&mut self, key: Bytes, value: Bytes, mut version: KeyVersion) {
        let latest = self.index.get(&self.batch, &key);
        version.position = self.next_position;
        if let Some(latest) = latest {
            (version.depth, version.previous) = (latest.depth + 1, Some(latest.position));
            version.skip = self.find_depth(latest, version.depth & latest.depth);
        }
        let held_by = latest.map_or(0, |latest| latest.lease);
        self.leases.move_key(&mut self.batch, &key, held_by, version.lease);
        self.index.insert(&mut self.batch, key.clone(), version);
        self.batch.mark_written(Key::KvEntry(&key));
        self.written.push(key.clone());

        let change = KeyChange { version, key, value };
        self.batch.store(KvKey::Change(self.next_position), &change);
        self.head.bytes += change.size_bytes();
        (self.head.revision, self.next_position) =
            (self.next_position.revision, self.next_position.next_change());
    }

    /// Returns `None` if the versions in between were compacted, so no reader can go back that far.
    fn find_depth(&self, mut version: KeyVersion, depth: u64) -> Option<HistoryPosition> {
        while version.depth > depth {
            if version.depth & (version.depth - 1) == depth {
                return version.skip;
            }
            version = self.change(version.skip?)?.version;
        }
        Some(version.position)
    }
}
