//! The sites' layout in the state, and one operation's buffered writes. Nothing is written before
//! `commit`, so an error at any point changes nothing.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::site::{BlobId, FolderId, SiteError, SiteSettings};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::Credential;
use troika_wire::level::LEVEL_MIN;

/// The encoding is the stored key, so new variants go at the end. The keys of the key-value service
/// and of apps' data begin with 64 or more.
#[derive(Clone, Copy, Serialize)]
pub enum SiteKey<'a> {
    SpaceUsage,
    Settings,
    Hosts,
    Certificate(&'a str),
    TokenNames,
    Token(Credential),
    Site(&'a str),
    Locks(&'a str),
    Drafts,
    Rules(FolderId),
    Entry(FolderId, &'a str),
    EntryCount(FolderId),
    Names(FolderId, u32),
    Uploads,
    Blob(BlobId),
    Chunk(BlobId, u32),
    Discarded(u64),
    Retired(u64),
    ClusterConfig,
    AuditLength,
    Audit(u64),
    /// The number of a restore's next chunk, or `None` once the restore has ended.
    Import,
    Mounts,
    App(u64),
    AppUsage(u64),
    /// A chunk of code, by app, version and index.
    AppCode(u64, u64, u32),
    RemovedApps,
    AppRateLimit,
    AppSavedReplyBytes,
    TxnSavedReplyBytes,
    /// The history of a site. `Versions` is that of an app.
    Releases(&'a str),
    Versions(u64),
    /// Keyed by the root of a release or a draft.
    TreeSummary(FolderId),
    /// The number of the last signed command's audit entry.
    LastSigned,
    Migration,
}

/// The space in use, and the bounds of the queues of discarded folders and retired blobs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpaceUsage {
    pub used_bytes: u64,
    last_id: u64,
    pub discarded: Queue,
    pub retired: Queue,
    pub retired_bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    first: u64,
    end: u64,
}

impl Queue {
    pub fn push(&mut self) -> u64 {
        self.end += 1;
        self.end - 1
    }

    pub fn front(&self) -> Option<u64> {
        (self.first < self.end).then_some(self.first)
    }

    pub fn pop(&mut self) {
        self.first += 1;
    }
}

pub struct WriteBatch<'a, 'state> {
    transaction: &'a mut Transaction<'state>,
    changed: BTreeMap<Bytes, Option<Bytes>>,
    freed_chunks: Vec<Bytes>,
    marked_written: Vec<Bytes>,
    /// The stored value and the current value.
    space_usage: Option<(SpaceUsage, SpaceUsage)>,
}

impl<'a, 'state> WriteBatch<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>) -> Self {
        let (changed, freed_chunks, marked_written, space_usage) = Default::default();
        Self { transaction, changed, freed_chunks, marked_written, space_usage }
    }

    /// A reply that has read the time is not cached.
    pub fn time(&mut self) -> UnixMs {
        self.transaction.time()
    }

    /// Whether the operation comes from a log of release 0.1.0, and must behave as it did there.
    pub fn is_level_3(&self) -> bool {
        self.transaction.level() < LEVEL_MIN
    }

    pub fn load_bytes(&mut self, key: SiteKey) -> Option<Bytes> {
        let key = Bytes::from(encode(&key));
        self.changed.get(&key).cloned().unwrap_or_else(|| self.transaction.get(key))
    }

    pub fn load<T: DeserializeOwned>(&mut self, key: SiteKey) -> Option<T> {
        decode(&self.load_bytes(key)?).ok()
    }

    /// Reads the value from before this operation, without recording a dependency.
    pub fn peek<T: DeserializeOwned>(&self, key: SiteKey) -> Option<T> {
        decode(&self.transaction.peek(&encode(&key))?).ok()
    }

    /// Invalidates the replies that depend on the key, as a write would.
    pub fn mark_written(&mut self, key: SiteKey) {
        self.marked_written.push(encode(&key).into());
    }

    pub fn load_or_default<T: DeserializeOwned + Default>(&mut self, key: SiteKey) -> T {
        self.load(key).unwrap_or_default()
    }

    pub fn store_bytes(&mut self, key: SiteKey, value: Bytes) {
        self.changed.insert(encode(&key).into(), Some(value));
    }

    pub fn store(&mut self, key: SiteKey, value: &impl Serialize) {
        self.store_bytes(key, encode(value).into());
    }

    /// An empty list deletes the key.
    pub fn store_list<T: Serialize>(&mut self, key: SiteKey, list: &[T]) {
        if list.is_empty() { self.delete(key) } else { self.store(key, &list) }
    }

    pub fn delete(&mut self, key: SiteKey) {
        self.changed.insert(encode(&key).into(), None);
    }

    /// For a key that level 3 does not have. A backup in progress records even the deletion of a
    /// missing key.
    pub fn delete_above_level_3(&mut self, key: SiteKey) {
        if !self.is_level_3() {
            self.delete(key);
        }
    }

    /// The chunk must exist.
    pub fn free_chunk(&mut self, blob: BlobId, index: u32) {
        self.freed_chunks.push(encode(&SiteKey::Chunk(blob, index)).into());
    }

    pub fn freed_chunks(&self) -> usize {
        self.freed_chunks.len()
    }

    pub fn space_usage(&mut self) -> &mut SpaceUsage {
        let space_usage = self.space_usage.unwrap_or_else(|| {
            let stored = self.load_or_default(SiteKey::SpaceUsage);
            (stored, stored)
        });
        &mut self.space_usage.insert(space_usage).1
    }

    pub fn new_id(&mut self) -> u64 {
        let space_usage = self.space_usage();
        space_usage.last_id += 1;
        space_usage.last_id
    }

    /// A full site still accepts any operation that does not increase its size.
    pub fn check_quota(&mut self) -> Result<(), SiteError> {
        let grown = self.space_usage.filter(|(before, after)| after.used_bytes > before.used_bytes);
        let Some((_, SpaceUsage { used_bytes, .. })) = grown else { return Ok(()) };
        let limit_bytes = self.load_or_default::<SiteSettings>(SiteKey::Settings).storage_bytes;
        if used_bytes > limit_bytes { Err(SiteError::StorageFull { limit_bytes }) } else { Ok(()) }
    }

    pub fn commit(mut self) {
        if let Some((_, space_usage)) = self.space_usage.filter(|(before, after)| before != after) {
            self.store(SiteKey::SpaceUsage, &space_usage);
        }
        for (key, value) in self.changed {
            match value {
                Some(value) => self.transaction.put(key, value),
                None => self.transaction.delete(key),
            }
        }
        self.freed_chunks.into_iter().for_each(|key| self.transaction.delete_present(key));
        self.marked_written.into_iter().for_each(|key| self.transaction.mark_written(key));
    }
}
